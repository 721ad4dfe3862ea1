// What each kind of entry in a transcript says. `page` gives `showWhole`, `lift`, and `linkTo` another entry.

import { may, session } from "./api.js";
import { h } from "./dom.js";
import { badge, kindName, notice, plural } from "./parts.js";
import { messageOf, sentence } from "./request_parts.js";
import { long, value } from "./values.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const LONGEST_PROSE = 10000;

export const time = (at) => h("time", { datetime: new Date(at * 1000).toISOString() }, CLOCK.format(at * 1000));
const label = (tone, sign, text) => h("span.badge", { class: tone }, h("span", { "aria-hidden": "true" }, sign), text);

function cut(shown, page, start) {
  const whole = h("button.link.small", { type: "button", "data-key": "whole", onclick: page.showWhole }, "Show all");
  return h(
    "div.stack.tight",
    start,
    h("p.small", h("span.doubtful", `Only the start of ${plural(shown.characters, "character")}. `), whole),
  );
}

const data = (shown, page, name) =>
  "start" in shown ? cut(shown, page, h("code.value.start", `${shown.start}…`)) : value(shown.value, name);

function prose(shown, page, selector = "p.prose") {
  if (!shown) return null;
  const block = (text) => h(selector, { dir: "auto" }, text);
  if ("start" in shown) return cut(shown, page, block(`${shown.start}…`));
  return shown.value.length > LONGEST_PROSE ? long(shown.value, "text") : block(shown.value);
}

const table = (pairs, page) =>
  pairs.length > 0 &&
  h(
    "dl.arguments",
    pairs.map((it) => [
      h("dt", it.name === null ? "all" : h("code", it.name)),
      h("dd", data(it, page, it.name ?? "arguments")),
    ]),
  );
const titled = (title, shown, page) =>
  shown && h("div.titled", h("span.muted.small", title), data(shown, page, title.toLowerCase()));

// Requests

function verb(answer, request) {
  if (request.topic === "undo" && answer.verdict === "happened") return "said that it is undone";
  if (request.topic === "stale" && answer.verdict !== "reject")
    return answer.answer?.value === "redo" ? "chose to do it again" : "chose to keep what was done";
  if (answer.verdict === "approve") return answer.edits.length ? "edited and approved" : "approved";
  return {
    reject: "rejected",
    answer: "answered",
    happened: "said that it happened",
    not_happened: "said that it did not happen",
  }[answer.verdict];
}

function answerLine(answer, request, page) {
  const edit = (it) => {
    const was = answer.was.find((other) => other.name === it.name);
    return h(
      "div.edit",
      it.name !== null && h("code", it.name),
      data(it, page, "edit"),
      was && [h("span.muted", "was"), data(was, page, "was")],
    );
  };
  const said = h("p", h("strong", answer.by), ` ${verb(answer, request)} `, h("span.muted.small", time(answer.at)));
  return [
    said,
    answer.edits.map(edit),
    prose(answer.comment, page, "blockquote.prose"),
    request.topic !== "stale" && titled("Answer", answer.answer, page),
  ];
}

function rejection(request, page) {
  const hasRole = !request.roles.length || request.roles.some((role) => session.me.roles.includes(role));
  const lift =
    may("requests:answer") &&
    hasRole &&
    h(
      "button.small",
      { type: "button", "data-key": `lift ${request.id}`, onclick: () => page.lift(request) },
      "Lift the rejection…",
    );
  const what = request.topic === "plan" ? "its calls are" : "an equal call is";
  return h(
    "div.actions",
    h("span.muted.small", `The rejection stands: ${what} turned away until the user writes again, or it is lifted.`),
    lift,
  );
}

function requestRecord(request, page) {
  const isOpen = request.state === "open";
  const message =
    "start" in request.message
      ? request.message
      : { value: messageOf({ message: request.message.value, details: request }) };
  const needs = isOpen && request.approvers > 1 && ` · needs ${request.approvers} approvers`;
  return h(
    "div.record",
    { class: isOpen && "is-open" },
    h(
      "p.small.muted",
      h("a", { href: `#/requests/${request.id}`, "data-key": request.id }, kindName(request.kind)),
      " · asked ",
      time(request.at),
      needs,
    ),
    prose(request.summary, page),
    prose(message, page, "p.prose.small.muted"),
    request.answers.map((answer) => answerLine(answer, request, page)),
    ["void", "withdrawn", "settled"].includes(request.state) && h("p.doubtful", sentence(request.status)),
    request.outcome && h("p", request.outcome),
    request.lifted &&
      h("p", h("strong", request.lifted.by), " lifted the rejection ", h("span.muted.small", time(request.lifted.at))),
    request.rejection_stands && rejection(request, page),
  );
}

// Calls

function callBadge({ state, is_approved: isApproved, attempts }) {
  if (["denied", "rejected", "stale"].includes(state)) return label("bad", "✕", state);
  if (state === "not_undone") return label("bad", "✕", "not undone");
  if (state === "pending")
    return label("warn", "○", isApproved ? "approved, not made" : attempts ? "not made again" : "not made");
  return badge(state);
}

function whenItIsMade(it) {
  const again = it.attempts ? " again" : "";
  if (!it.by_planrail) return `It is not made${again} until its caller repeats it.`;
  return it.is_in_open_turn
    ? "The agent's turn has yet to go on with it."
    : `Its turn has ended, so it is not made${again} unless the agent asks for it anew.`;
}

function call(it, page) {
  const expiry = it.approval_expires_at && [" The approval lasts until ", time(it.approval_expires_at), "."];
  return {
    title: [
      h("code.tool", it.tool),
      callBadge(it),
      h("span.muted.small", it.step),
      it.labels.map((name) => h("span.badge.outline.risk-high", name)),
      it.attempts > 1 && h("span.muted.small", plural(it.attempts, "attempt")),
    ],
    body: [
      it.plan_entry && h("p.muted.small", "A step of ", page.linkTo(it.plan_entry, "the plan"), "."),
      h("div.entry-call", table(it.arguments, page)),
    ],
    ending: [
      it.plan_approval &&
        h(
          "p",
          "Covered by ",
          page.linkTo(it.plan_approval.entry, "the plan's approval"),
          ", from ",
          h("strong", it.plan_approval.by.join(", ")),
          ".",
        ),
      it.waived &&
        notice(
          "warn",
          h("strong", "The policy only watches. Otherwise this call would have been:"),
          prose(it.waived, page),
        ),
      it.state === "pending" && notice("warn", whenItIsMade(it), expiry),
      it.reconciled !== null &&
        h(
          "p",
          `The tool's own check found that ${it.attempts > 1 ? "an attempt" : "it"} ${it.reconciled ? "took effect" : "did not take effect"}.`,
        ),
      !(it.state === "rejected" && it.requests.at(-1)?.state === "rejected") && prose(it.error, page, "p.prose.wrong"),
      it.in_doubt && h("p.doubtful", "It may have taken effect."),
      it.took_effect && it.state !== "succeeded" && h("p.doubtful", "It took effect."),
      it.result_of && h("p", "It was not made. It got the result of ", page.linkTo(it.result_of, "an equal call"), "."),
      prose(it.note, page, "p.prose.muted"),
      titled("Result", it.result, page),
    ],
  };
}

function planBadge(it) {
  const latest = it.requests.at(-1)?.state;
  if (it.ended)
    return it.ended.succeeded ? label("is-idle", "●", "ran to its end") : label("bad", "✕", "stopped early");
  if (latest === "open") return badge("waiting_human");
  if (latest === "rejected") return label("bad", "✕", "rejected");
  if (it.turn_ended) return label("is-cancelled", "–", "its turn ended first");
  if (it.by_planrail) return label("is-running", "●", "under way");
  return latest === "granted" ? label("fine", "✓", "approved") : label("is-cancelled", "–", latest);
}

function plan(it, page) {
  const risky = (step) =>
    h(
      "li",
      h("p", h("code.tool", step.tool), step.repeats && h("span.muted.small", ` made ${step.repeats}`)),
      table(step.arguments, page),
    );
  const more = it.risky_calls - it.calls.length;
  const showMore =
    more > 0 &&
    h(
      "button.link.small",
      { type: "button", "data-key": "whole", onclick: page.showWhole },
      `Show ${plural(more, "more call")}`,
    );
  const steps = "start" in it.steps ? data(it.steps, page) : long(it.steps.value, "steps");
  return {
    title: [h("strong", "Plan"), planBadge(it)],
    body: [
      prose(it.goal, page),
      h("div.entry-call", it.calls.length > 0 && h("ul.plain", it.calls.map(risky)), showMore),
      it.by_planrail && h("details", h("summary.small", { "data-key": "steps" }, "Its steps"), steps),
    ],
    ending: [
      !it.by_planrail &&
        it.requests.at(-1)?.state === "granted" &&
        h("p.muted", "Approving a plan makes no call. The agent that submitted it makes them itself."),
      it.ended && !it.ended.succeeded && prose(it.ended.error ?? it.ended.detail, page, "p.prose.wrong"),
      titled("Returned", it.ended?.result, page),
    ],
  };
}

function rollback(it) {
  const progress = it.to_undo
    ? `${it.undone.toLocaleString("en")} of ${plural(it.to_undo, "call")} undone${it.stopped ? ", and then it was stopped" : ""}.`
    : "No call could be undone.";
  return {
    title: [h("strong", `${it.by} asked for a rollback`)],
    body: [
      h("p", it.to_undo === null ? "One was under way already." : progress),
      it.cannot_undo > 0 && h("p.doubtful", `${plural(it.cannot_undo, "call")} with side effects cannot be undone.`),
    ],
  };
}

const FAILURES = {
  superseded: "The turn ended without a reply",
  cancelled: "The turn was cancelled",
  budget_exhausted: "The turn failed: its budget ran out",
  loop_detected: "The turn failed: the agent was in a loop",
  planner_error: "The turn failed: the model gave no usable reply",
};
const fileName = (it) =>
  h(
    "li",
    it.name ? [it.name, h("span.muted", ` (${it.media_type})`)] : it.media_type,
    it.is_address && h("span.muted", ", at an address"),
  );

const KINDS = {
  message: (it, page) => ({
    title: h("strong", "User"),
    body: [
      prose(it.text, page),
      it.files.length > 0 && h("ul.files.small", { "aria-label": "Files" }, it.files.map(fileName)),
    ],
  }),
  reply: (it, page) => ({
    title: h("strong", "Agent"),
    body: [prose(it.text, page), titled("Output", it.output, page)],
  }),
  call,
  late_call: (it, page) => ({
    title: [
      h("span", page.linkTo(it.call_entry, ["The earlier call of ", h("code", it.tool)]), " was started here"),
      callBadge({ ...it, attempts: 1 }),
    ],
  }),
  plan,
  refusal: (it, page) => ({
    title: h("strong", "What the agent proposed was refused"),
    body: prose(it.text, page, "p.prose.wrong"),
  }),
  request: () => ({ title: h("strong", "A person was asked") }),
  resumed: () => ({
    title: h("span.muted", "The agent's turn began with no new message, after an answer or a failure"),
  }),
  failed_turn: (it, page) => ({
    title: h("strong", { class: it.reason !== "superseded" && "wrong" }, FAILURES[it.reason] ?? "The turn failed"),
    body: prose(it.text, page),
  }),
  rollback,
  undo: (it, page) => ({
    title: [
      h("span", "Undo ", page.linkTo(it.call_entry, h("code.tool", it.tool))),
      it.state === "pending" ? label("warn", "○", "not undone yet") : callBadge(it),
    ],
    body: h("div.entry-call", table(it.arguments, page)),
    ending: prose(it.error, page, "p.prose.wrong"),
  }),
  cancelled: (it) => ({ title: h("strong", `${it.by} cancelled the conversation`) }),
};

export function drawEntry(entry, page) {
  const { title, body, ending } = KINDS[entry.kind](entry, page);
  const address = page.linkTo(entry.number, time(entry.at), {
    class: "muted small address",
    title: `The address of entry ${entry.number}`,
  });
  return [h("div.line", title, address), body, entry.requests.map((request) => requestRecord(request, page)), ending];
}
