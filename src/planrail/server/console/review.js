// Approving or rejecting many requests. Each call is shown first, and the answer names those very requests.

import { whyNot, whyNotApprove } from "./answer.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { dialog, field, isDoubtful, notice, plural, requestLink, riskBadge } from "./parts.js";
import { cautions, sourceText } from "./request_parts.js";

export const MOST_TOGETHER = 200;

function whyLeftOut(request, verdict) {
  if (request.status !== "open")
    return request.answers.length
      ? `${request.answers.at(-1).by} has answered it.`
      : `It is ${request.status.replace(/\.?$/, ".")}`;
  if (request.details.topic !== "call") return "It is not about one call, so it is answered on its own page.";
  if (verdict === "reject") return whyNot(request);
  if (request.abridged.length)
    return `Its ${request.abridged.join(", ")} is too long to show here, so it is approved on its own page.`;
  return (
    whyNot(request) ??
    whyNotApprove(request) ??
    (request.risk === "critical" ? "A critical call is approved on its own page." : undefined)
  );
}

const titleOf = (request) =>
  request.summary ??
  (request.tool
    ? [request.tool, request.step !== request.tool && ` (${request.step})`].filter(Boolean).join("")
    : request.message);

function entry(request) {
  const doubts = Object.entries(request.sources).filter(([, source]) => isDoubtful(source));
  const given = Object.entries(request.arguments ?? {}).map(
    ([name, it]) => `${name}=${request.abridged.includes(name) ? it : JSON.stringify(it)}`,
  );
  return h(
    "li",
    h(
      "p.line",
      h("strong", titleOf(request)),
      riskBadge(request.risk),
      h("span.muted.small", `${request.goal} · for ${request.requester}`),
    ),
    h("code.call.whole", h("b", request.tool), `(${given.join(", ")})`),
    request.abridged.length > 0 &&
      h(
        "p.source.doubtful",
        `Only the start of ${request.abridged.join(", ")} is shown. `,
        requestLink(request.id, "Read it whole"),
      ),
    doubts.map(([name, source]) => h("p.source.doubtful", `${name}: ${sourceText(source)}`)),
    h(
      "p.muted.small",
      [
        request.message,
        ...cautions(request),
        ...request.changes.map((text) => `Since it was last asked: ${text}.`),
      ].join(" "),
    ),
  );
}

const reasons = (refused) =>
  h(
    "ul",
    refused.map(({ id, title, why }) => h("li", requestLink(id, title), `: ${why}`)),
  );

// Resolves to the report of what was done and the ids that are no longer open, or to null if the person backs out.
export async function review(ids, verdict) {
  const { items } = await get(`reviews?requests=${ids.join(",")}`);
  const ready = items.filter((it) => !whyLeftOut(it, verdict));
  const refused = items
    .filter((it) => whyLeftOut(it, verdict))
    .map((it) => ({ id: it.id, title: titleOf(it), why: whyLeftOut(it, verdict) }));
  const [verb, done] = verdict === "approve" ? ["Approve", "approved"] : ["Reject", "rejected"];
  const comment = verdict === "reject" && h("textarea", { rows: 2, maxlength: 2000 });
  let answered = [];
  async function send() {
    const results = await post("answers", {
      requests: ready.map((it) => it.id),
      verdict,
      ...(comment && { comment: comment.value.trim() || null }),
    });
    for (const { id, error } of results.items)
      error
        ? refused.push({ id, title: titleOf(ready.find((it) => it.id === id)), why: error.message })
        : answered.push(id);
  }
  const body = [
    refused.length > 0 &&
      notice("warn", h("strong", `${plural(refused.length, "request")} will be left out`), reasons(refused)),
    h("ul.plain.scroll", { tabindex: 0, autofocus: true, "aria-label": "The calls" }, ready.map(entry)),
    comment && field("Why? (optional)", comment),
  ];
  const label = `${verb} ${plural(ready.length, "call")}`;
  if (ready.length && !(await dialog(`${label}?`, body, label, send, verdict === "approve" ? "primary" : "danger")))
    return null;
  return {
    answered,
    refused:
      refused.length > 0 &&
      notice("warn", h("strong", `${plural(refused.length, "request")} left out`), reasons(refused)),
    done,
  };
}

const OUTCOMES = {
  failed: "failed",
  unknown: "in doubt",
  not_made: "not made",
  pending: "not made yet",
  running: "under way",
  undone: "undone",
  succeeded: "made",
};

// What has come of calls that were approved together. `isSettled` once none can change by itself.
export async function outcomes(ids, signal) {
  const { items } = await get(`reviews?requests=${ids.join(",")}`, signal);
  const groups = Map.groupBy(items, (it) => it.outcome?.state ?? "pending");
  const wrong = items.filter((it) => ["failed", "unknown", "not_made"].includes(it.outcome?.state));
  const text = Object.keys(OUTCOMES)
    .filter((name) => groups.has(name))
    .map((name) => `${groups.get(name).length} ${OUTCOMES[name]}`)
    .join(", ");
  const isSettled = !groups.has("pending") && !groups.has("running");
  const why = (it) =>
    [it.outcome.text, it.outcome.error, it.status.startsWith("void") && `It is ${it.status}`].filter(Boolean).join(" ");
  const draw = () =>
    notice(
      wrong.length ? "bad" : isSettled ? "fine" : "is-running",
      h("strong", `You approved ${plural(ids.length, "call")}: ${text}.`),
      wrong.length > 0 && reasons(wrong.map((it) => ({ id: it.id, title: titleOf(it), why: why(it) }))),
    );
  return { text, isSettled, draw };
}
