// The list of conversations.

import { onQuery, query } from "./address.js";
import { fill, h } from "./dom.js";
import { filterBox, pagedList, setFilters, withArguments } from "./paging.js";
import { badge, empty, kindName, when } from "./parts.js";

export const conversationBadge = (it) =>
  badge(it.cancelled ? "cancelled" : ({ pending: "idle" }[it.state] ?? it.state));
export const requestName = (it) =>
  it.kind === "unknown_outcome"
    ? `the outcome of ${it.tool}`
    : `${kindName(it.kind).toLowerCase()}${it.tool ? ` of ${it.tool}` : ""}`;

function row(it) {
  const more = it.open_requests - it.waits_for.length;
  const waits =
    it.open_requests > 0 &&
    `Waits for ${it.waits_for.map(requestName).join(", ")}${more ? ` and ${more.toLocaleString("en")} more` : ""}`;
  const about = h("span.muted.small", it.requester, it.watch_only && " · watch-only", " · started ", when(it.created));
  const what = h("span.what", h("span.title", it.id), waits && h("span.small", waits), about);
  const address = { href: `#/conversations/${encodeURIComponent(it.id)}`, "data-key": it.run };
  return h(
    "li",
    h(
      "a.row",
      address,
      h("span.status", conversationBadge(it)),
      what,
      h("span.muted.small", "active ", when(it.last_active)),
    ),
  );
}

export function conversationsPage(page, signal) {
  const [list, count] = [h("div.stack"), h("span.muted")];
  const search = filterBox("search", signal, { placeholder: "Search ids and requesters", "aria-label": "Search" });
  const waiting = h("input", {
    type: "checkbox",
    checked: query().has("waiting"),
    onchange: () => setFilters({ waiting: waiting.checked ? "1" : null }),
  });
  const route = () =>
    withArguments("conversations", { search: query().get("search"), waiting: query().has("waiting") });

  function nothing() {
    if (query().has("waiting"))
      return empty(query().get("search") ? "No conversation that matches is waiting." : "No conversation is waiting.");
    return query().get("search")
      ? empty("No conversation matches.")
      : empty("No conversations yet", "One begins with an agent's first call, or a user's first message.");
  }

  document.title = "Conversations · Planrail";
  fill(
    page,
    h(
      "div.heading",
      h("h1", "Conversations"),
      h("div.conversation-filters", search, h("label.line", waiting, "Waiting ", count)),
    ),
    list,
  );
  onQuery(signal, () => (waiting.checked = query().has("waiting")));
  const draw = ({ items }) => (items.length ? h("ul.card.rows.conversations", items.map(row)) : nothing());
  pagedList(list, signal, route, draw, { onReply: (found) => fill(count, `(${found.waiting.toLocaleString("en")})`) });
}
