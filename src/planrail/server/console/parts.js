// Small pieces that several pages use.

import { addressWith } from "./address.js";
import { fill, h } from "./dom.js";

const STATE_WORDS = {
  waiting_human: "waiting",
  unknown: "outcome unknown",
  compensated: "undone",
  rolling_back: "being rolled back",
};
// So that a state never rests on colour alone.
const STATE_MARKS = {
  succeeded: "✓",
  failed: "✕",
  unknown: "?",
  waiting_human: "!",
  compensated: "↺",
  skipped: "–",
  cancelled: "–",
  not_made: "–",
  undone: "↺",
  rolling_back: "↺",
  rolled_back: "↺",
  partly_rolled_back: "↺",
};
const KINDS = {
  approval: "Approval",
  plan_approval: "Plan approval",
  clarification: "Question",
  unknown_outcome: "Unknown outcome",
  review: "Review",
  event: "Event",
};

export const words = (name) => STATE_WORDS[name] ?? name.replaceAll("_", " ");
export const mark = (state) => STATE_MARKS[state] ?? (["pending", "idle"].includes(state) ? "○" : "●");
export const kindName = (kind) => KINDS[kind] ?? kind;
export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const badge = (state) =>
  h("span.badge", { class: `is-${state}` }, h("span", { "aria-hidden": "true" }, mark(state)), words(state));
export const riskBadge = (risk) => risk && h("span.badge.outline", { class: `risk-${risk}` }, `${risk} risk`);
export const runLink = (id, text) => h("a", { href: `#/runs/${encodeURIComponent(id)}` }, text);
export const requestLink = (id, text) => h("a", { href: `#/requests/${encodeURIComponent(id)}` }, text);
export const conversationLink = (id, text) => h("a", { href: `#/conversations/${encodeURIComponent(id)}` }, text);

// On the run's own page, the tab stays as it is.
export function stepLink(run, step) {
  const href =
    location.hash.split("?")[0] === `#/runs/${run}`
      ? addressWith({ step, items: null, from: null })
      : `#/runs/${run}?${new URLSearchParams({ step })}`;
  return h("a", { href, "data-key": step }, step);
}

export const empty = (title, text) => h("div.empty", h("strong", title), text && h("p", text));
export const notice = (tone, ...children) => h("div.notice", { class: tone }, children);
export const section = (title, ...children) => h("section.block", h("h3", title), children);

export function duration(seconds) {
  if (seconds < 1) return seconds < 0.001 ? "<1 ms" : `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function when(at) {
  const date = new Date(at * 1000);
  const age = Date.now() / 1000 - at;
  const span = Math.abs(age) < 90 ? "1 min" : duration(Math.abs(age));
  const text = Math.abs(age) < 60 && age > -2 ? "just now" : age > 0 ? `${span} ago` : `in ${span}`;
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}

export const problem = (error) =>
  h("div.notice.bad", { role: "alert" }, h("strong", error.message), error.hint && h("p", error.hint));

export function diagnostics(found) {
  const shown = found
    .slice(0, 100)
    .map((it) =>
      notice(
        it.severity === "error" ? "bad" : "warn",
        h("p.small", h("code", it.code), it.location && ` · ${it.location}`, it.step && ` · step ${it.step}`),
        sourceLine(it.source),
        h("strong", it.message),
        h("p", it.hint),
      ),
    );
  return [shown, found.length > 100 && h("p.muted", `and ${found.length - 100} more`)];
}

// Whether an argument's source is one that an approver should look at twice.
export const isDoubtful = (source) => /planner|the agent|the model|untrusted|sensitive/.test(source);

export const field = (label, control, help) => h("label.field", h("span", label), control, help && h("small", help));

// Runs `act` with the form's buttons off, and shows a refusal in `place`.
export async function attempt(form, place, act) {
  const buttons = [...form.querySelectorAll("button:enabled")];
  const focused = document.activeElement;
  for (const button of buttons) button.disabled = true;
  fill(place);
  try {
    await act();
  } catch (error) {
    if (error.name !== "AbortError") fill(place, problem(error));
  } finally {
    for (const button of buttons) button.disabled = false;
    if (document.activeElement === document.body && focused.isConnected) focused.focus();
  }
}

// Resolves to true once `act` has succeeded, or to false if the person backs out.
export function dialog(title, body, verb, act, tone = "primary") {
  return new Promise((resolve) => {
    const place = h("div");
    const submit = (event) => {
      event.preventDefault();
      attempt(form, place, async () => (await act(), box.close("done")));
    };
    const back = h("button", { type: "button", onclick: () => box.close() }, "Back");
    const form = h(
      "form.stack",
      { onsubmit: submit },
      h("h2", title),
      body,
      place,
      h("div.actions", back, h("button", { class: tone }, verb)),
    );
    const box = h(
      "dialog",
      { "aria-label": title, onclose: () => (box.remove(), resolve(box.returnValue === "done")) },
      form,
    );
    document.body.append(box);
    box.showModal();
  });
}

// Where a step of a plan in Python was written.
export const sourceLine = (source) => source && h("p.muted.small.source-line", h("code.call", source));
