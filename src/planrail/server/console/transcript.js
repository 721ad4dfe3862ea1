// A conversation's page. It holds a stretch of the transcript, and after a change it fetches and draws only what changed.

import { addressWith, onQuery, query, setQuery } from "./address.js";
import { get, post } from "./api.js";
import { conversationBadge, requestName } from "./conversations.js";
import { fill, h, redraw, toast } from "./dom.js";
import { drawEntry, time } from "./entries.js";
import { watch } from "./live.js";
import { attempt, dialog, empty, notice, plural, problem, runLink } from "./parts.js";
import { requestCard } from "./request.js";

const PAGE = 50;
const MOST_NEW = 100; // after a longer absence, the rest waits for "Show later"
const PATIENCE_MS = 30000; // or a load on a dead connection would hold up all that follow
const MOST_CARDS = 5; // that open by themselves, since each is a request to the service

// An id that was typed into the address may have its slashes as they are.
const idInAddress = () => decodeURIComponent(location.hash.split("?")[0].split("/").slice(2).join("/"));
const entryInAddress = () => (/^[1-9]\d{0,11}$/.test(query().get("entry")) ? Number(query().get("entry")) : null);
const isAtBottom = () => document.documentElement.scrollHeight - scrollY - innerHeight < 80;

// One entry, with a card for each of its open requests. The cards are never drawn again, so what is typed in them stays.
function entryView(first, shared) {
  const [about, cardPlace, refusal] = [h("div.entry-body"), h("div.stack"), h("div")];
  const element = h(
    "li.entry",
    { class: `kind-${first.kind}`, "data-entry": first.number, tabindex: -1 },
    about,
    refusal,
    cardPlace,
  );
  const cards = new Map();
  let [mark, isWhole] = [null, false];

  function keepingFocus(change) {
    const hadFocus = element.contains(document.activeElement);
    change();
    if (hadFocus && !element.contains(document.activeElement)) element.focus({ preventScroll: true });
  }

  async function draw(entry) {
    const [drawnFor, isOpen] = [mark, about.querySelector("details")?.open];
    const shown = entry ?? (await shared.whole(first.number));
    if (drawnFor !== mark) return;
    const page = { ...shared, showWhole };
    keepingFocus(() => redraw(about, [mark, !entry], () => drawEntry(shown, page)));
    if (isOpen) about.querySelector("details").open = true;
  }
  const showWhole = () =>
    attempt(element, refusal, () => draw(null).then(() => ((isWhole = true), element.focus({ preventScroll: true }))));

  function openCard(request, slot) {
    const refocus = () => document.activeElement === document.body && element.focus({ preventScroll: true });
    const card = requestCard(request.id, shared.signal, () => shared.update().then(refocus, () => {}));
    shared.cards.add(request.id);
    slot.refresh = () =>
      card.refresh().then(
        () => {
          if (!cards.has(request.id) || slot.element.contains(card.element)) return;
          keepingFocus(() => shared.steadily(() => fill(slot.element, card.element)));
        },
        (error) =>
          shared.signal.aborted || (slot.element.contains(card.element) ? null : offerCard(request, slot, error)),
      );
    return slot.refresh();
  }
  function offerCard(request, slot, error) {
    fill(
      slot.element,
      error && problem(error),
      h("button", { type: "button", onclick: () => openCard(request, slot) }, "Answer here"),
    );
  }

  function showCards(requests) {
    const open = requests.filter((it) => it.state === "open");
    for (const [id, slot] of cards) {
      if (open.some((it) => it.id === id)) continue;
      keepingFocus(() => slot.element.remove());
      (cards.delete(id), shared.cards.delete(id));
    }
    return open.map((request) => {
      if (cards.has(request.id)) return cards.get(request.id).refresh?.();
      const slot = { element: h("div.slot") };
      (cards.set(request.id, slot), cardPlace.append(slot.element));
      return shared.cards.size < MOST_CARDS ? openCard(request, slot) : offerCard(request, slot);
    });
  }

  // Draws at once. The promise is for what must be fetched first.
  function show(entry) {
    if (mark === (mark = JSON.stringify(entry))) return;
    return Promise.all([
      draw(isWhole ? null : entry).catch(() => ((isWhole = false), draw(entry))),
      ...showCards(entry.requests),
    ]);
  }
  return { element, show };
}

export async function transcriptPage(page, signal) {
  const id = idInAddress();
  const address = (path, more) => `transcript${path}?${new URLSearchParams({ conversation: id, ...more })}`;
  const read = (more) => get(address("", more), AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
  const [heading, notices, trouble, standing] = [h("div.heading"), h("div.stack"), h("div"), h("div.line")];
  const [list, nothing, announcement] = [
    h("ol.transcript", { "aria-label": "Transcript" }),
    h("div"),
    h("span.unseen", { role: "status" }),
  ];
  const button = (selector, act) => h(selector, { type: "button", onclick: () => act().catch(report) });
  const [earlier, later, latest] = [
    button("button.more", showEarlier),
    button("button.more", showLater),
    button("button.small", showLatest),
  ];
  const report = (error) => signal.aborted || fill(trouble, problem(error));

  const views = new Map();
  let [origin, version, first, last, total] = [null, 0, 1, 0, 0]; // `origin` is the reply that the stretch began with
  let [unseen, queue] = [0, Promise.resolve()];
  // Loads take turns, so that each starts from the stretch that the one before left.
  const inTurn = (act) =>
    (queue = queue
      .catch(() => {})
      .then(act)
      .then(() => void fill(trouble)));

  const shared = {
    signal,
    steadily,
    update,
    cards: new Set(),
    whole: (number) => get(address(`/${number}`), signal),
    linkTo: (number, text, more) =>
      h(
        "a",
        {
          href: addressWith({ entry: number }),
          "data-key": `to ${number}`,
          onclick: (event) => event.currentTarget.href === location.href && followAddress(),
          ...more,
        },
        text,
      ),
    lift: (request) =>
      dialog(
        "Lift this rejection?",
        h("p", "That approves nothing. If the agent asks for the call again, a person is asked again."),
        "Lift",
        async () => {
          await post(`requests/${request.id}/lift`);
          toast("Lifted.");
        },
      ).then(() => update().catch(report)),
  };

  // What the reader is looking at stays where it is, whatever grows or shrinks above it.
  function steadily(change) {
    const { children } = list;
    let [low, high] = [0, children.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      children[middle].getBoundingClientRect().bottom > 0 ? (high = middle) : (low = middle + 1);
    }
    const focused = document.activeElement.closest(".slot");
    const place = focused?.getBoundingClientRect();
    const anchor = place && place.bottom > 0 && place.top < innerHeight ? focused : children[low];
    const [top, follows] = [anchor?.getBoundingClientRect().top, isFollowing()];
    const result = change();
    if (follows) scrollTo(0, document.documentElement.scrollHeight);
    else if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
    return result;
  }
  // Not while a request's buttons are in view: another's could slide under the pointer.
  function isFollowing() {
    if (last < total || !isAtBottom() || entryInAddress()) return false;
    return ![...list.querySelectorAll(".slot:not(:empty)")].some((slot) => slot.getBoundingClientRect().bottom > 0);
  }

  function drawFrame(about) {
    total = about.total;
    const started = () => h("p.muted", `Started by ${about.requester}, `, time(about.created));
    redraw(heading, [about.state, about.cancelled, about.created], () =>
      h("div.stack.tight", h("h1.line", h("span", id), conversationBadge(about)), started()),
    );
    redraw(notices, [about.watch_only, about.problem], () => [
      about.watch_only &&
        notice("warn", "The policy only watches. A call that it would have stopped is made, and is marked here."),
      about.problem && notice("warn", about.problem),
    ]);
    redraw(nothing, total, () => !total && empty("Nothing has been said or called yet."));
    const [waits, more] = [about.waits_for.slice(0, 2), about.open_requests - 2];
    redraw(standing, [about.state, about.cancelled, about.is_undoing, waits, more, about.problem], () => [
      conversationBadge(about),
      about.is_undoing && h("span", "Rolling back"),
      waits.length > 0 &&
        h(
          "span",
          "Waits for ",
          waits.map((it, at) => [at > 0 && ", ", shared.linkTo(it.entry, requestName(it))]),
          more > 0 && ` and ${more.toLocaleString("en")} more`,
        ),
      about.problem && h("span.doubtful", "The service cannot go on with it"),
      h("span.to-run", runLink(about.run, "Timeline, story and rollback")),
    ]);
    fill(earlier, `Show earlier (${(first - 1).toLocaleString("en")} more)`).hidden = first <= 1;
    fill(later, `Show later (${(total - last).toLocaleString("en")} more)`).hidden = last >= total;
    drawLatest();
  }

  function drawLatest() {
    const isThere = last >= total && isAtBottom();
    if (isThere) unseen = 0;
    redraw(latest, unseen, () => (unseen ? `${unseen.toLocaleString("en")} new ↓` : "Latest ↓"));
    latest.hidden = isThere;
  }

  // `entries` are in order, and are in the stretch or next to it.
  function take(about, entries = about.items) {
    const [before, after] = [[], []];
    const drawn = entries.map((entry) => {
      if (!views.has(entry.number)) {
        views.set(entry.number, entryView(entry, shared));
        (entry.number < first ? before : after).push(views.get(entry.number).element);
      }
      return views.get(entry.number).show(entry);
    });
    (list.prepend(...before), list.append(...after));
    if (entries.length) [first, last] = [Math.min(first, entries[0].number), Math.max(last, entries.at(-1).number)];
    drawFrame(about);
    return Promise.all(drawn);
  }

  async function startAt(number) {
    const about = await read(number ? { cursor: Math.max(number + PAGE / 2, PAGE + 1) } : {});
    if (signal.aborted) return;
    (views.clear(), shared.cards.clear(), fill(list));
    [origin, version, first, last] = [about, about.version, about.items[0]?.number ?? 1, 0];
    if (!page.contains(list))
      fill(
        page,
        h(
          "div.conversation",
          heading,
          notices,
          earlier,
          list,
          nothing,
          later,
          h("div.status-bar", trouble, h("div.line.spread", standing, latest, announcement)),
        ),
      );
    await take(about);
  }

  function update() {
    return inTurn(async () => {
      const range = { since: version, first, limit: 200 };
      const about = await read({ ...range, cursor: last + 1 + (last >= total ? MOST_NEW : 0) });
      // It was pruned and has begun again, or the store was restored.
      if (about.created !== origin.created || about.version < version) return startAt(null);
      let { items, next } = about;
      while (next !== null) {
        const older = await read({ ...range, cursor: next });
        [items, next] = [[...older.items, ...items], older.next];
      }
      const added = about.total - total;
      unseen += added;
      steadily(() => take(about, items));
      version = about.version;
      drawLatest();
      if (added > 0) fill(announcement, `${plural(added, "new item")}, of ${about.total.toLocaleString("en")}`);
    });
  }

  function extend(range, pressed, toFocus) {
    return inTurn(async () => {
      const [about, number] = [await read(range()), toFocus()];
      const [anchor, hadFocus] = [
        views.get(pressed === earlier ? first : last).element,
        document.activeElement === pressed,
      ];
      const top = anchor.getBoundingClientRect().top;
      take(about);
      scrollBy(0, anchor.getBoundingClientRect().top - top);
      if (hadFocus && pressed.hidden) views.get(number)?.element.focus({ preventScroll: true });
    });
  }
  function showEarlier() {
    return extend(
      () => ({ cursor: first }),
      earlier,
      () => first - 1,
    );
  }
  function showLater() {
    return extend(
      () => ({ first: last + 1, cursor: last + 1 + PAGE }),
      later,
      () => last + 1,
    );
  }
  function showLatest() {
    return entryInAddress() ? (setQuery({ entry: null }), queue) : followAddress();
  }

  function followAddress({ isOpening = false } = {}) {
    const going = inTurn(async () => {
      const number = entryInAddress();
      if (isOpening || (number ? !views.has(number) : last < total)) await startAt(number);
      if (signal.aborted) return;
      list.querySelector("[aria-current]")?.removeAttribute("aria-current");
      const { element } = views.get(number) ?? {};
      if (element) (element.setAttribute("aria-current", "true"), element.scrollIntoView({ block: "nearest" }));
      else scrollTo(0, document.documentElement.scrollHeight);
      if (number && !element) toast(`There is no entry ${number} in this conversation.`);
      if (element || !isOpening) (element ?? list.lastElementChild)?.focus({ preventScroll: true });
      drawLatest();
    });
    return isOpening ? going : going.catch(report);
  }

  document.title = `${id} · Planrail`;
  await followAddress({ isOpening: true });
  if (signal.aborted) return;
  addEventListener("scroll", drawLatest, { signal, passive: true });
  onQuery(signal, () => followAddress());
  watch(origin.run, signal, update, report, origin.mark);
}
