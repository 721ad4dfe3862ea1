// The parts of a run's page that are plain lists: a step, the story, plan versions and the budget.

import { h } from "./dom.js";
import { badge, duration, empty, plural, section, sourceLine, when, words } from "./parts.js";
import { json, long, value } from "./values.js";

const MOST_LINES = 2000;
const RULES = ["when", "depends_on", "after", "follows", "compute", "ask", "returns", "wait", "for_each", "max_items", "on_item_failure", "repeat", "output", "poll", "optional", "success_criteria", "achieve"];
const LIMITS = {
  max_steps: "Tool calls",
  max_decisions: "Planner decisions",
  max_replans: "Replans",
  max_candidates: "Candidate plans",
  max_tokens: "Model tokens",
  max_planning_tokens: "Planning tokens",
  max_cost: "Cost",
  max_seconds: "Working time",
};

const pathOf = (key) => key.replace(/\[\d+\]/g, "");
const isPartOf = (key, id) => key && `${pathOf(key)}/`.startsWith(id.replace(/\/?$/, "/"));
const pairs = (entries) => h("dl.arguments", entries.map(([name, it]) => [h("dt", h("code", name)), h("dd", value(it))]));

export function story(events, onSelect, step) {
  const told = events.filter((event) => event.lines.length);
  const line = (event) =>
    h(
      "li",
      h("time.muted", { title: new Date(event.at * 1000).toLocaleString() }, new Date(event.at * 1000).toLocaleTimeString("en-GB")),
      h("span", { class: `tone-${event.tone}` }, onSelect && event.step && [h("button.link", { "data-key": event.id, onclick: () => onSelect(pathOf(event.step)) }, event.step), " "], step && event.step !== step && h("strong", `${event.step} `), event.lines.join("\n")),
    );
  if (!told.length) return h("p.muted", "Nothing yet.");
  return [told.length > MOST_LINES && h("p.muted", `The last ${MOST_LINES.toLocaleString("en")} of ${plural(told.length, "event")}.`), h("ol.story", told.slice(-MOST_LINES).map(line))];
}

export function stepDetail(step, events, onClose) {
  const { definition, items } = step;
  const given = Object.entries(step.arguments ?? definition.arguments ?? {});
  const rules = RULES.filter((name) => name in definition).map((name) => [name, definition[name]]);
  return [
    h("div.heading", h("h2.line", step.id, badge(step.state)), h("button.quiet", { "data-key": "close", "aria-label": "Close the step", onclick: onClose }, "✕")),
    h("p.line", h("code", step.tool ?? definition.goal ?? ["compute", "wait", "plan", "steps"].find((kind) => kind in definition)), step.attempts > 1 && h("span.muted", plural(step.attempts, "attempt")), step.labels.map((label) => h("span.badge.outline.risk-high", label))),
    sourceLine(step.source),
    definition.description && h("p.muted", definition.description),
    step.error && h("div.notice.bad", step.error),
    step.note && h("div.notice.warn", step.note),
    step.waived && h("div.notice.warn", `Watch-only: it would be ${step.waived}.`),
    given.length > 0 && section(step.arguments ? "Arguments" : "Arguments, as planned", pairs(given)),
    step.result !== null && section("Result", long(step.result)),
    step.diff && section("What it changed", h("pre", { tabindex: 0 }, step.diff.split("\n").map((line) => h("span.diff", { class: { "+": "added", "-": "removed" }[line[0]] }, line)))),
    items && section(plural(items.length, "item"), h("p.line", [...Map.groupBy(items, (item) => item.state)].map(([state, same]) => h("span", `${same.length} `, badge(state))))),
    rules.length > 0 && section("In the plan", pairs(rules)),
    section("Story", story(events.filter((event) => isPartOf(event.step, step.id)), null, step.id)),
  ];
}

function change({ step, before, after }) {
  const flat = (it) => {
    const { id, arguments: given, ...rest } = it ?? {};
    return { ...rest, ...Object.fromEntries(Object.entries(given ?? {}).map(([name, it]) => [`arguments.${name}`, it])) };
  };
  const [was, is] = [flat(before), flat(after)];
  const line = (tone, sign, name, from) => name in from && h("span.diff", { class: tone }, `${sign} ${name}: ${JSON.stringify(from[name])}`);
  const lines = Object.keys({ ...was, ...is }).map((name) =>
    json(was[name]) === json(is[name]) ? line("", " ", name, is) : [line("removed", "-", name, was), line("added", "+", name, is)],
  );
  return h("li", h("p", h("strong", step), h("span.muted", ` ${!before ? "added" : !after ? "removed" : "changed"}`)), h("pre", lines));
}

export function versions(found) {
  if (!found.length) return empty("No plan has been accepted.");
  return found.toReversed().map((it, index) => {
    const why = it.version === 1 ? "the first plan" : `after ${words(it.trigger ?? "a revision")}`;
    const others = it.diff.filter((line) => line.startsWith("!") || line.endsWith("tried again"));
    const summary = h("summary", h("strong", `Version ${it.version}`), h("span.muted", ` · ${why} · ${plural(it.changes.length, "step")} · `, when(it.at)));
    return h("details.version", { open: index === 0 }, summary, it.reason && h("p", h("span.muted", "The planner said: "), it.reason), others.map((line) => h("p", h("code", line))), h("ul.plain", it.changes.map(change)));
  });
}

export function budget(run) {
  const amount = (name, number) => (name === "max_seconds" ? duration(number) : number.toLocaleString("en", { maximumFractionDigits: 4 }));
  const tile = ([name, { used, limit }]) =>
    h(
      "li.tile",
      h("span.muted.small", LIMITS[name] ?? name),
      h("p", h("strong", amount(name, used)), h("span.muted", limit === null ? " · no limit" : ` of ${amount(name, limit)}`)),
      limit !== null && h("progress", { max: limit || 1, value: used, "aria-label": LIMITS[name] }),
    );
  return [h("ul.tiles", Object.entries(run.budget).map(tile)), run.usage.unpriced_tokens > 0 && h("p.muted", "The model's price is not known, so the cost leaves it out.")];
}
