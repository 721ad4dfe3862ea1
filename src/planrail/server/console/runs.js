// The list of runs, for triage.

import { addressWith, query } from "./address.js";
import { may } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { filterBox, pagedList, withArguments } from "./paging.js";
import { badge, duration, empty, plural, when, words } from "./parts.js";

const LABELS = [
  "waiting_human",
  "failed",
  "executing",
  "planning",
  "pending",
  "rolling_back",
  "partly_rolled_back",
  "rolled_back",
  "cancelled",
  "succeeded",
  "idle",
];
const ALWAYS_OFFERED = ["waiting_human", "failed", "succeeded"];
const OF_A_ROLLBACK = ["rolling_back", "partly_rolled_back", "rolled_back"];

const capital = (text) => text[0].toUpperCase() + text.slice(1);

function filters(counts) {
  const chosen = query().get("label") || null;
  const link = (label, text, number) =>
    h(
      "li",
      h(
        "a.chip",
        {
          href: addressWith({ label, page: null }),
          "data-key": `label-${label}`,
          "aria-current": label === chosen && "true",
        },
        text,
        " ",
        h("span.number", number.toLocaleString("en")),
      ),
    );
  const offered = LABELS.filter((label) => counts[label] || label === chosen || ALWAYS_OFFERED.includes(label));
  return [
    link(
      null,
      "All",
      Object.values(counts).reduce((sum, it) => sum + it, 0),
    ),
    offered.map((label) => link(label, capital(words(label)), counts[label] ?? 0)),
  ];
}

// What the label leaves unsaid.
function notes(run) {
  const isOfARollback = OF_A_ROLLBACK.includes(run.label);
  return [
    run.id,
    run.requester,
    isOfARollback && !run.conversation && (run.reason === "cancelled" ? "had been cancelled" : `had ${run.state}`),
    run.rolled_back && !isOfARollback && (run.conversation ? "had a rollback" : "its rollback undid nothing"),
    run.open_requests > 0 && `${plural(run.open_requests, "request")} open`,
    run.reason === "watch_only" && "watch only",
    run.retries && `retry of ${run.retries}`,
    run.retried_as && `retried as ${run.retried_as}`,
  ].filter(Boolean);
}

// A conversation has no end to count to.
function took(run) {
  if (run.conversation) return null;
  if (run.ended !== null) return `took ${duration(Math.max(0, run.ended - run.created))}`;
  const seconds = Date.now() / 1000 - run.created;
  return ["succeeded", "failed"].includes(run.state)
    ? null
    : `${seconds < 60 ? "under 1 min" : duration(seconds)} so far`;
}

function row(run) {
  const why = run.problem ?? (run.detail || (run.state === "failed" && capital(words(run.reason ?? "failed"))));
  const href = run.conversation ? `#/conversations/${encodeURIComponent(run.conversation)}` : `#/runs/${run.id}`;
  const title = run.goal || `Run ${run.id}`;
  return h(
    "li",
    h(
      "a.row.run-row",
      { href, "data-key": run.id },
      h("span.status", badge(run.label)),
      h(
        "span.what",
        h(
          "span.title",
          { title: title.slice(0, 500) },
          title.length > 300 ? `${title.slice(0, 300).toWellFormed()}…` : title,
        ),
        why && h("span.why.small", { class: run.label === "cancelled" && !run.problem ? "muted" : "wrong" }, why),
        h("span.notes.muted.small", notes(run).join(" · ")),
      ),
      h("span.times.muted.small", when(run.created), took(run) && h("span", took(run))),
    ),
  );
}

function none() {
  if (!["label", "search", "requester"].some((name) => query().get(name)))
    return empty("No runs yet", may("runs:start") && "Start one under New run.");
  return empty("No run matches.", h("a", { href: "#/runs" }, "Clear the filters"));
}

export function runsPage(page, signal) {
  const search = filterBox("search", signal, {
    placeholder: "Search goals, inputs, steps and errors",
    "aria-label": "Search",
  });
  const requester =
    may("runs:read") &&
    filterBox("requester", signal, { placeholder: "Requester", "aria-label": "Requester", class: "short" });
  const [chips, list, said] = [
    h("ul.chips", { "aria-label": "Filter by label" }),
    h("div.stack"),
    h("p.unseen", { role: "status" }),
  ];
  const route = () =>
    withArguments("runs", {
      counts: "true",
      label: query().get("label"),
      search: query().get("search"),
      requester: query().get("requester"),
    });
  function onReply({ counts }) {
    const label = query().get("label");
    const matching = label ? (counts[label] ?? 0) : Object.values(counts).reduce((sum, it) => sum + it, 0);
    redraw(chips, [counts, location.hash], () => filters(counts));
    redraw(said, route(), () => plural(matching, "run"));
  }
  document.title = "Runs · Planrail";
  fill(
    page,
    h("div.heading", h("h1", "Runs"), h("div.finders", { role: "search" }, search, requester)),
    chips,
    said,
    list,
  );
  pagedList(list, signal, route, ({ items }) => (items.length ? h("ul.card.rows", items.map(row)) : none()), {
    onReply,
  });
}
