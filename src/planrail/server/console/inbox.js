// The requests that wait: filtered, ticked, and answered together or one after another.

import { onQuery, query, setQuery } from "./address.js";
import { get, may, session } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { shortcuts } from "./keys.js";
import { poll } from "./live.js";
import { filterBox, setFilters } from "./paging.js";
import { attempt, empty, kindName, notice, plural, problem, riskBadge, runLink, when } from "./parts.js";
import { MOST_TOGETHER, outcomes, review } from "./review.js";

const FILTERS = ["kind", "tool", "risk", "run", "search", "mine"];
const FACETS = {
  kind: ["Any kind", kindName],
  tool: ["Any tool", (name) => name],
  risk: ["Any risk", (name) => `${name} risk`],
};

const isFiltered = () => FILTERS.some((name) => query().get(name));

// The address's filters, as the service takes them. Oldest first, so that a new request moves no row.
export function inboxQuery() {
  const given = [...query()].filter(([name, value]) => FILTERS.includes(name) && value);
  return new URLSearchParams([...given, ["order", query().get("order") === "newest" ? "newest" : "oldest"]]);
}

function row(it, tick, place) {
  const filters = query().size ? `?${query()}` : "";
  const given = [
    ...Object.entries(it.arguments ?? {}).map(([name, text]) => `${name}=${text}`),
    it.more_arguments && `and ${it.more_arguments} more`,
  ].filter(Boolean);
  const isCall = it.kind === "approval";
  const title = it.summary ?? (isCall ? `${it.topic === "undo_gate" ? "Undo " : ""}${it.tool}` : it.message);
  const needs = [
    it.roles.length && `needs ${it.roles.join(" and ")}`,
    it.approvers > 1 && `${it.approved_by.length} of ${it.approvers} approvals`,
  ];
  return h(
    "li.waiting",
    h("label.tick", tick(it, `Tick ${title} ${it.id}`)),
    h(
      "a.asked",
      { href: `#/requests/${it.id}${filters}`, "data-key": it.id, onclick: () => (kept.row = { id: it.id, place }) },
      h(
        "span.line",
        !isCall &&
          h(
            "span.badge",
            { class: it.kind === "unknown_outcome" ? "is-unknown" : "is-waiting_human" },
            kindName(it.kind),
          ),
        h("span.title", title),
        riskBadge(it.risk),
        it.doubtful && h("span.doubtful.small", "check its sources"),
      ),
      h("span.muted.small.age", when(it.created)),
      it.tool && given.length > 0 && h("code.given", `${it.tool}(${given.join(", ")})`),
      h(
        "span.muted.small.about",
        [it.goal, it.step !== it.tool && it.step, `for ${it.requester}`, ...needs].filter(Boolean).join(" · "),
      ),
    ),
  );
}

function filterBar(signal) {
  const search = filterBox("search", signal, { placeholder: "Search summaries and arguments", "aria-label": "Search" });
  const selects = Object.keys(FACETS).map((name) => [
    name,
    h("select", { "aria-label": name, onchange: (event) => setFilters({ [name]: event.target.value }) }),
  ]);
  const order = h(
    "select",
    { "aria-label": "Order", onchange: () => setFilters({ order: order.value }) },
    h("option", { value: "" }, "Oldest first"),
    h("option", { value: "newest" }, "Newest first"),
  );
  const mine = h("input", { type: "checkbox", onchange: () => setFilters({ mine: mine.checked ? "true" : null }) });
  function update(counts) {
    mine.checked = query().has("mine");
    order.value = query().get("order") === "newest" ? "newest" : "";
    for (const [name, select] of selects) {
      const [[any, words], chosen] = [FACETS[name], query().get(name) ?? ""];
      const options = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts[name] }).sort();
      redraw(select, options, () => [
        h("option", { value: "" }, any),
        options.map(([value, count]) => h("option", { value }, `${words(value)} (${count})`)),
      ]);
      select.value = chosen;
    }
  }
  return {
    element: h(
      "div.facets",
      { role: "search" },
      search,
      selects.map(([, select]) => select),
      order,
      h("label.line", mine, "Only mine to answer"),
    ),
    search,
    update,
  };
}

// So that looking at one request, and coming back, loses neither the ticks nor the place.
let kept = { person: null, ticked: new Set(), row: null };

export function inboxPage(page, signal) {
  const person = `${session.me.tenant} ${session.me.name}`;
  if (kept.person !== person) kept = { person, ticked: new Set(), row: null };
  const [filters, { ticked }] = [filterBar(signal), kept];
  let wantsFocus = kept.row;
  const [scope, bar, list, foot] = [h("div"), h("div.bulk"), h("div"), h("div.actions")];
  const [refusal, followed] = [h("div"), h("div")];
  const report = h("div.stack.tight", { role: "status", tabindex: -1 }, followed, refusal);
  let [found, latest, approved] = [null, 0, []];

  const isTickable = (it) => may("requests:answer") && it.kind === "approval" && it.topic !== "undo_gate";
  const setTicks = (ids, isOn) => (
    ids.forEach((id) => (isOn ? ticked.size < MOST_TOGETHER && ticked.add(id) : ticked.delete(id))),
    drawTicks()
  );
  const tick = (it, label) =>
    isTickable(it) &&
    h("input", {
      type: "checkbox",
      value: it.id,
      "aria-label": label,
      "data-key": `tick ${it.id}`,
      onchange: (event) => setTicks([it.id], event.target.checked),
    });

  async function tickAll() {
    const { items } = await get(`requests?${inboxQuery()}&kind=approval&limit=${MOST_TOGETHER}`, signal);
    setTicks(
      items.filter(isTickable).map((it) => it.id),
      true,
    );
  }

  async function answer(verdict) {
    if (!ticked.size) return;
    const result = await review([...ticked], verdict);
    if (!result) return;
    if (result.answered.length) ticked.clear();
    approved = verdict === "approve" ? result.answered : [];
    redraw(
      followed,
      result.answered,
      () =>
        result.answered.length > 0 &&
        notice("plain-tone", h("strong", `You ${result.done} ${plural(result.answered.length, "call")}.`)),
    );
    fill(refusal, result.refused);
    await load(signal);
    dispatchEvent(new Event("planrail-changed"));
    report.focus();
  }
  const act = (what) => attempt(bar, refusal, what);

  function drawTicks() {
    for (const box of list.querySelectorAll("input")) box.checked = ticked.has(box.value);
    const here = found.items.filter(isTickable).map((it) => it.id);
    const [isAll, approvals] = [here.length > 0 && here.every((id) => ticked.has(id)), found.counts.kind.approval ?? 0];
    const button = (selector, key, text, onclick, disabled) =>
      h(selector, { "data-key": key, onclick: () => act(onclick), disabled }, text);
    const elsewhere = ticked.size - here.filter((id) => ticked.has(id)).length;
    redraw(
      bar,
      [here, elsewhere, isAll, ticked.size, approvals],
      () =>
        (here.length > 0 || ticked.size > 0) && [
          h(
            "label.line",
            h("input", {
              type: "checkbox",
              checked: isAll,
              "data-key": "all",
              "aria-label": "Tick this page",
              onchange: () => setTicks(here, !isAll),
            }),
            `${ticked.size} ticked${elsewhere ? `, ${elsewhere} not shown` : ""}`,
          ),
          elsewhere > 0 && button("button.link", "none", "Untick all", async () => setTicks([...ticked], false)),
          isAll &&
            ticked.size < Math.min(approvals, MOST_TOGETHER) &&
            found.total > found.items.length &&
            button(
              "button.link",
              "more",
              approvals > MOST_TOGETHER ? `Tick the first ${MOST_TOGETHER}` : `Tick all ${approvals}`,
              tickAll,
            ),
          h(
            "div.actions",
            button("button.primary", "approve", "Approve…", () => answer("approve"), !ticked.size),
            button("button.danger", "reject", "Reject…", () => answer("reject"), !ticked.size),
          ),
        ],
    );
  }

  function draw() {
    const { items, total, before, next } = found;
    const run = query().get("run");
    const none = () =>
      isFiltered()
        ? empty("No waiting request matches.")
        : empty("Nothing is waiting", "Approvals and questions appear here as runs reach them.");
    const place = [...list.querySelectorAll("li")].findIndex((it) => it.contains(document.activeElement));
    filters.update(found.counts);
    redraw(
      scope,
      run,
      () =>
        run &&
        h(
          "p",
          "Only those of run ",
          runLink(run, run),
          ". ",
          h("button.link", { onclick: () => setFilters({ run: null }) }, "Show all"),
        ),
    );
    redraw(list, [items, location.hash, Math.floor(Date.now() / 30000)], () =>
      items.length
        ? h(
            "ul.card.rows",
            items.map((it, at) => row(it, tick, at)),
          )
        : none(),
    );
    if (place >= 0 && !list.contains(document.activeElement)) focusRow(place); // its request has been answered
    if (wantsFocus)
      focusRow([items.findIndex((it) => it.id === wantsFocus.id), wantsFocus.place].find((at) => at >= 0));
    if (wantsFocus) wantsFocus = kept.row = null;
    const turn = (to) => ((wantsFocus = { place: 0 }), setQuery({ page: to }));
    redraw(foot, [items.length, total, before, next], () => [
      total > 0 &&
        h(
          "span.muted",
          total > items.length
            ? `${before + 1} to ${before + items.length} of ${total.toLocaleString("en")}`
            : plural(total, "request"),
        ),
      before > 0 && h("button", { "data-key": "first", onclick: () => turn(null) }, "First page"),
      next !== null && h("button", { "data-key": "next", onclick: () => turn(next) }, "Next page"),
    ]);
    drawTicks();
  }

  async function load(signal) {
    const [mine, cursor] = [++latest, query().get("page")];
    const fresh = await get(
      `requests?${inboxQuery()}&counts=true${cursor ? `&cursor=${encodeURIComponent(cursor)}` : ""}`,
      signal,
    );
    if (mine !== latest) return;
    if (cursor && !fresh.items.length) return setQuery({ page: null }, { replace: true });
    found = fresh;
    if (found.total === found.items.length && !isFiltered())
      for (const id of ticked) found.items.some((it) => it.id === id) || ticked.delete(id);
    draw();
    if (!approved.length) return;
    const [ids, now] = [approved, await outcomes(approved, signal)];
    if (ids !== approved) return;
    redraw(followed, now.text, now.draw);
    if (now.isSettled) approved = [];
  }

  const rows = () => [...list.querySelectorAll("li")];
  const current = () => rows().findIndex((it) => it.contains(document.activeElement));
  const focusRow = (at) => rows()[Math.max(0, Math.min(at, rows().length - 1))]?.querySelector("a").focus();
  const keys = shortcuts(signal, [
    ["j", "down", () => focusRow(current() + 1)],
    ["k", "up", () => focusRow(current() - 1)],
    ["x", "tick", () => rows()[current()]?.querySelector("input")?.click()],
    ["a", "approve those ticked", () => act(() => answer("approve"))],
    ["r", "reject them", () => act(() => answer("reject"))],
    ["/", "search", () => filters.search.focus()],
  ]);
  const refuse = (error) => redraw(list, error.message, () => problem(error));
  onQuery(signal, () => load(signal).catch((error) => error.status && refuse(error)));
  document.title = "Inbox · Planrail";
  fill(
    page,
    h("div.heading", h("h1", "Inbox"), may("runs:read") && h("a", { href: "#/audit" }, "Answered requests")),
    filters.element,
    scope,
    report,
    bar,
    list,
    foot,
    keys,
  );
  poll(2000, signal, load, refuse);
}
