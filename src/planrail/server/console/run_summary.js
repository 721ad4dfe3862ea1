// What a run has come to: why it stopped, what it has done to the world, and its inputs and output.

import { get } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { diagnostics, notice, plural, problem, runLink, section, stepLink, words } from "./parts.js";
import { call, clipped, long, pairs } from "./values.js";

const EFFECTS = { yes: "in effect", maybe: "may be in effect", undone: "undone" };
const MOST_LISTED = 10;

function shortList(texts, rest) {
  const more =
    texts.length > MOST_LISTED &&
    h(
      "details",
      h("summary", `${(texts.length - MOST_LISTED).toLocaleString("en")} more`),
      h(
        "ul.scroll",
        { tabindex: 0, "aria-label": rest },
        texts.slice(MOST_LISTED).map((text) => h("li", clipped(text, 500))),
      ),
    );
  return [
    h(
      "ul",
      texts.slice(0, MOST_LISTED).map((text) => h("li", clipped(text, 500))),
    ),
    more,
  ];
}

// After a failure or a rollback, what remains is a warning. `effects` then tells it, by step.
const leavesEffects = (run) => Boolean(run.detail || run.rolled_back) && !run.retried_as && !run.is_undoing;

export function notices(run) {
  const title = run.reason === "cancelled" ? "Cancelled" : run.reason ? `Failed: ${words(run.reason)}` : "Stopping";
  return [
    run.problem && notice("warn", run.problem),
    run.watch_only &&
      notice(
        "warn",
        h("strong", "Watch-only"),
        h(
          "p",
          `The policy stops nothing here. It would have denied or held ${plural(run.graph.nodes.filter((node) => node.waived).length, "call")}.`,
        ),
      ),
    run.detail &&
      notice(
        run.reason === "cancelled" ? "plain-tone" : "bad",
        h("strong", title),
        run.detail.length > 2000 ? long(run.detail, "error") : h("p", run.detail),
      ),
    diagnostics(run.diagnostics.filter((it) => it.severity === "error")),
    run.open_risks.length > 0 &&
      run.state === "succeeded" &&
      !run.rolled_back &&
      notice("warn", h("strong", "Left open"), shortList(run.open_risks, "The rest")),
    run.failed_items.length > 0 &&
      notice(
        "warn",
        h("strong", `It went on after ${plural(run.failed_items.length, "failure")}`),
        shortList(run.failed_items, "The other failures"),
      ),
    run.retries && h("p.muted", "It took over run ", runLink(run.retries, run.retries), "."),
    run.retried_as && notice("warn", "Run ", runLink(run.retried_as, run.retried_as), " has taken over what it did."),
  ];
}

function effectGroup(run, group, signal) {
  const [list, foot] = [h("ul.plain"), h("div")];
  async function load(cursor) {
    try {
      const found = await get(
        `runs/${run.id}/effects?${new URLSearchParams({ step: group.step, tool: group.tool, effect: group.effect, limit: 200, cursor })}`,
        signal,
      );
      list.append(
        ...found.items.map((it) => h("li", h("p.line", stepLink(run.id, it.key), call(group.tool, it.arguments)))),
      );
      fill(
        foot,
        found.next !== null &&
          h(
            "button.small",
            { onclick: () => (fill(foot), load(found.next)) },
            `Show more: ${(found.total - found.next).toLocaleString("en")} left`,
          ),
      );
    } catch (error) {
      if (!signal.aborted) fill(foot, problem(error));
    }
  }
  const summary = h(
    "summary",
    h("strong", group.step),
    " ",
    h("code", group.tool),
    `: ${plural(group.calls, "call")} ${EFFECTS[group.effect]}`,
  );
  const element = h("details.effect", summary, h("div.scroll", list, foot));
  element.addEventListener("toggle", () => load(0), { once: true });
  return element;
}

export const effectGroups = (run, groups, signal) => groups.map((group) => effectGroup(run, group, signal));

export function remainingEffects(run, signal) {
  const left = run.effects.filter((it) => it.effect !== "undone");
  if (!left.length || !leavesEffects(run)) return null;
  const total = (effect) => left.reduce((sum, it) => sum + (it.effect === effect ? it.calls : 0), 0);
  const said = [
    total("yes") > 0 &&
      `${plural(total("yes"), "call")} took effect and ${total("yes") === 1 ? "has" : "have"} not been undone`,
    total("maybe") > 0 && `${plural(total("maybe"), "call")} may have taken effect`,
  ];
  return notice("warn", h("strong", said.filter(Boolean).join("; ")), h("div.scroll", effectGroups(run, left, signal)));
}

// They may be large, so they are fetched only when the overview's abridged ones have changed.
export function inputsAndOutput(id, signal) {
  const element = h("div");
  let known;
  async function update(run) {
    const mark = JSON.stringify([run.inputs, run.output, run.plan_version > 0, run.rolled_back]);
    if (mark === known) return;
    const { inputs, output } = await get(`runs/${id}/values`, signal);
    const title = run.rolled_back ? "Output, from before the rollback" : run.conversation ? "Latest reply" : "Output";
    const parts = [
      Object.keys(inputs).length > 0 && section("Inputs", pairs(Object.entries(inputs))),
      output !== null && section(title, long(output, "output")),
    ];
    redraw(element, (known = mark), () => parts.some(Boolean) && h("div.card.columns", parts));
  }
  return { element, update };
}
