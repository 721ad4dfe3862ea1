import { session, signIn } from "./api.js";
import { fill, h } from "./dom.js";
import { attempt, dialog, field } from "./parts.js";

const tokenBox = () => h("input", { type: "password", required: true, autocomplete: "current-password", spellcheck: "false" });

export function signInPage(page, then) {
  const [token, place] = [tokenBox(), h("div")];
  const submit = (event) => {
    event.preventDefault();
    attempt(form, place, async () => (await signIn(token.value.trim()), then()));
  };
  const form = h(
    "form.card.stack.narrow",
    { onsubmit: submit },
    h("h1", "Sign in"),
    h("p.muted", "Watch runs, and approve the steps that need a person."),
    field("Token", token, "A Planrail token, or a JWT from your identity provider."),
    place,
    h("button.primary", "Sign in"),
  );
  document.title = "Sign in · Planrail";
  fill(page, form);
  token.focus();
}

export function signInAgain() {
  const token = tokenBox();
  const body = [h("p", "This step is critical, so it needs a recent sign-in."), field("Token", token)];
  return dialog("Confirm that it is you", body, "Confirm", () => signIn(token.value.trim(), session.me));
}
