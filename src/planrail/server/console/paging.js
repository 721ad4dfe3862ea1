// A list that comes in pages and keeps itself fresh. Its place is in the address, so Back and reload keep it.

import { onQuery, query, setQuery } from "./address.js";
import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { isOutage, poll } from "./live.js";
import { problem } from "./parts.js";

// `page` holds the cursor of every page up to this one, since a reply names only the next.
const cursors = () => query().get("page")?.split("~") ?? [];

// New filters start from the first page.
export const setFilters = (changes, options) => setQuery({ ...changes, page: null }, options);

// The route with those of the arguments that have a value.
export const withArguments = (route, given) =>
  `${route}?${new URLSearchParams(Object.entries(given).filter(([, it]) => it || it === 0))}`;

// A text box for one name in the address. What is typed in one go is one step back.
export function filterBox(name, signal, attributes) {
  let [timer, isTyping] = [null, false];
  const inAddress = () => query().get(name) ?? "";
  function apply() {
    clearTimeout(timer);
    timer = null;
    if (signal.aborted || box.value.trim() === inAddress()) return;
    setFilters({ [name]: box.value.trim() }, { replace: isTyping });
    isTyping = document.activeElement === box;
  }
  const box = h("input", {
    type: "search",
    maxlength: 200,
    value: inAddress(),
    oninput: () => (clearTimeout(timer), (timer = setTimeout(apply, 200))),
    onchange: apply,
    onblur: () => (isTyping = false),
    ...attributes,
  });
  onQuery(signal, () => {
    if (timer || box.value.trim() === inAddress()) return;
    [box.value, isTyping] = [inAddress(), false];
  });
  return box;
}

// `route()` gives the route with its "?" and arguments, and `draw(reply)` the rows. Only a first page is ever drawn empty.
export function pagedList(place, signal, route, draw, { every = 2000, onReply = () => {}, onRefused = () => {} } = {}) {
  let [latest, restsUntil] = [0, 0];
  function turn(trail) {
    setQuery({ page: trail.join("~") });
    place.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  const pager = (trail, next) =>
    h(
      "div.actions",
      trail.length > 1 && h("button", { "data-key": "newest", onclick: () => turn([]) }, "Newest"),
      h("button", { "data-key": "newer", disabled: !trail.length, onclick: () => turn(trail.slice(0, -1)) }, "Newer"),
      h("button", { "data-key": "older", disabled: !next, onclick: () => turn([...trail, next]) }, "Older"),
      h("span.muted.small", `Page ${trail.length + 1}`),
    );
  async function load(limit) {
    const [mine, trail, began] = [++latest, cursors(), performance.now()];
    restsUntil = 0;
    try {
      const found = await get(route() + (trail.length ? `&cursor=${encodeURIComponent(trail.at(-1))}` : ""), limit);
      if (mine !== latest || signal.aborted) return;
      if (trail.length && !found.items.length)
        return setQuery({ page: trail.slice(0, -1).join("~") }, { replace: true });
      restsUntil = began + Math.min(20000, 10 * (performance.now() - began)); // a slow search is repeated less often
      place.removeAttribute("aria-busy");
      onReply(found);
      redraw(place, [found, location.hash, Math.floor(Date.now() / 30000)], () => [
        draw(found),
        (trail.length > 0 || found.next) && pager(trail, found.next),
      ]);
    } catch (error) {
      if (mine !== latest || signal.aborted) return;
      if (isOutage(error)) throw error;
      place.removeAttribute("aria-busy");
      onRefused(error);
      redraw(place, [error.message, trail], () => [
        problem(error),
        trail.length > 0 && h("div.actions", h("button", { onclick: () => turn([]) }, "Newest")),
      ]);
    }
  }
  place.classList.add("paged");
  place.tabIndex = -1;
  onQuery(signal, () => {
    place.setAttribute("aria-busy", "true"); // its rows are for other filters, until the reply comes
    load(signal).catch(() => {}); // the next poll reports an outage
  });
  addEventListener("planrail-changed", () => (restsUntil = 0), { signal });
  poll(every, signal, (limit) => performance.now() >= restsUntil && load(limit));
}
