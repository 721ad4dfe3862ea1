// A run's plan versions, and its budget.

import { h } from "./dom.js";
import { duration, empty, plural, when, words } from "./parts.js";
import { clipped, json } from "./values.js";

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

function change({ step, before, after }) {
  const flat = (it) => {
    const { id, arguments: given, ...rest } = it ?? {};
    return {
      ...rest,
      ...Object.fromEntries(Object.entries(given ?? {}).map(([name, it]) => [`arguments.${name}`, it])),
    };
  };
  const [was, is] = [flat(before), flat(after)];
  const line = (tone, sign, name, from) =>
    name in from && h("span.diff", { class: tone }, `${sign} ${name}: ${clipped(JSON.stringify(from[name]), 2000)}`);
  const lines = Object.keys({ ...was, ...is }).map((name) =>
    json(was[name]) === json(is[name])
      ? line("", " ", name, is)
      : [line("removed", "-", name, was), line("added", "+", name, is)],
  );
  return h(
    "li",
    h("p", h("strong", step), h("span.muted", ` ${!before ? "added" : !after ? "removed" : "changed"}`)),
    h("pre", { tabindex: 0 }, lines),
  );
}

export function versions(found) {
  if (!found.length) return empty("No plan has been accepted.");
  return found.toReversed().map((it, index) => {
    const why = it.version === 1 ? "the first plan" : `after ${words(it.trigger ?? "a revision")}`;
    const others = it.diff.filter((line) => line.startsWith("!") || line.endsWith("tried again"));
    const summary = h(
      "summary",
      h("strong", `Version ${it.version}`),
      h("span.muted", ` · ${why} · ${plural(it.changes.length, "step")} · `, when(it.at)),
    );
    return h(
      "details.version",
      { open: index === 0 },
      summary,
      it.reason && h("p", h("span.muted", "The planner said: "), it.reason),
      others.map((line) => h("p", h("code", line))),
      h("ul.plain", it.changes.map(change)),
    );
  });
}

export function budget(run) {
  const amount = (name, number) =>
    name === "max_seconds" ? duration(number) : number.toLocaleString("en", { maximumFractionDigits: 4 });
  const tile = ([name, { used, limit }]) =>
    h(
      "li.tile",
      h("span.muted.small", LIMITS[name] ?? name),
      h(
        "p",
        h("strong", amount(name, used)),
        h("span.muted", limit === null ? " · no limit" : ` of ${amount(name, limit)}`),
      ),
      limit !== null && h("progress", { max: limit || 1, value: used, "aria-label": LIMITS[name] }),
    );
  return [
    h("ul.tiles", Object.entries(run.budget).map(tile)),
    run.usage.unpriced_tokens > 0 && h("p.muted", "The model's price is not known, so the cost leaves it out."),
  ];
}
