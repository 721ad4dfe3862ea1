// One request, with all that a person needs in order to answer it. A card is for one id, and never comes to show another call.

import { query } from "./address.js";
import { answerForm } from "./answer.js";
import { get, may } from "./api.js";
import { fill, h, redraw, toast } from "./dom.js";
import { inboxQuery } from "./inbox.js";
import { shortcuts } from "./keys.js";
import { watch } from "./live.js";
import { conversationLink, kindName, notice, problem, riskBadge, runLink, section, sourceLine, when } from "./parts.js";
import { answers, argumentTable, cautions, ending, evidence, messageOf, plannedCalls } from "./request_parts.js";

function header(request) {
  const { details, tool } = request;
  const isOpen = request.status === "open";
  return [
    h(
      "p.muted.small",
      tool && `${kindName(request.kind)} · `,
      request.step && `step ${request.step} · `,
      request.id,
      " · asked ",
      when(request.created),
      isOpen && request.expires_at && [" · expires ", when(request.expires_at)],
    ),
    h("h2.line", tool ? [details.undo && "Undo ", h("code", tool)] : kindName(request.kind), riskBadge(request.risk)),
    request.summary
      ? h("p", h("strong", request.summary))
      : request.summary_as_asked && h("p.muted", `Before the edit: ${request.summary_as_asked}`),
    h("p", messageOf(request)),
    sourceLine(details.source),
  ];
}

function call(request) {
  const { details, tool } = request;
  const description = request.description && h("p.muted", request.description.trim().split("\n")[0]);
  return [
    request.changes.length > 0 &&
      notice(
        "warn",
        h("strong", "Changed since the last request"),
        h(
          "ul",
          request.changes.map((text) => h("li", text)),
        ),
      ),
    tool &&
      !details.calls &&
      section(details.undo ? "The call to be undone" : "The exact call", description, argumentTable(request)),
    details.calls &&
      section(details.topic === "plan" ? "Risky calls" : "The calls that it made", plannedCalls(details.calls)),
  ];
}

// Each part is drawn again only when it changes, so a long argument keeps its place and a form keeps its text.
export function requestCard(id, signal, onAnswered) {
  const [top, given, upstream, notes, form, refusal] = [
    h("header.stack.tight"),
    h("div.stack"),
    h("div"),
    h("div.stack.tight"),
    h("div"),
    h("div"),
  ];
  const result = h("div.result", { role: "status", tabindex: -1 });
  const element = h(
    "article.card.stack.request",
    { "data-request": id },
    top,
    result,
    h("div.columns", given, upstream),
    notes,
    refusal,
    form,
  );
  let [sent, drawn] = [0, 0];
  async function refresh() {
    const mine = ++sent;
    const request = await get(`requests/${id}`, signal);
    if (mine < drawn) return request;
    drawn = mine;
    const isOpen = request.status === "open";
    const { arguments: _, evidence: __, mark, ...rest } = request;
    element.classList.toggle("open", isOpen);
    redraw(top, [isOpen, request.summary, request.expires_at], () => header(request));
    redraw(result, rest, () => !isOpen && ending(request));
    redraw(given, [request.sources, request.answers.length], () => call(request));
    redraw(upstream, [isOpen, request.evidence], () => evidence(request));
    redraw(
      notes,
      [isOpen, request.answers],
      () => isOpen && [h("p", cautions(request).join(" ") || null), answers(request.answers)],
    );
    redraw(form, [isOpen, request.approved_by], () => isOpen && answerForm(request, refusal, answered));
    return request;
  }
  async function answered() {
    const request = await refresh();
    dispatchEvent(new Event("planrail-changed"));
    if (!form.contains(document.activeElement))
      (request.status === "open" ? form.querySelector("button") : result)?.focus();
    await onAnswered?.(request);
  }
  return { element, refresh };
}

// The one after this in the inbox, as that was filtered. This one may have left it, so go by when each was asked.
async function following(request, signal) {
  const filters = inboxQuery();
  const { items: wanted } = await get(
    `requests?${filters}&limit=200${may("requests:answer") && filters.get("kind") !== "event" ? "&mine=true" : ""}`,
    signal,
  );
  const at = wanted.findIndex((it) => it.id === request.id);
  const isLater = (it) =>
    filters.get("order") === "oldest" ? it.created >= request.created : it.created <= request.created;
  return (at >= 0 ? wanted[at + 1] : wanted.find(isLater)) ?? wanted.find((it) => it.id !== request.id);
}

export async function requestPage(page, signal, id) {
  const card = requestCard(id, signal);
  const request = await card.refresh();
  const [kept, trouble] = [query().size ? `?${query()}` : "", h("div")];
  const goTo = (place) => (location.hash = `#/${place}${kept}`);
  async function next() {
    try {
      const found = await following(request, signal);
      found ? goTo(`requests/${found.id}`) : toast("No other request is waiting for you.");
    } catch (error) {
      if (!signal.aborted) toast(error.message);
    }
  }
  const control = (name) => card.element.querySelector(`[data-action="${name}"]`);
  const keys = shortcuts(signal, [
    ["a", "go to the first answer", () => control("approve")?.focus()],
    ["e", "edit", () => control("edit")?.click()],
    ["r", "reject", () => control("reject")?.click()],
    ["n", "next request", next],
    ["i", "inbox", () => goTo("inbox")],
  ]);
  const whose =
    request.conversation === null
      ? ["Run ", runLink(request.run, request.run)]
      : conversationLink(request.conversation, "Read the conversation");
  document.title = `${request.summary ?? request.tool ?? kindName(request.kind)} · Planrail`;
  fill(
    page,
    h(
      "div.heading",
      h(
        "div.stack.tight",
        h("h1", request.goal || `Run ${request.run}`),
        h("p.muted", whose, `, started by ${request.requester}`),
      ),
      h(
        "div.actions",
        h("button", { onclick: () => goTo("inbox") }, "Inbox"),
        h("button", { onclick: next }, "Next request"),
      ),
    ),
    trouble,
    card.element,
    keys,
  );
  function showState(it) {
    redraw(trouble, it.problem, () => it.problem && notice("warn", it.problem));
    ["approve", "edit", "reject"].forEach((name, at) => (keys.children[at].hidden = !control(name)));
  }
  const refresh = () => card.refresh().then(showState);
  showState(request);
  watch(request.run, signal, refresh, (error) => redraw(trouble, error.message, () => problem(error)), request.mark);
}
