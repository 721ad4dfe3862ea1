// Starting a run, and looking at its plan first.

import { get, may, post, session } from "./api.js";
import { fill, h } from "./dom.js";
import { graphView } from "./graph.js";
import { attempt, diagnostics, field, notice, plural, riskBadge, section, sourceLine } from "./parts.js";
import { call } from "./values.js";

const lines = (box) => box.value.split("\n").map((line) => line.trim()).filter(Boolean);
const area = (rows, placeholder) => h("textarea.code", { rows, placeholder, spellcheck: "false" });

function inputsOf(box) {
  const inputs = new Map();
  for (const line of lines(box)) {
    const [, name, text] = line.match(/^([^=]+?)\s*=\s*(.*)$/) ?? [];
    if (!name) throw new Error(`The input "${line}" is not written as name=value.`);
    if (inputs.has(name)) throw new Error(`The input ${name} is given twice.`);
    inputs.set(name, text);
  }
  return Object.fromEntries(inputs);
}

function toolList(tools) {
  const entry = (tool) => {
    const facts = [tool.preconditions && `needs ${tool.preconditions.join(", ")}`, tool.effects && `gives ${tool.effects.join(", ")}`].filter(Boolean);
    return h(
      "li",
      h("p.line", h("code.call", h("b", tool.name), `(${Object.keys(tool.parameters.properties ?? {}).join(", ")})`), tool.risk !== "low" && riskBadge(tool.risk)),
      tool.description && h("p.small", tool.description.trim().split("\n")[0].slice(0, 200)),
      facts.length > 0 && h("p.muted.small", facts.join("; ")),
    );
  };
  return h("aside.card", section(`Tools that you may use (${tools.length})`, h("ul.plain.scroll", { tabindex: 0 }, tools.map(entry))));
}

function plannedCall(it, isWrittenByPlanner) {
  const notes = [
    it.approvers > 0 && `Needs ${plural(it.approvers, "approval")}: ${it.reason}.`,
    !it.reversible && it.risk !== "low" && "It cannot be undone.",
    it.writes.length > 0 && `Writes ${it.writes.join(", ")}.`,
  ];
  const made = isWrittenByPlanner && it.unsourced.length > 0 && h("p.doubtful.small", `In neither the goal nor the inputs: ${it.unsourced.join(", ")}.`);
  return h("li", h("p.line", h("strong", it.step), riskBadge(it.risk)), sourceLine(it.source), call(it.tool, it.arguments), h("p.muted.small", notes.filter(Boolean).join(" ")), made);
}

export async function startPage(page, signal) {
  const { items: tools } = await get("tools", signal);
  const goal = h("textarea", { rows: 2 });
  const effect = tools.findLast((tool) => tool.effects)?.effects[0].replace(/[{}]/g, "");
  const [achieve, inputs, facts, plan] = [area(2, effect), area(2, "name=value"), area(2), area(8, "steps:\n  - {id: first, tool: …, arguments: {}}")];
  const [refusal, preview] = [h("div"), h("div")];
  let key; // the same for a second try of the same form, so that a lost reply starts no second run
  const edited = () => ((key = crypto.getRandomValues(new Uint32Array(4)).join("-")), fill(preview));
  const asked = () => ({ goal: goal.value.trim() || null, achieve: lines(achieve), inputs: inputsOf(inputs), facts: lines(facts), plan_text: plan.value.trim() ? plan.value : null });

  async function start(body, kind) {
    location.hash = `#/runs/${(await post("runs", body, { "idempotency-key": `${key}-${kind}` })).id}`;
  }

  async function look() {
    edited();
    const [body, formKey] = [asked(), key];
    fill(preview, h("p.muted", { role: "status" }, "Planning…"));
    const found = await post("previews", body).finally(() => fill(preview));
    if (formKey !== key) return;
    const [graph, place] = [graphView(), h("div")];
    const changes = found.calls.filter((it) => it.risk !== "low" || it.approvers);
    const runIt = () => attempt(card, place, () => start({ ...body, plan_text: null, plan: found.plan }, "previewed"));
    const card = h(
      "section.card.stack",
      { tabindex: -1, "aria-label": "Preview" },
      h("h2", found.ok ? "The plan passes the check" : found.plan ? "The plan is refused" : "There is no plan"),
      found.detail && notice("warn", found.detail),
      diagnostics(found.diagnostics),
      found.ok && [
        h("p.muted", `${plural(found.estimate.calls, "call")}, of which ${changes.filter((it) => it.approvers).length} must be approved. Nothing has run.`),
        found.graph.nodes.length > 0 && graph.element,
        changes.length > 0 && section("What it will change", h("ul.plain", changes.map((it) => plannedCall(it, !body.plan_text)))),
        place,
        found.plan.partial
          ? notice("warn", "These are only the first steps: the planner chooses the rest from their results.")
          : h("div.actions", h("button.primary", { onclick: runIt }, "Run this plan"), h("span.muted", "As it stands, with no replanning.")),
      ],
    );
    fill(preview, card);
    if (found.graph?.nodes.length) graph.update(found.graph);
    card.focus();
  }

  const form = h(
    "form.card.stack",
    { oninput: edited, onsubmit: (event) => (event.preventDefault(), attempt(form, refusal, look)) },
    session.me.has_model && field("Goal", goal, "In words. A model plans it."),
    field("Facts to achieve", achieve, "One on each line, as the tools' effects spell them."),
    field("Inputs", inputs, "One name=value on each line."),
    h("details", h("summary", "Give a plan", may("facts:assert") && ", or starting facts"), h("div.stack", field("Plan", plan, "A Python function, YAML or JSON."), may("facts:assert") && field("Starting facts", facts, "One on each line. They are taken on your word."))),
    refusal,
    h("div.actions", h("button.primary", "Preview the plan"), h("button", { type: "button", onclick: () => attempt(form, refusal, () => start(asked(), "asked")) }, "Start")),
  );
  edited();
  document.title = "New run · Planrail";
  fill(page, h("div.heading", h("h1", "New run")), h("div.split", h("div.stack", form, preview), toolList(tools)));
}
