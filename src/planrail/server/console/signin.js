// The sign-in page, and the dialogs that ask again over a page that stays.

import { session, signIn } from "./api.js";
import { fill, h } from "./dom.js";
import { attempt, field, notice, problem } from "./parts.js";
import { leaveForProvider, providerLabel, signInByWindow } from "./provider.js";

const BANNER = {
  position: "sticky",
  top: 0,
  zIndex: 2,
  padding: "9px var(--gutter)",
  background: "var(--warn)",
  color: "var(--card)",
};

// A form with both ways to sign in. `byProvider(form, place)` and `byToken(token)` do the work.
async function signInForm(selector, { intro, verb, back, byProvider, byToken }) {
  const place = h("div");
  const provider = await providerLabel().catch((error) => void fill(place, problem(error)));
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    spellcheck: "false",
    autofocus: !provider,
  });
  const submit = (event) => {
    event.preventDefault();
    attempt(form, place, () => byToken(token.value.trim()));
  };
  const form = h(
    selector,
    { onsubmit: submit },
    intro,
    provider &&
      h(
        "button.primary",
        { type: "button", autofocus: true, onclick: () => byProvider(form, place) },
        `Continue with ${provider}`,
      ),
    field(
      provider ? "Or use a token" : "Token",
      token,
      !back && "A Planrail token, or a JWT from your identity provider.",
    ),
    place,
    back
      ? h("div.actions", back, h("button", { class: !provider && "primary" }, verb))
      : h("button", { class: !provider && "primary" }, verb),
  );
  return form;
}

export async function signInPage(page, then) {
  document.title = "Sign in · Planrail";
  fill(page);
  const form = await signInForm("form.card.stack.narrow", {
    intro: [
      h("h1", "Sign in"),
      session.whyEnded
        ? notice("warn", h("strong", "Your sign-in has ended"), h("p", session.whyEnded))
        : h("p.muted", "Watch runs, and approve the steps that need a person."),
    ],
    verb: "Sign in",
    byProvider: (form, place) => attempt(form, place, leaveForProvider),
    byToken: async (token) => (await signIn(token), then()),
  });
  if (!session.me) fill(page, form).querySelector("[autofocus]").focus();
}

// Resolves to whether the person signed in. With `sameAs`, nobody else will do. It closes by itself once `over` resolves.
async function signInDialog(title, text, { verb, leave, sameAs, over }) {
  let waiting = new AbortController();
  const box = h("dialog", { "aria-label": title });
  async function byProvider(_, place) {
    waiting.abort();
    const { signal } = (waiting = new AbortController());
    fill(
      place,
      h("p.muted", { role: "status" }, "Go on in the window that has opened. If you closed it, choose Continue again."),
    );
    try {
      await signInByWindow(signal, sameAs);
      box.close("done");
    } catch (error) {
      if (!signal.aborted) fill(place, problem(error));
    }
  }
  // A dialog that comes unasked may meet someone typing, whose keys must not press a button or pass for a token.
  const heading = h("h2", { tabindex: -1, autofocus: Boolean(over) }, title);
  const back = h("button", { type: "button", onclick: () => box.close() }, leave);
  const byToken = async (token) => (await signIn(token, sameAs), box.close("done"));
  fill(box, await signInForm("form.stack", { intro: [heading, text], verb, back, byProvider, byToken }));
  document.body.append(box);
  box.showModal();
  over?.then(() => box.close());
  await new Promise((resolve) => box.addEventListener("close", resolve));
  waiting.abort();
  box.remove();
  return box.returnValue === "done";
}

let confirming = null;
export function signInAgain() {
  const text = h("p", `This step is critical, so it needs a recent sign-in as ${session.me.name}.`);
  return (confirming ??= signInDialog("Confirm that it is you", text, {
    verb: "Confirm",
    leave: "Back",
    sameAs: session.me,
  }).finally(() => (confirming = null)));
}

// The dialog can be put aside, to copy what was typed, so a banner says meanwhile that the page stands still.
let ended = null;
session.onEnded = (over) => (ended?.over === over ? ended : (ended = sayEnded(over))).ask();

function sayEnded(over) {
  const left = new AbortController();
  let asking = null;
  function ask() {
    const text = [
      h("p", session.whyEnded),
      h(
        "p",
        `Sign in as ${session.me.name} to go on where you were, with what you have typed. Anyone else gets a fresh page.`,
      ),
    ];
    asking ??= signInDialog("Your sign-in has ended", text, { verb: "Sign in", leave: "Not now", over }).finally(
      () => (asking = null),
    );
  }
  const banner = h(
    "div.signed-out.line",
    { role: "status", style: BANNER },
    h("span", h("strong", "Not up to date. "), "Your sign-in has ended."),
    h("button.small", { onclick: ask, style: { color: "var(--text)" } }, "Sign in again"),
  );
  // Reads now wait, which the usual banner would take for a service that does not answer.
  const usual = document.getElementById("connection");
  usual.hidden = true;
  usual.before(banner);
  // Going to another page closes every dialog, and that page cannot load.
  addEventListener("hashchange", async () => (await asking, left.signal.aborted || ask()), { signal: left.signal });
  over.then(() => {
    left.abort();
    banner.remove();
    dispatchEvent(new Event("planrail-changed"));
    setTimeout(() => (usual.hidden = Boolean(document.querySelector(".signed-out"))), 2000); // once those reads are back
  });
  return { over, ask };
}
