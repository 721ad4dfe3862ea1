// The top of a run's page: how it stands, and what can be done with it.

import { get, may, post, session } from "./api.js";
import { h, toast } from "./dom.js";
import { badge, conversationLink, dialog, duration, field, notice, plural, section, when, words } from "./parts.js";
import { call } from "./values.js";

const FATES = {
  undone: "Will be undone, latest first",
  asks: "Will be undone once a person agrees",
  denied: "You may not undo",
  not_reached: "Will stay, since the rollback stops before it",
  stays: "Cannot be undone",
};

async function rollbackDialog(run, order) {
  const fates = Map.groupBy((await get(`runs/${run.id}/rollback`)).items, (it) => it.fate);
  const line = (it) =>
    h(
      "li",
      h("strong", it.step),
      " ",
      it.arguments ? call(it.tool, it.arguments) : h("code", it.tool),
      it.calls > 1 && `, ${plural(it.calls, "call")}`,
      ["asks", "denied"].includes(it.fate) && h("span.muted", `: ${it.why}`),
    );
  const parts = Object.entries(FATES).map(
    ([fate, title]) => fates.has(fate) && section(title, h("ul.bullets", fates.get(fate).map(line))),
  );
  const isPartial = ["denied", "stays"].some((fate) => fates.has(fate));
  const body = [
    h("div.stack.scroll", { tabindex: 0, role: "group", "aria-label": "Its effects" }, parts),
    isPartial && notice("warn", "Some effects will remain."),
  ];
  await dialog("Roll this run back?", body, "Roll back", () => order("rollback"), "danger");
}

function controls(run) {
  const isOwn = run.requester === session.me.name;
  const maySteer = may("runs:control") || (isOwn && may("runs:start"));
  const isGoing = !["succeeded", "failed"].includes(run.state);
  const order = (verb, body) =>
    post(`runs/${run.id}/${verb}`, body).then(() => dispatchEvent(new Event("planrail-changed")));
  const button = (text, act) =>
    h("button", { "data-key": text, onclick: () => act().catch((error) => toast(error.message)) }, text);
  const retry = async () => (location.hash = `#/runs/${(await post(`runs/${run.id}/retry`)).id}`);
  const amend = () => {
    const text = h("textarea", { rows: 2, required: true });
    return dialog("Add a constraint", field("What the planner must now keep to", text), "Add it", () =>
      order("amend", { constraint: text.value }),
    );
  };
  const cancel = () =>
    dialog(
      "Cancel this run?",
      h("p", "Nothing new starts. What it has done stays done."),
      "Cancel the run",
      () => order("cancel"),
      "danger",
    );
  return [
    maySteer && run.state === "pending" && !run.conversation && button("Resume", () => order("resume")),
    isOwn &&
      maySteer &&
      isGoing &&
      run.planner &&
      !run.conversation &&
      session.me.has_model &&
      button("Add a constraint…", amend),
    maySteer && isGoing && !run.cancelled && button("Cancel run…", cancel),
    maySteer &&
      run.can_retry &&
      button("Retry…", () =>
        dialog(
          "Retry this run?",
          h("p", "A new run keeps what has succeeded, and does the rest. It asks afresh for approvals."),
          "Retry",
          retry,
        ),
      ),
    may("runs:control") && run.can_roll_back && button("Roll back…", () => rollbackDialog(run, order)),
  ];
}

export function progress(run) {
  const nodes = run.graph.nodes.filter((node) => !node.id.includes("/"));
  const counts = [...Map.groupBy(nodes, (node) => node.state)].map(
    ([state, same]) => `${same.length.toLocaleString("en")} ${words(state)}`,
  );
  return nodes.length > 0 && `${plural(nodes.length, run.conversation ? "call" : "step")}: ${counts.join(", ")}`;
}

export function runHeader(run) {
  const facts = [
    run.id,
    run.bundle && `bundle ${run.bundle}`,
    [`started by ${run.requester} `, when(run.created)],
    run.ended && `${run.label.includes("roll") ? `${run.state} after` : "took"} ${duration(run.ended - run.created)}`,
    progress(run),
    run.conversation !== null && conversationLink(run.conversation, "Read the conversation"),
  ].filter(Boolean);
  return [
    h(
      "div.stack.tight",
      h("h1.line", { tabindex: -1 }, h("span", run.goal || `Run ${run.id}`), badge(run.label)),
      h(
        "p.muted",
        facts.map((it, at) => [at > 0 && " · ", it]),
      ),
    ),
    h("div.actions", controls(run)),
  ];
}
