// What is shown of a request: its call, its evidence, its answers and what came of it.

import { h } from "./dom.js";
import {
  badge,
  isDoubtful,
  mark,
  notice,
  plural,
  requestLink,
  riskBadge,
  runLink,
  section,
  sourceLine,
  stepLink,
  when,
} from "./parts.js";
import { call, clipped, value } from "./values.js";

const VERDICTS = {
  approve: "approved",
  reject: "rejected",
  answer: "answered",
  happened: "said that it happened",
  not_happened: "said that it did not happen",
};
const TONES = { succeeded: "fine", failed: "bad", unknown: "bad", running: "is-running", pending: "is-running" };
const ENDINGS = {
  failed: "The run has failed.",
  cancelled: "The run has been cancelled.",
  succeeded: "The run has succeeded.",
};

export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/([^.!?])$/, "$1.");
export const sourceText = (source) => (/^(written|edited|in no) /.test(source) ? source : `from ${source}`);

// Without the sentence that tells a terminal's user what to type: the buttons say that.
export function messageOf({ message, details }) {
  if (details.topic === "stale")
    return message.replace(
      /Approve to (keep .*), answer "redo" to (.*), or reject to stop\./,
      "You can $1, $2, or reject it.",
    );
  return ["budget", "undo"].includes(details.topic)
    ? message.replace(/ Approve to .*?,? or reject to stop( undoing)?\./, "")
    : message;
}

export function argumentTable(request) {
  const rows = Object.entries(request.arguments ?? {}).map(([name, given]) => {
    const source = request.sources[name];
    const tone = isDoubtful(source) || source?.startsWith("edited") ? "doubtful" : "muted";
    return [
      h("dt", h("code", name)),
      h("dd", value(given, name), source && h("span.source", { class: tone }, sourceText(source))),
    ];
  });
  return rows.length ? h("dl.arguments", rows) : h("p.muted", "It takes no arguments.");
}

export function plannedCalls(calls) {
  const then = (it) =>
    it.asks_again !== undefined &&
    (it.asks_again
      ? "It will ask for its own approval."
      : "It runs on this approval, unless it goes stale or uses labelled data.");
  const line = (it) =>
    h(
      "li",
      h("p.line", h("strong", it.step), riskBadge(it.risk)),
      sourceLine(it.source),
      JSON.stringify(it.arguments ?? {}).length > 300
        ? [h("code", h("b", it.tool)), argumentTable({ arguments: it.arguments, sources: {} })]
        : call(it.tool, it.arguments),
      h(
        "p.muted.small",
        it.when && ["If ", h("code", it.when), ". "],
        it.repeats && `It is made ${it.repeats}. `,
        then(it),
      ),
    );
  return h("ul.plain", calls.map(line));
}

export function evidence(request) {
  const entry = (step) =>
    h(
      "li",
      h(
        "p.line",
        h("strong", stepLink(request.run, step.step)),
        badge(step.state),
        step.labels.map((label) => h("span.badge.outline.risk-high", label)),
      ),
      step.tool && h("p", call(step.tool, step.arguments)),
      step.error
        ? h("p.wrong", clipped(step.error, 2000))
        : step.result !== null && h("p.muted", "→ ", h("code.call", JSON.stringify(step.result))),
      step.state === "succeeded" && step.criteria.map((text) => h("p.good.small", "✓ ", h("code", text))),
    );
  const more =
    request.more_evidence > 0 &&
    h("p.muted", `and ${plural(request.more_evidence, "earlier step")}, on `, runLink(request.run, "the run's page"));
  const title = request.status === "open" ? "Evidence upstream" : "Evidence, as it was when this was asked";
  return (
    request.evidence.length > 0 &&
    section(title, h("ul.plain.evidence", { tabindex: 0, "aria-label": title }, request.evidence.map(entry)), more)
  );
}

export const cautions = ({ details, roles, approvers, approved_by: soFar, tool }) =>
  [
    details.reversible === false && "It cannot be undone.",
    details.undone_on_failure && `${tool ? "It" : "What can be undone"} will be undone if the run fails.`,
    roles.length && `Needs the role ${roles.join(" and ")}.`,
    approvers > 1 && `Needs ${approvers} approvers; so far: ${soFar.join(", ") || "none"}.`,
  ].filter(Boolean);

export function answers(given, isUndo) {
  const short = (it) => h("code", clipped(JSON.stringify(it), 200));
  const edit = (answer, name) => [
    ", changing ",
    h("code", name),
    name in answer.was && [" from ", short(answer.was[name])],
    " to ",
    short(answer.edits[name]),
  ];
  const line = (it) =>
    h(
      "li",
      h("strong", it.by),
      ` ${VERDICTS[it.verdict].replace("that it", isUndo ? "that the undo" : "that it")} `,
      when(it.at),
      Object.keys(it.edits ?? {}).map((name) => edit(it, name)),
      it.answer !== null && [": ", value(it.answer, "answer")],
      it.comment && h("q", it.comment),
    );
  return given.length > 0 && h("ul.answers", given.map(line));
}

// How a request that is no longer open was closed, and what has come of it since. Only a call that succeeded is green.
export function ending(request) {
  const { outcome, status } = request;
  const isCalledOff = /^(void|withdrawn|settled)/.test(status);
  const [, word, cause] = status.match(/^(\w+):? ?(.*)$/s);
  const plain = status.startsWith("rejected") ? "Rejected." : request.answers.length ? "Answered." : sentence(status);
  const headline = isCalledOff
    ? `This request is ${word}${cause ? `: ${cause}` : ""}`.replace(/\.?$/, ".")
    : status.startsWith("rejected")
      ? `Rejected. ${outcome?.text ?? ""}`
      : (outcome?.text ?? (status === "granted" ? "Approved." : plain));
  const ended = ENDINGS[request.run_label];
  const isOver = ended && !(request.run_label === "succeeded" && outcome?.state === "succeeded");
  const awaitsWord =
    isCalledOff &&
    !request.replaced_by &&
    !request.conversation &&
    ["executing", "planning", "pending"].includes(request.run_label);
  return notice(
    isCalledOff && outcome?.state !== "succeeded" ? "warn" : (TONES[outcome?.state] ?? "plain-tone"),
    h("strong", outcome && !isCalledOff && h("span", { "aria-hidden": "true" }, `${mark(outcome.state)} `), headline),
    isCalledOff && outcome && h("p", outcome.text),
    outcome?.error && h("p", outcome.error),
    answers(request.answers, request.details.undo),
    outcome?.request &&
      outcome.request !== request.id &&
      h("p", requestLink(outcome.request, "Answer the request about that")),
    request.replaced_by && h("p", requestLink(request.replaced_by, "See the request that takes its place")),
    awaitsWord && h("p", "The run is going on. If it still needs this call, it will ask again."),
    isOver &&
      h(
        "p",
        ended,
        request.run_detail && !status.includes(request.run_detail) && ` ${clipped(request.run_detail, 1000)}`,
      ),
    request.retried_as && h("p", "Run ", runLink(request.retried_as, request.retried_as), " has taken over."),
  );
}
