// The requests that a run waits for, on its own page, and what came of the one last answered there.

import { get, may } from "./api.js";
import { h, redraw } from "./dom.js";
import { kindName, plural, requestLink } from "./parts.js";
import { requestCard } from "./request.js";
import { ending } from "./request_parts.js";

const MOST_CARDS = 3;

export function runRequests(run, signal) {
  const [last, open, more] = [
    h("div.answered.stack.tight", { role: "status", tabindex: -1 }),
    h("div.stack"),
    h("p.line"),
  ];
  const cards = new Map();
  let answered = null;

  const showLast = (request) =>
    redraw(last, [request.id, request.status, request.outcome, request.run_label, request.replaced_by], () => [
      h("p.small", requestLink(request.id, request.summary ?? request.step ?? kindName(request.kind))),
      ending(request),
    ]);
  function onAnswered(request) {
    if (request.status === "open") return;
    answered = request.id;
    showLast(request);
    last.focus();
  }

  // A card that is no longer open goes, and a new one comes at the end. Its buttons sleep at first, so that a click meant for the old one does nothing.
  async function update(requests) {
    const isEvent = (request) => request.topic === "event"; // it needs nobody, so it must not hide a request that does
    const wanted = requests
      .toSorted((one, other) => isEvent(one) - isEvent(other))
      .slice(0, MOST_CARDS)
      .map((request) => request.id);
    const hasShifted = [...cards.keys()].some((id) => !wanted.includes(id));
    for (const [id, card] of cards) if (!wanted.includes(id)) (card.element.remove(), cards.delete(id));
    if (hasShifted) ((open.inert = true), setTimeout(() => (open.inert = false), 800));
    for (const id of wanted) {
      const card = cards.get(id) ?? requestCard(id, signal, onAnswered);
      await card.refresh();
      if (!cards.has(id)) (cards.set(id, card), open.append(card.element));
    }
    if (answered) showLast(await get(`requests/${answered}`, signal));
    const link = h(
      "a",
      { href: `#/inbox?run=${run}` },
      may("requests:answer") ? "Review them together in the inbox" : "See them in the inbox",
    );
    redraw(
      more,
      requests.length,
      () =>
        requests.length > 1 && [
          h(
            "strong",
            `${plural(requests.length, "request")} wait${requests.length > MOST_CARDS ? `; the first ${MOST_CARDS} are here` : ""}.`,
          ),
          link,
        ],
    );
  }
  return { elements: [last, more, open], update };
}
