// One run, kept up to date by its event stream.

import { approveTogether } from "./answer.js";
import { watch } from "./live.js";
import { get, may, post, session } from "./api.js";
import { budget, stepDetail, story, versions } from "./details.js";
import { fill, h, redraw, toast } from "./dom.js";
import { graphView } from "./graph.js";
import { badge, diagnostics, dialog, empty, field, notice, plural, problem, runLink, section, when, words } from "./parts.js";
import { long } from "./values.js";
import { requestCard } from "./request.js";
import { timeline } from "./timeline.js";

const TABS = ["Graph", "Timeline", "Steps", "Story", "Versions", "Budget"];
const CONVERSATION_TABS = ["Calls", "Story", "Timeline"];
const MOST_CARDS = 3;

function controls(run, refresh) {
  const isOwn = run.requester === session.me.name;
  const maySteer = may("runs:control") || (isOwn && may("runs:start"));
  const hasEnded = ["succeeded", "failed"].includes(run.state);
  const order = (verb, body) => post(`runs/${run.id}/${verb}`, body).then(() => (dispatchEvent(new Event("planrail-changed")), refresh()));
  const button = (text, act) => h("button", { "data-key": text, onclick: act }, text);
  const retry = async () => (location.hash = `#/runs/${(await post(`runs/${run.id}/retry`)).id}`);
  const amend = () => {
    const text = h("textarea", { rows: 2, required: true });
    dialog("Add a constraint", field("What the planner must now keep to", text), "Add it", () => order("amend", { constraint: text.value }));
  };
  return [
    maySteer && run.state === "pending" && !run.conversation && button("Resume", () => order("resume").catch((error) => toast(error.message))),
    isOwn && maySteer && !hasEnded && run.planner && session.me.has_model && button("Add a constraint…", amend),
    maySteer && !hasEnded && button("Cancel run…", () => dialog("Cancel this run?", h("p", "Nothing new starts. What it has done stays done."), "Cancel the run", () => order("cancel"), "danger")),
    maySteer && run.can_retry && button("Retry…", () => dialog("Retry this run?", h("p", "A new run keeps what has succeeded, and does the rest. It asks afresh for approvals."), "Retry", retry)),
    may("runs:control") && run.can_roll_back && button("Roll back…", () => dialog("Roll this run back?", h("p", "Each call that took effect is undone, latest first, where its tool can be. Risky ones need approval."), "Roll back", () => order("rollback"), "danger")),
  ];
}

function rollbackBadge(run) {
  if (run.is_undoing) return h("span.badge.is-waiting_human", "being rolled back");
  return run.rolled_back && (run.open_risks.length ? h("span.badge.is-failed", "partly rolled back") : h("span.badge.is-compensated", "rolled back"));
}

function heading(run, refresh) {
  const nodes = run.graph.nodes.filter((node) => !node.id.includes("/"));
  const progress = nodes.length > 0 && ` · ${nodes.filter((node) => node.state === "succeeded").length} of ${plural(nodes.length, run.conversation ? "call" : "step")} succeeded`;
  const about = h("p.muted", `${run.id} · ${run.bundle ? `bundle ${run.bundle} · ` : ""}started by ${run.requester} `, when(run.created), progress);
  return [h("div.stack.tight", h("h1.line", h("span", run.goal || "(no goal stated)"), badge(run.conversation && run.state === "pending" ? "idle" : run.state), rollbackBadge(run)), about), h("div.actions", controls(run, refresh))];
}

const outcome = (run) => [
  run.problem && notice("warn", run.problem),
  run.watch_only && notice("warn", h("strong", "Watch-only"), h("p", `The policy stops nothing here. It would have denied or held ${plural(run.graph.nodes.filter((node) => node.waived).length, "call")}.`)),
  run.detail && notice("bad", h("strong", run.reason ? `Failed: ${words(run.reason)}` : "Stopping"), h("p", run.detail)),
  diagnostics(run.diagnostics.filter((it) => it.severity === "error")),
  run.open_risks.length > 0 && !run.requests.length && notice("warn", h("strong", "Left open"), h("ul", run.open_risks.slice(0, 50).map((text) => h("li", text)))),
  run.failed_items.length > 0 && notice("warn", h("strong", `It went on after ${plural(run.failed_items.length, "failure")}`), h("ul.scroll", run.failed_items.map((text) => h("li", text)))),
  run.retries && h("p.muted", "It took over run ", runLink(run.retries, run.retries), "."),
  run.retried_as && notice("warn", "Run ", runLink(run.retried_as, run.retried_as), " has taken over what it did."),
  run.output !== null && !run.rolled_back && h("div.card", section("Output", long(run.output))),
];

function stepList(onSelect) {
  const search = h("input", { type: "search", placeholder: "Filter by step, tool or state", "aria-label": "Filter the steps", oninput: () => update(nodes) });
  const list = h("ul.steps.scroll");
  let nodes = [];
  function update(latest) {
    nodes = latest;
    const shown = nodes.filter((it) => `${it.id} ${it.tool} ${words(it.state)}`.toLowerCase().includes(search.value.trim().toLowerCase()));
    const row = (it) => h("li", h("button.link", { "data-key": it.id, onclick: () => onSelect(it.id) }, it.id), h("code.muted", it.does ?? it.tool), it.waived && h("span.badge.outline.risk-high", "would be stopped"), badge(it.state));
    redraw(list, shown, () => (shown.length ? shown.map(row) : h("li.muted", "No step matches.")));
  }
  return { element: h("div.stack", search, list), update };
}

function tabBar(names, onChoose) {
  const choose = (index) => {
    tabs.forEach((tab, at) => (tab.setAttribute("aria-selected", at === index), (tab.tabIndex = at === index ? 0 : -1)));
    onChoose(names[index]);
  };
  const onkeydown = (event) => {
    const move = { ArrowLeft: names.length - 1, ArrowRight: 1 }[event.key];
    const next = move && tabs[(tabs.indexOf(event.target) + move) % names.length];
    if (next) next.focus(), next.click();
  };
  const tabs = names.map((name, index) => h("button", { role: "tab", "aria-selected": String(!index), tabindex: index ? -1 : 0, onclick: () => choose(index) }, name));
  return h("div.tabs", { role: "tablist", onkeydown }, tabs);
}

export async function runPage(page, signal, id) {
  let run = await get(`runs/${id}/overview`, signal);
  const names = run.conversation ? CONVERSATION_TABS : TABS;
  let [tab, selected, opener, isLoading, isBehind] = [names[0], null, null, false, false];
  const [events, cards] = [[], new Map()];
  const [top, news, trouble, open, more] = [h("div.heading"), h("div.stack"), h("div"), h("div.stack"), h("p.line.muted")];
  const [panel, side] = [h("div.panel", { role: "tabpanel" }), h("aside.card.stack", { hidden: true, tabindex: -1, "aria-label": "Step" })];
  const [graph, steps] = [graphView(select), stepList(select)];

  async function select(step) {
    [selected, opener] = [step, step ? document.activeElement : opener];
    await refresh();
    (step ? side : opener)?.focus();
  }

  async function drawPanel() {
    const show = (data, draw) => redraw(panel, [tab, data], draw);
    if (!run.graph.nodes.length && ["Graph", "Steps"].includes(tab)) show(null, () => empty(run.plan_version ? "The plan has no steps." : "No plan has been accepted."));
    else if (tab === "Graph") show(true, () => graph.element), graph.update(run.graph, selected);
    else if (tab === "Steps" || tab === "Calls") show(true, () => steps.element), steps.update(run.graph.nodes);
    else if (tab === "Budget") show(run.budget, () => budget(run));
    else if (tab === "Story") show(events.length, () => story(events, select));
    else if (tab === "Timeline") {
      const scrolled = panel.querySelector(".timeline .scroll")?.scrollTop ?? 0;
      show([run.timeline, run.timeline.some((span) => span.end === null) && run.now], () => timeline(run, select));
      panel.querySelector(".scroll")?.scrollTo(0, scrolled);
    } else if (panel.drawn !== JSON.stringify([tab, run.plan_version])) {
      const { items } = await get(`runs/${id}/versions`, signal);
      if (tab === "Versions") show(run.plan_version, () => versions(items));
    }
  }

  async function drawSide() {
    const step = run.graph.nodes.some((node) => node.id === selected) && (await get(`runs/${id}/steps/${encodeURIComponent(selected)}`, signal));
    side.hidden = !step;
    if (step) redraw(side, [step, events.length], () => stepDetail(step, events, () => select(null)));
  }

  // A card that is no longer open goes, and a new one comes at the end. Its buttons sleep at first, so that a click meant for the old one does nothing.
  async function drawRequests() {
    const isEvent = (request) => request.topic === "event"; // it needs nobody, so it must not hide a request that does
    const wanted = run.requests.toSorted((one, other) => isEvent(one) - isEvent(other)).slice(0, MOST_CARDS).map((request) => request.id);
    const hasShifted = [...cards.keys()].some((request) => !wanted.includes(request));
    for (const [request, card] of cards) if (!wanted.includes(request)) card.element.remove(), cards.delete(request);
    if (hasShifted) (open.inert = true), setTimeout(() => (open.inert = false), 800);
    for (const request of wanted) {
      const card = cards.get(request) ?? requestCard(request, signal, refresh);
      await card.refresh();
      if (!cards.has(request)) cards.set(request, card), open.append(card.element);
    }
    const rest = run.requests.length - MOST_CARDS;
    const together = () => approveTogether(id, refresh).catch((error) => toast(error.message));
    const isBatch = may("requests:answer") && run.requests.filter((request) => request.topic === "call").length > 1;
    redraw(more, [rest, isBatch], () => [rest > 0 && `${plural(rest, "more request")} will follow these.`, isBatch && h("button", { onclick: together }, "Review them together…")]);
  }

  async function draw() {
    document.title = `${run.goal || run.id} · Planrail`;
    redraw(top, [run.state, run.goal, run.can_retry, run.can_roll_back, run.is_undoing, run.rolled_back, run.open_risks.length, run.graph.nodes.map((node) => node.state)], () => heading(run, refresh));
    redraw(news, [run.problem, run.detail, run.reason, run.diagnostics, run.open_risks, run.failed_items, run.retried_as, run.requests.length, run.output, run.rolled_back, run.watch_only && run.graph.nodes.length], () => outcome(run));
    await Promise.all([drawPanel(), drawSide(), drawRequests()]);
  }

  async function refresh() {
    if (isLoading) return (isBehind = true), isLoading;
    return (isLoading = (async () => {
      try {
        do {
          isBehind = false;
          run = await get(`runs/${id}/overview`, signal);
          await draw();
          fill(trouble);
          if (isBehind) await new Promise((resolve) => setTimeout(resolve, Math.min(1000, 100 + run.graph.nodes.length)));
        } while (isBehind);
      } catch (error) {
        if (!signal.aborted) fill(trouble, problem(error));
      }
      isLoading = false;
    })());
  }

  const tabs = tabBar(names, (name) => ((tab = name), drawPanel().catch((error) => fill(trouble, problem(error)))));
  const split = h("div.split", { onkeydown: (event) => event.key === "Escape" && selected && select(null) }, h("div.card.flush", tabs, panel), side);
  fill(page, top, trouble, news, open, more, split);
  await draw();
  const onLive = (isLive) => (isLive ? trouble.firstChild && refresh() : fill(trouble, notice("warn", "Live updates have stopped. Trying again…")));
  function take(batch) {
    for (const event of batch) events.push(event);
    if (batch.some((event) => event.request)) dispatchEvent(new Event("planrail-changed"));
    refresh();
  }
  watch(id, signal, refresh);
  const ticker = setInterval(() => tab === "Timeline" && run.state === "executing" && !document.hidden && refresh(), 1000);
  signal.addEventListener("abort", () => clearInterval(ticker));
}
