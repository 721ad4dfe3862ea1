// One run, kept up to date. Its tab and its open step are in the address.

import { onQuery, query, setQuery } from "./address.js";
import { get } from "./api.js";
import { budget, versions } from "./details.js";
import { fill, h, redraw } from "./dom.js";
import { graphView } from "./graph.js";
import { watch } from "./live.js";
import { badge, duration, empty, plural, problem, stepLink, words } from "./parts.js";
import { progress, runHeader } from "./run_header.js";
import { runRequests } from "./run_requests.js";
import { effectGroups, inputsAndOutput, notices, remainingEffects } from "./run_summary.js";
import { selectStep, stepPanel } from "./step_panel.js";
import { drawStory } from "./story.js";
import { timeline } from "./timeline.js";

const TABS = ["graph", "timeline", "steps", "effects", "story", "versions", "budget"];
const CONVERSATION_TABS = ["calls", "effects", "story", "timeline"];
const MOST_STEPS = 500;

function stepList(run) {
  const search = h("input", {
    type: "search",
    placeholder: "Filter by step, tool or state",
    "aria-label": "Filter the steps",
    oninput: () => setQuery({ find: search.value }, { replace: true }),
  });
  const [list, more] = [h("ul.steps.scroll"), h("p.muted")];
  const row = (it) =>
    h(
      "li",
      stepLink(run, it.id),
      h("code.muted", it.does ?? it.tool),
      h(
        "span.muted.small",
        it.items && `${it.items.join(" of ")} `,
        it.seconds !== null && !it.items && duration(it.seconds),
      ),
      h("span.line", badge(it.state), it.waived && h("span.badge.outline.risk-high", "would be stopped")),
    );
  function update(nodes) {
    if (search.value !== (query().get("find") ?? "")) search.value = query().get("find") ?? "";
    const found = nodes.filter((it) =>
      `${it.id} ${it.tool} ${words(it.state)}`.toLowerCase().includes(search.value.trim().toLowerCase()),
    );
    redraw(list, found.slice(0, MOST_STEPS), () =>
      found.length ? found.slice(0, MOST_STEPS).map(row) : h("li.muted", "No step matches."),
    );
    fill(
      more,
      found.length > MOST_STEPS &&
        `The first ${MOST_STEPS} of ${plural(found.length, "step")}. Filter to find the others.`,
    );
  }
  return { element: h("div.stack", search, list, more), update };
}

function tabBar(names) {
  const onkeydown = (event) => {
    const move = { ArrowLeft: names.length - 1, ArrowRight: 1 }[event.key];
    const next = move && tabs[(tabs.indexOf(event.target) + move) % names.length];
    if (next) (next.focus(), next.click());
  };
  const tabs = names.map((name, at) =>
    h(
      "button",
      { role: "tab", onclick: () => setQuery({ tab: at ? name : null, find: null, before: null }) },
      name[0].toUpperCase() + name.slice(1),
    ),
  );
  const chosen = () => (names.includes(query().get("tab")) ? query().get("tab") : names[0]);
  const update = () =>
    tabs.forEach(
      (tab, at) => (
        tab.setAttribute("aria-selected", names[at] === chosen()),
        (tab.tabIndex = names[at] === chosen() ? 0 : -1)
      ),
    );
  return { element: h("div.tabs", { role: "tablist", onkeydown }, tabs), chosen, update };
}

export async function runPage(page, signal, id) {
  let [run, hasTimeline, sent] = [null, false, 0];
  async function load() {
    const [mine, withTimeline] = [++sent, query().get("tab") === "timeline"];
    const found = await get(`runs/${id}/overview?timeline=${withTimeline}`, signal);
    if (mine === sent || !run) [run, hasTimeline] = [found, withTimeline];
  }
  await load();
  const [top, trouble, news, left, story] = [
    h("div.heading"),
    h("div"),
    h("div.stack"),
    h("div"),
    h("div.stack.tight"),
  ];
  const panel = h("div.panel", { role: "tabpanel", "aria-label": "The chosen tab" });
  const [tabs, graph, steps] = [
    tabBar(run.conversation === null ? TABS : CONVERSATION_TABS),
    graphView(selectStep),
    stepList(id),
  ];
  const [requests, values, side] = [runRequests(id, signal), inputsAndOutput(id, signal), stepPanel(id, signal)];

  async function drawPanel() {
    const tab = tabs.chosen();
    const show = (data, draw) => tab === tabs.chosen() && redraw(panel, [tab, data], draw);
    tabs.update();
    if (!run.graph.nodes.length && ["graph", "steps"].includes(tab))
      show(null, () => empty(run.plan_version ? "The plan has no steps." : "No plan has been accepted."));
    else if (tab === "graph")
      (show(true, () => graph.element),
        graph.update(
          run.graph,
          query()
            .get("step")
            ?.replace(/\[\d+\]/g, ""),
        ));
    else if (tab === "steps" || tab === "calls") (show(true, () => steps.element), steps.update(run.graph.nodes));
    else if (tab === "budget") show(run.budget, () => budget(run));
    else if (tab === "effects")
      show([run.effects, run.retried_as], () =>
        run.effects.length
          ? [
              run.retried_as && h("p.muted", `As they were when run ${run.retried_as} took over.`),
              effectGroups(run, run.effects, signal),
            ]
          : empty("No call has taken effect."),
      );
    else if (tab === "story") {
      await drawStory(story, signal, {
        run: id,
        most: 300,
        before: query().get("before"),
        onTurn: (before) => setQuery({ before }),
      });
      show(true, () => story);
    } else if (tab === "timeline") {
      if (!hasTimeline) await load();
      const scrolled = panel.querySelector(".timeline .scroll")?.scrollTop ?? 0;
      if (hasTimeline)
        show([run.timeline, run.timeline.some((span) => span.end === null) && run.now], () => timeline(run));
      panel.querySelector(".scroll")?.scrollTo(0, scrolled);
    } else if (panel.drawn !== JSON.stringify([tab, run.plan_version])) {
      const { items } = await get(`runs/${id}/versions`, signal);
      show(run.plan_version, () => versions(items));
    }
  }

  let drawing = Promise.resolve(); // one at a time, so that a slow reply cannot draw over a later one
  function draw() {
    document.title = `${run.goal || run.id} · Planrail`;
    const hadFocus = top.contains(document.activeElement);
    redraw(top, [run.label, run.state, run.goal, run.cancelled, run.can_retry, run.can_roll_back, progress(run)], () =>
      runHeader(run),
    );
    if (hadFocus && !top.contains(document.activeElement)) top.querySelector("h1").focus();
    redraw(
      news,
      [
        run.problem,
        run.detail,
        run.reason,
        run.diagnostics,
        run.state,
        run.open_risks.length,
        run.failed_items.length,
        run.retried_as,
        run.rolled_back,
        run.watch_only && run.graph.nodes.length,
      ],
      () => notices(run),
    );
    redraw(left, [run.effects, run.detail, run.label, run.retried_as], () => remainingEffects(run, signal));
    const parts = () => Promise.all([drawPanel(), side.refresh(), requests.update(run.requests), values.update(run)]);
    return (drawing = drawing.then(parts, parts)).then(() => fill(trouble));
  }
  const refresh = () => load().then(draw);
  const refuse = (error) => signal.aborted || fill(trouble, problem(error));

  let [shownStep, opener] = [query().get("step"), null];
  onQuery(signal, async () => {
    const [step, was] = [query().get("step"), shownStep];
    if (!was) opener = document.activeElement;
    shownStep = step;
    await Promise.all([drawPanel(), step !== was || step ? side.refresh() : null]).catch(refuse);
    if (step !== was) step ? side.reveal() : opener?.focus();
  });
  const split = h(
    "div.split",
    { onkeydown: (event) => event.key === "Escape" && shownStep && selectStep(null) },
    h("div.card.flush", tabs.element, panel),
    side.element,
  );
  fill(page, top, trouble, news, left, requests.elements, values.element, split);
  await draw().catch(refuse);
  if (shownStep) side.reveal();
  watch(id, signal, refresh, refuse, run.mark);
  const ticker = setInterval(
    () => tabs.chosen() === "timeline" && run.state === "executing" && !document.hidden && refresh().catch(() => {}),
    2000,
  );
  signal.addEventListener("abort", () => clearInterval(ticker));
}
