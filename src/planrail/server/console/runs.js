// The list of runs.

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

export function runsPage(page, signal) {
  const states = ["waiting_human", "executing", "planning", "pending", "succeeded", "failed"];
  const search = h("input", { type: "search", maxlength: 200, placeholder: "Search goals, people and ids", "aria-label": "Search", oninput: () => restart() });
  const state = h("select", { "aria-label": "State", onchange: () => restart() }, h("option", { value: "" }, "Any state"), states.map((name) => h("option", { value: name }, words(name))));
  const filters = () => new URLSearchParams(Object.entries({ state: state.value, search: search.value.trim() }).filter(([, it]) => it)).toString();
  const line = (run) =>
    row(`#/runs/${run.id}`, run.id, badge(run.state), run.goal || "(no goal stated)", [run.id, run.requester, run.reason && words(run.reason), run.rolled_back && "rollback requested"].filter(Boolean).join(" · "), run.created);
  const none = () => (filters() ? empty("No run matches.") : empty("No runs yet", may("runs:start") && "Start one here, through the API, or with planrail run."));
  const list = h("div.stack");
  document.title = "Runs · Planrail";
  fill(page, h("div.heading", h("h1", "Runs"), h("div.filters", search, state)), list);
  const restart = pagedList(list, signal, () => `runs?${filters()}`, ({ items }) => (items.length ? h("ul.card.rows", items.map(line)) : none()));
}

