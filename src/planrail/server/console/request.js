// One request, with all that a person needs in order to answer it. A card is for one id, and never comes to show another call.

import { answerForm } from "./answer.js";
import { get } from "./api.js";
import { poll } from "./live.js";
import { fill, h, redraw } from "./dom.js";
import { badge, isDoubtful, kindName, notice, plural, riskBadge, runLink, section, sourceLine, when } from "./parts.js";
import { call, value } from "./values.js";

const CLOSED = { granted: "Approved", used: "Approved, and the call was made", edited: "Edited, so it is asked afresh" };

function argumentTable(request) {
  const rows = Object.entries(request.arguments ?? {}).map(([name, given]) => {
    const source = request.sources[name];
    const tone = isDoubtful(source) ? "doubtful" : "muted";
    return [h("dt", h("code", name)), h("dd", value(given), source && h("span.source", { class: tone }, source.startsWith("written") ? source : `from ${source}`))];
  });
  return rows.length ? h("dl.arguments", rows) : h("p.muted", "It takes no arguments.");
}

function evidence(step) {
  const passed = step.state === "succeeded" ? step.criteria.map((text) => h("p.good.small", "✓ ", h("code", text))) : null;
  return h(
    "li",
    h("p.line", h("strong", step.step), badge(step.state), step.labels.map((label) => h("span.badge.outline.risk-high", label))),
    step.tool && h("p", call(step.tool, step.arguments)),
    step.error ? h("p.wrong", step.error) : step.result !== null && h("p.muted", "→ ", h("code.call", JSON.stringify(step.result))),
    passed,
  );
}

function notes({ details, roles, approvers, approved_by: so_far, tool }) {
  return [
    details.reversible === false && "It cannot be undone.",
    details.undone_on_failure && `${tool ? "It" : "What can be undone"} will be undone if the run fails.`,
    roles.length && `Needs the role ${roles.join(" and ")}.`,
    approvers > 1 && `Needs ${approvers} approvers; so far: ${so_far.join(", ") || "none"}.`,
  ].filter(Boolean);
}

function closed(request) {
  const by = request.status in CLOSED && request.approved_by.length ? ` (${request.approved_by.join(", ")})` : "";
  const said = CLOSED[request.status] ?? `This request is ${request.status}`;
  const next = request.replaced_by && h("p", h("a", { href: `#/requests/${request.replaced_by}` }, "See the request that takes its place"));
  return notice(["granted", "used"].includes(request.status) || request.status.startsWith("answered") ? "fine" : "warn", h("strong", `${said}${by}.`), next);
}

function body(request) {
  const { details, tool } = request;
  const title = tool ? [details.undo && "Undo ", h("code", tool)] : kindName(request.kind);
  const main = h(
    "div.stack",
    request.changes.length > 0 && notice("warn", h("strong", "Changed since the last request"), h("ul", request.changes.map((text) => h("li", text)))),
    tool && section(details.undo ? "The call to be undone" : "The exact call", request.description && h("p.muted", request.description.trim().split("\n")[0]), argumentTable(request)),
    details.calls && section("Risky calls", h("ul.plain", details.calls.map((it) => h("li", h("p.line", h("strong", it.step), riskBadge(it.risk)), sourceLine(it.source), call(it.tool, it.arguments), h("p.muted.small", it.when && ["If ", h("code", it.when), ". "], it.repeats && `It is made ${it.repeats}. `, it.asks_again ? "It will ask for its own approval." : "It runs on this approval, unless it goes stale or uses labelled data."))))),
    notes(request).length > 0 && h("p", notes(request).join(" ")),
  );
  const more = request.more_evidence > 0 && h("p.muted", `and ${plural(request.more_evidence, "earlier step")}`);
  return [
    h(
      "header.stack.tight",
      h("p.muted.small", tool && `${kindName(request.kind)} · `, request.step && `step ${request.step} · `, request.id, request.status === "open" && request.expires_at && [" · expires ", when(request.expires_at)]),
      h("h2.line", title, riskBadge(request.risk)),
      request.summary && h("p", h("strong", request.summary)),
      h("p", request.message.replace(/ Approve to [^.]*\.$/, "")), // the buttons say that
      sourceLine(details.source),
    ),
    request.status !== "open" && closed(request),
    h("div.columns", main, request.evidence.length > 0 && section("Evidence upstream", h("ul.plain.evidence", { tabindex: 0 }, request.evidence.map(evidence)), more)),
  ];
}

export function requestCard(id, signal, onAnswered) {
  const [about, form, refusal] = [h("div.stack"), h("div"), h("div")];
  const element = h("article.card.stack.request", { "data-request": id }, about, refusal, form);
  async function refresh() {
    const request = await get(`requests/${id}`, signal);
    element.classList.toggle("open", request.status === "open");
    redraw(about, request, () => body(request));
    const done = async () => (await refresh(), dispatchEvent(new Event("planrail-changed")), onAnswered?.());
    redraw(form, [request.status, request.approved_by], () => request.status === "open" && answerForm(request, refusal, done));
    return request;
  }
  return { element, refresh };
}

export async function requestPage(page, signal, id) {
  const card = requestCard(id, signal);
  const request = await card.refresh();
  document.title = `${kindName(request.kind)} · Planrail`;
  fill(
    page,
    h("div.heading", h("div.stack.tight", h("h1", request.goal || "(no goal stated)"), h("p.muted", "Run ", runLink(request.run, request.run), `, started by ${request.requester}`))),
    request.problem && notice("warn", request.problem),
    card.element,
  );
  poll(1500, signal, () => card.refresh().catch(() => {}));
}
