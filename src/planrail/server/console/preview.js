// What a plan will do, shown before it runs.

import { fill, h } from "./dom.js";
import { graphView } from "./graph.js";
import { attempt, diagnostics, notice, plural, riskBadge, section, sourceLine } from "./parts.js";
import { call } from "./values.js";

const AT_A_TIME = 100;
const number = (it) => it.toLocaleString("en");
const between = ({ least, most }) =>
  least === most ? number(most) : least ? `${number(least)} to ${number(most)}` : `up to ${number(most)}`;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function summary({ calls, approvals }) {
  const unknown = ({ least }) => `not known before the run${least ? ` (at least ${number(least)})` : ""}`;
  if (calls.most !== null)
    return sentence(
      `${between(calls)} ${calls.most === 1 ? "call" : "calls"}, of which ${between(approvals)} must be approved`,
    );
  return `The number of calls is ${unknown(calls)}. ${approvals.most === null ? `The number to approve is ${unknown(approvals)}.` : sentence(`${between(approvals)} must be approved`)}`;
}

function plannedCall(it, isWrittenByPlanner) {
  const notes = [
    it.approvers > 0 && `Needs ${plural(it.approvers, "approval")}${it.repeats ? " each time" : ""}: ${it.reason}.`,
    it.undecided.length > 0 && `Decided on the real values: ${it.undecided.join("; ")}.`,
    !it.reversible && it.risk !== "low" && "It cannot be undone.",
    it.writes.length > 0 && `Writes ${it.writes.join(", ")}.`,
  ];
  const made =
    isWrittenByPlanner &&
    it.unsourced.length > 0 &&
    h("p.doubtful.small", `In neither the goal nor the inputs: ${it.unsourced.join(", ")}.`);
  const often = it.howOften && h("p.doubtful.small", sentence(it.howOften));
  return h(
    "li",
    h("p.line", h("strong", it.step), riskBadge(it.risk)),
    sourceLine(it.source),
    call(it.tool, it.arguments),
    often,
    h("p.muted.small", notes.filter(Boolean).join(" ") || null),
    made,
  );
}

function callList(title, calls, isWrittenByPlanner) {
  const list = h("ul.plain");
  const more = h("button.small", { type: "button", onclick: () => (extend(), more.hidden && list.lastChild.focus()) });
  function extend() {
    const shown = list.childElementCount;
    list.append(
      ...calls
        .slice(shown, shown + AT_A_TIME)
        .map((it) => Object.assign(plannedCall(it, isWrittenByPlanner), { tabIndex: -1 })),
    );
    fill(more, `Show more (${number(calls.length - list.childElementCount)} not shown)`).hidden =
      list.childElementCount === calls.length;
  }
  extend();
  return calls.length > 0 && section(title, list, more);
}

// Puts the card in `place`. `run` starts the plan with no planner.
export function showPreview(place, found, isWrittenByPlanner, run) {
  const [graph, refusal] = [graphView(), h("div")];
  const card = h("section.card.stack", { tabindex: -1, "aria-label": "Preview" });

  function passed({ counts }) {
    const calls = found.calls.map((it, at) => ({ ...it, howOften: counts.how_often[at] }));
    const isChange = (it) => it.risk !== "low" || it.approvers > 0;
    const left = found.plan.partial
      ? "These are only the first steps: the planner chooses the rest from their results."
      : counts.open_steps.length > 0 &&
        `A planner chooses the calls of ${counts.open_steps.join(", ")} during the run, so they are not shown.`;
    return [
      h(
        "p",
        summary(counts),
        counts.plan_approval && " The plan itself must be approved first, which may cover its calls.",
        h("span.muted", " That is if no step fails. Nothing has run."),
      ),
      found.graph.nodes.length > 0 && graph.element,
      callList("What it will change", calls.filter(isChange), isWrittenByPlanner),
      callList(
        "Reads that may not happen just once",
        calls.filter((it) => !isChange(it) && (it.howOften || it.undecided.length)),
        false,
      ),
      refusal,
      left
        ? notice("warn", left)
        : h(
            "div.actions",
            h("button.primary", { onclick: () => attempt(card, refusal, run) }, "Run this plan"),
            h("span.muted", "As it stands, with no replanning."),
          ),
    ];
  }

  fill(
    card,
    h("h2", found.ok ? "The plan passes the check" : found.plan ? "The plan is refused" : "There is no plan"),
    found.detail && notice("warn", found.detail),
    diagnostics(found.diagnostics),
    found.ok && passed(found),
  );
  fill(place, card);
  if (found.graph?.nodes.length) graph.update(found.graph);
  card.focus();
}
