// The run list and the inbox.

import { get, may } from "./api.js";
import { poll } from "./live.js";
import { fill, h, redraw } from "./dom.js";
import { badge, empty, kindName, problem, riskBadge, when, words } from "./parts.js";

// A page of items that keeps itself fresh. Returns what starts it over.
function pagedList(place, signal, address, draw) {
  let cursors = [];
  let latest = 0;
  const turn = (next) => ((cursors = next), load());
  async function load() {
    const mine = ++latest;
    try {
      const found = await get(`${address()}${cursors.length ? `&cursor=${cursors.at(-1)}` : ""}`, signal);
      if (mine !== latest) return;
      redraw(place, [found, cursors, address(), Math.floor(Date.now() / 30000)], () => [
        draw(found),
        (cursors.length > 0 || found.next) &&
          h(
            "div.actions",
            h("button", { "data-key": "newer", disabled: !cursors.length, onclick: () => turn(cursors.slice(0, -1)) }, "Newer"),
            h("button", { "data-key": "older", disabled: !found.next, onclick: () => turn([...cursors, found.next]) }, "Older"),
          ),
      ]);
    } catch (error) {
      if (!signal.aborted) redraw(place, error.message, () => problem(error));
    }
  }
  poll(2000, signal, load);
  return () => turn([]);
}

const row = (href, key, status, title, about, at) =>
  h("li", h("a.row", { href, "data-key": key }, h("span.status", status), h("span.what", h("span.title", title), h("span.muted.small", about)), h("span.muted.small", when(at))));

export function inboxPage(page, signal) {
  const line = (it) => {
    const needs = [it.roles.length && `needs ${it.roles.join(" and ")}`, it.approvers > 1 && `${it.approved_by.length} of ${it.approvers} approvals`];
    const title = it.kind === "approval" ? [h("code", it.tool), it.step !== it.tool && h("span.muted", ` ${it.step}`), " ", riskBadge(it.risk)] : it.message;
    const status = h("span.badge", { class: it.kind === "unknown_outcome" ? "is-unknown" : "is-waiting_human" }, kindName(it.kind));
    return row(`#/requests/${it.id}`, it.id, status, title, [it.goal, `for ${it.requester}`, ...needs].filter(Boolean).join(" · "), it.created);
  };
  const list = h("div.stack");
  document.title = "Inbox · Planrail";
  fill(page, h("div.heading", h("h1", "Inbox"), h("p.muted", "What runs are waiting for, newest first.")), list);
  pagedList(list, signal, () => "requests?", ({ items }) => (items.length ? h("ul.card.rows", items.map(line)) : empty("Nothing is waiting", "Approvals and questions appear here as runs reach them.")));
}
