// The step that the address names: its call, result, items, requests and story.

import { addressWith, query, setQuery } from "./address.js";
import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { badge, kindName, notice, plural, requestLink, section, sourceLine, stepLink, words } from "./parts.js";
import { answers } from "./request_parts.js";
import { drawStory } from "./story.js";
import { call, long, pairs } from "./values.js";

const RULES = [
  "when",
  "depends_on",
  "after",
  "follows",
  "compute",
  "ask",
  "returns",
  "wait",
  "for_each",
  "max_items",
  "on_item_failure",
  "repeat",
  "output",
  "poll",
  "optional",
  "success_criteria",
  "achieve",
];
const ITEMS_SHOWN = 25;
const MOST_DIFF = 50000;

export const selectStep = (step) => setQuery({ step, items: null, from: null });

function header(run, step) {
  const { definition } = step;
  const holder = step.id.replace(/\/$/, "").match(/^(.+)(\[\d+\]|\/[^/\]]+)$/)?.[1];
  return [
    h(
      "div.heading",
      h("h2.line", step.id, badge(step.state)),
      h("button.quiet", { "data-key": "close", "aria-label": "Close the step", onclick: () => selectStep(null) }, "✕"),
    ),
    holder && h("p.small", "Part of ", stepLink(run, holder)),
    h(
      "p.line",
      h(
        "code",
        step.tool ?? definition.goal ?? ["compute", "wait", "plan", "steps"].find((kind) => kind in definition),
      ),
      step.attempts > 1 && h("span.muted", plural(step.attempts, "attempt")),
      step.labels.map((label) => h("span.badge.outline.risk-high", label)),
    ),
    sourceLine(step.source),
    definition.description && h("p.muted", definition.description),
    step.error && notice("bad", step.error.length > 2000 ? long(step.error, "error") : step.error),
    step.note && notice("warn", step.note),
    step.waived && notice("warn", `Watch-only: it would be ${step.waived}.`),
  ];
}

function diff(text) {
  if (text.length > MOST_DIFF) return long(text, "changes");
  return h(
    "pre",
    { tabindex: 0 },
    text.split("\n").map((line) => h("span.diff", { class: { "+": "added", "-": "removed" }[line[0]] }, line)),
  );
}

function data(step) {
  const { definition } = step;
  const given = Object.entries(step.arguments ?? definition.arguments ?? {});
  const rules = RULES.filter((name) => name in definition).map((name) => [name, definition[name]]);
  return [
    given.length > 0 && section(step.arguments ? "Arguments" : "Arguments, as planned", pairs(given)),
    step.result !== null && section("Result", long(step.result, "result")),
    step.diff && section("What it changed", diff(step.diff)),
    rules.length > 0 && section("In the plan", pairs(rules)),
  ];
}

function itemList(run, found, only, from) {
  const chip = (state, count) =>
    h(
      "a.chip",
      {
        href: addressWith({ items: state, from: null }),
        "data-key": `only ${state}`,
        "aria-current": state === only && "true",
      },
      `${count.toLocaleString("en")} ${state ? words(state) : "in all"}`,
    );
  const counts = Object.entries(found.counts);
  const line = (it) =>
    h(
      "li",
      h("p.line", stepLink(run, it.key), badge(it.state)),
      it.arguments ? call(it.tool ?? "ask", it.arguments) : "item" in it && h("code.call", JSON.stringify(it.item)),
      it.error
        ? h("p.wrong.small", it.error)
        : it.result !== null && h("p.muted.small", "→ ", h("code", JSON.stringify(it.result))),
    );
  const turn = (text, to) =>
    h("button.small", { "data-key": text, onclick: () => setQuery({ from: to || null }) }, text);
  return section(
    found.kind === "step" ? "Its steps" : "Items, failed first",
    h(
      "p.line",
      chip(
        null,
        counts.reduce((sum, [, count]) => sum + count, 0),
      ),
      counts.map(([state, count]) => chip(state, count)),
    ),
    h("ul.plain.items.scroll", found.items.map(line)),
    found.total > ITEMS_SHOWN &&
      h(
        "div.actions",
        h("span.muted.small", `${from + 1} to ${from + found.items.length} of ${found.total.toLocaleString("en")}`),
        from > 0 && turn("Previous", Math.max(0, from - ITEMS_SHOWN)),
        found.next !== null && turn("Next", found.next),
      ),
  );
}

function requestList({ requests, more_requests: more }) {
  const line = (it) =>
    h(
      "li",
      h("p", requestLink(it.id, kindName(it.kind)), !it.answers.length && h("span.muted", ` is ${it.status}`)),
      answers(it.answers),
      it.answers.length > 0 && it.status.startsWith("void") && h("p.muted", `It is ${it.status}`),
    );
  return (
    requests.length > 0 &&
    section(
      "Requests",
      more > 0 && h("p.muted.small", `The story has ${plural(more, "earlier one")}.`),
      h("ul.plain", requests.map(line)),
    )
  );
}

export function stepPanel(run, signal) {
  const [top, items, asked, values, story] = [h("div.stack"), h("div"), h("div"), h("div.stack"), h("div.stack.tight")];
  const storySection = section("Story", story);
  const element = h(
    "aside.card.stack",
    { hidden: true, tabindex: -1, "aria-label": "Step" },
    top,
    items,
    asked,
    values,
    storySection,
  );
  let [shown, before] = [null, null];
  const tell = () =>
    drawStory(story, signal, {
      run,
      step: shown,
      most: 30,
      before,
      onTurn: (to) => ((before = to), tell().catch(() => {})),
    });

  async function refresh() {
    const [id, only, from] = [query().get("step"), query().get("items"), Math.max(0, Number(query().get("from")) || 0)];
    if (id !== shown) [shown, before] = [id, null];
    if (!id) return void (element.hidden = true);
    const path = encodeURIComponent(id);
    const step = await get(`runs/${run}/steps/${path}?items=false`, signal).catch((error) =>
      error.status === 404 ? null : Promise.reject(error),
    );
    const parts =
      step?.has_parts &&
      (await get(
        `runs/${run}/items/${path}?limit=${ITEMS_SHOWN}&cursor=${from}${only ? `&state=${encodeURIComponent(only)}` : ""}`,
        signal,
      ));
    if (id !== query().get("step")) return;
    if (parts && from && !parts.items.length) return setQuery({ from: null }, { replace: true });
    const { arguments: given, result, requests, ...about } = step ?? {};
    const gone = () => [
      h(
        "div.heading",
        h("h2", id),
        h("button.quiet", { "aria-label": "Close the step", onclick: () => selectStep(null) }, "✕"),
      ),
      h("p.muted", "The plan has no such step now."),
    ];
    redraw(top, [id, about], () => (step ? header(run, step) : gone()));
    redraw(items, [id, parts, only], () => parts && itemList(run, parts, only, from));
    redraw(asked, requests ?? null, () => step && requestList(step));
    redraw(values, [id, given, result, step?.definition], () => step && data(step));
    element.hidden = false;
    await tell();
  }
  // Focus alone would centre a panel that is taller than the window, and so pass over its error.
  function reveal() {
    element.focus({ preventScroll: true });
    const { top: y } = element.getBoundingClientRect();
    if (y < 0 || y > innerHeight / 2) element.scrollIntoView({ block: "start" });
  }
  return { element, refresh, reveal };
}
