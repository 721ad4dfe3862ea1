// The list of conversations.

import { addressWith, onQuery, query, setQuery } from "./address.js";
import { get } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { poll } from "./live.js";
import { badge, empty, kindName, problem, when } from "./parts.js";

export const conversationBadge = (it) => badge(it.cancelled ? "cancelled" : ({ pending: "idle" }[it.state] ?? it.state));
export const requestName = (it) => (it.kind === "unknown_outcome" ? `the outcome of ${it.tool}` : `${kindName(it.kind).toLowerCase()}${it.tool ? ` of ${it.tool}` : ""}`);

function row(it) {
  const more = it.open_requests - it.waits_for.length;
  const waits = it.open_requests > 0 && `Waits for ${it.waits_for.map(requestName).join(", ")}${more ? ` and ${more.toLocaleString("en")} more` : ""}`;
  const about = h("span.muted.small", it.requester, it.watch_only && " · watch-only", " · started ", when(it.created));
  const what = h("span.what", h("span.title", it.id), waits && h("span.small", waits), about);
  const address = { href: `#/conversations/${encodeURIComponent(it.id)}`, "data-key": it.run };
  return h("li", h("a.row", address, h("span.status", conversationBadge(it)), what, h("span.muted.small", "active ", when(it.last_active))));
}

export function conversationsPage(page, signal) {
  const [list, count] = [h("div.stack"), h("span.muted")];
  const filter = (changes, how) => setQuery({ ...changes, pages: null }, how);
  const search = h("input", { type: "search", maxlength: 200, placeholder: "Search ids and requesters", "aria-label": "Search", oninput: () => filter({ search: search.value }, { replace: true }) });
  const waiting = h("input", { type: "checkbox", onchange: () => filter({ waiting: waiting.checked ? "1" : null }) });
  // The cursor of each page so far, so that Newer works after a reload too.
  const cursors = () => (query().get("pages") ?? "").split(".").filter((it) => /^\d{1,15}$/.test(it));
  const pageLink = (text, to) => h("a", { href: addressWith({ pages: to.join(".") }), "data-key": text }, text);
  let latest = 0;

  function nothing() {
    if (waiting.checked) return empty(search.value.trim() ? "No conversation that matches is waiting." : "No conversation is waiting.");
    return search.value.trim() ? empty("No conversation matches.") : empty("No conversations yet", "One begins with an agent's first call, or a user's first message.");
  }

  async function load(until) {
    const [mine, pages] = [++latest, cursors()];
    const asked = new URLSearchParams(Object.entries({ search: search.value.trim(), waiting: waiting.checked, cursor: pages.at(-1) }).filter(([, it]) => it));
    const found = await get(`conversations?${asked}`, until);
    if (mine !== latest || signal.aborted) return;
    // A later page empties when its conversations stop waiting, and earlier ones may still wait.
    if (!found.items.length && pages.length) return setQuery({ pages: pages.slice(0, -1).join(".") }, { replace: true });
    fill(count, `(${found.waiting.toLocaleString("en")})`);
    redraw(list, [found, location.hash, Math.floor(Date.now() / 30000)], () => [
      found.items.length ? h("ul.card.rows.conversations", found.items.map(row)) : nothing(),
      h("div.actions.pages", pages.length > 0 && pageLink("Newer", pages.slice(0, -1)), found.next !== null && pageLink("Older", [...pages, found.next])),
    ]);
  }

  const refused = (error) => signal.aborted || redraw(list, error.message, () => problem(error));
  function readAddress() {
    const text = query().get("search") ?? "";
    if (search.value !== text) search.value = text;
    waiting.checked = query().has("waiting");
  }

  document.title = "Conversations · Planrail";
  fill(page, h("div.heading", h("h1", "Conversations"), h("div.conversation-filters", search, h("label.line", waiting, "Waiting", count))), list);
  readAddress();
  onQuery(signal, () => (readAddress(), load(signal).catch(refused)));
  poll(2000, signal, load, refused);
}
