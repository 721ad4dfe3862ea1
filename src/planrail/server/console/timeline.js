// When each call ran. Calls side by side in time ran in parallel.

import { h } from "./dom.js";
import { duration, empty, plural, stepLink } from "./parts.js";

// Time in which nothing ran is drawn short, or an hour's wait for a person would leave the calls too thin to see.
function clock(spans, start, end) {
  const gaps = [];
  let reached = start;
  for (const span of [...spans.filter((it) => it.kind !== "wait"), { start: end, end }]) {
    if (span.start > reached) gaps.push([reached, span.start]);
    reached = Math.max(reached, span.end);
  }
  const busy = end - start - gaps.reduce((sum, [from, to]) => sum + to - from, 0);
  const longest = Math.max(busy * 0.15, 0.001);
  const cut = gaps.filter(([from, to]) => to - from > Math.max(longest, 0.05));
  const drawn = (at) =>
    cut.reduce(
      (sum, [from, to]) => sum - Math.min(Math.max((at - from) / (to - from), 0), 1) * (to - from - longest),
      at - start,
    );
  return { cut, percent: (at) => (100 * drawn(at)) / (drawn(end) || 1) };
}

function mostAtOnce(calls) {
  const changes = calls
    .flatMap((span) => [
      [span.start, 1],
      [span.end, -1],
    ])
    .sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let running = 0;
  return changes.reduce((most, [, change]) => Math.max(most, (running += change)), calls.length ? 1 : 0);
}

export function timeline(run) {
  if (!run.timeline.length) return empty("Nothing has run yet.");
  const spans = run.timeline.map((span) => ({
    ...span,
    isOpen: span.end === null,
    end: span.end ?? Math.max(run.now, span.start),
  }));
  const [start, end] = [spans[0].start, Math.max(...spans.map((span) => span.end))];
  const { cut, percent } = clock(spans, start, end);
  const stretch = (from, to) => ({ left: `${percent(from)}%`, width: `${percent(to) - percent(from)}%` });
  const critical = new Set(run.graph.critical_path);
  const [calls, undos] = [
    spans.filter((span) => span.kind === "call" && !span.undo),
    spans.filter((span) => span.undo),
  ];

  const bar = (span) => {
    const tone =
      span.kind !== "call"
        ? span.kind
        : span.isOpen
          ? "running"
          : span.outcome !== "returned"
            ? "broken"
            : span.undo
              ? "undo"
              : "done";
    return h("span.bar", {
      class: tone,
      style: stretch(span.start, span.end),
      title: `${span.name}: ${duration(span.end - span.start)}`,
    });
  };
  const rows = [...Map.groupBy(spans, (span) => `${span.undo ? "undo" : ""} ${span.task ?? ""}`).values()].map(
    (own) => {
      const [{ step, task, undo }] = own;
      const worked = own.filter((span) => span.kind !== "wait").reduce((sum, span) => sum + span.end - span.start, 0);
      const name =
        task === null
          ? h("span.name.muted", "the run")
          : h("span.name", { title: task }, undo && "↺ undo ", stepLink(run.id, task));
      return h(
        "li",
        { class: critical.has(step) && !undo && "critical" },
        name,
        h("span.track", own.map(bar)),
        h("span.muted.small", worked ? duration(worked) : ""),
      );
    },
  );
  const breaks = cut
    .slice(0, 50)
    .map(([from, to]) => h("span.break", { style: stretch(from, to) }, h("span", duration(to - from))));
  const key = (tone, text) => h("span.key", { class: tone }, text);
  return h(
    "div.timeline",
    h(
      "p",
      `${plural(calls.length, "call")}${undos.length ? ` and ${plural(undos.length, "undo")}` : ""} over ${duration(end - start)}, at most ${mostAtOnce(calls)} at once.`,
      run.spans > spans.length &&
        ` Those are only the first ${spans.length.toLocaleString("en")} of ${plural(run.spans, "bar")}.`,
    ),
    h(
      "div.scroll",
      { tabindex: 0, role: "group", "aria-label": "Timeline" },
      h("div.chart", h("div.breaks", breaks), h("ul", rows)),
    ),
    h(
      "p.legend.muted.small",
      key("bar-critical", "critical path"),
      key("bar-done", "other calls"),
      key("bar-broken", "failed"),
      undos.length > 0 && key("bar-undo", "undo"),
      key("bar-planning", "planning"),
      key("bar-wait", "waiting for a person"),
      cut.length > 0 && key("bar-break", "idle time, drawn short"),
    ),
  );
}
