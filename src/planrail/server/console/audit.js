// Who answered what, and what came of it.

import { onQuery, query } from "./address.js";
import { send } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { filterBox, pagedList, setFilters, withArguments } from "./paging.js";
import { attempt, badge, empty, field, kindName, plural, runLink } from "./parts.js";
import { download } from "./values.js";

const VERDICTS = {
  approve: "Approved",
  reject: "Rejected",
  answer: "Answered",
  happened: "Said it happened",
  not_happened: "Said it did not happen",
  lift: "Lifted a rejection",
  cancel: "Cancelled",
  rollback: "Ordered a rollback",
};
const PERIODS = { 1: "Today", 7: "Last 7 days", 30: "Last 30 days", all: "All time", dates: "Dates…" };

const localZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
const isUtc = () => query().get("zone") === "UTC";
const zone = () => (isUtc() ? "UTC" : localZone());
const shownTime = (date) => date.toLocaleString("sv-SE", { timeZone: zone() }); // year first, on a 24-hour clock
const dayBefore = (days) =>
  new Date(Date.parse(shownTime(new Date()).slice(0, 10)) - days * 86400000).toISOString().slice(0, 10);

function period() {
  const [from, to, chosen] = ["from", "to", "period"].map((name) => query().get(name) ?? "");
  if (from || to || chosen === "dates") return { name: "dates", from, to };
  const name = Object.hasOwn(PERIODS, chosen) ? chosen : "30";
  return { name, from: name === "all" ? "" : dayBefore(name - 1), to: "" };
}

// The start of a day, or of the one after. Text that is no date is passed on, so that the service says what is wrong.
function midnight(day, later = 0) {
  const date = new Date(`${day}T00:00${isUtc() ? "Z" : ""}`);
  if (Number.isNaN(date.getTime())) return day;
  isUtc() ? date.setUTCDate(date.getUTCDate() + later) : (date.setDate(date.getDate() + later), date.setHours(0));
  return date.toISOString();
}

function route(more) {
  const { from, to } = period();
  const named = Object.fromEntries(["person", "tool", "verdict"].map((name) => [name, query().get(name)]));
  return withArguments("audit", { since: midnight(from), until: midnight(to, 1), ...named, ...more });
}

function subject(row) {
  const more = (name, noun) => row.left_out[name] && `and ${row.left_out[name].toLocaleString("en")} more ${noun}`;
  const given = [
    ...Object.entries(row.arguments ?? {}).map(([name, text]) => `${name}=${text}`),
    more("arguments", "not shown"),
  ].filter(Boolean);
  if (!row.request) return row.goal && !row.conversation && h("p", row.goal);
  const edits = Object.entries(row.edits ?? {}).map(([name, text]) =>
    h("p.small.doubtful", `Edited ${name} to ${text}`, Object.hasOwn(row.was ?? {}, name) && `, was ${row.was[name]}`),
  );
  return [
    row.summary && h("p", row.summary),
    row.kind !== "approval" && h("p", row.message),
    row.tool
      ? h("p", h("code.call", h("b", row.tool), `(${given.join(", ")})`))
      : given.length > 0 && h("p", h("code", given.join(", "))),
    !row.tool &&
      row.tools.length > 0 &&
      h("p.small", `${plural(row.left_out.calls ?? 0, "call")} of `, h("code", row.tools.join(", "))),
    edits,
    row.left_out.edits && h("p.small.doubtful", more("edits", "edited")),
    row.answer !== null && h("p", "Answer: ", h("code", row.answer)),
    row.comment && h("blockquote", row.comment),
  ];
}

function links(row) {
  const all = [
    row.request &&
      h(
        "a",
        { href: `#/requests/${encodeURIComponent(row.request)}`, "data-key": `${row.request} ${row.at}` },
        `${row.kind ? kindName(row.kind) : "Request"} ${row.request}`,
      ),
    row.conversation
      ? h("a", { href: `#/conversations/${encodeURIComponent(row.conversation)}` }, `Conversation ${row.conversation}`)
      : runLink(row.run, `Run ${row.run}`),
    row.requester && `requested by ${row.requester}`,
  ].filter(Boolean);
  if (!row.conversation) all[row.request ? 1 : 0].dataset.key = `${row.run} ${row.request} ${row.at}`;
  return h(
    "p.small.muted",
    all.map((it, at) => [at > 0 && " · ", it]),
  );
}

function entry(row) {
  const [date, { outcome }] = [new Date(row.at * 1000), row];
  return h(
    "li.audit-row",
    h(
      "div.stack.tight",
      h("strong", row.by),
      h("span", VERDICTS[row.verdict]),
      h("time.muted.small", { datetime: date.toISOString() }, shownTime(date)),
    ),
    h("div.stack.tight", subject(row), links(row)),
    h(
      "div.stack.tight.outcome",
      outcome && [
        h("p", badge(outcome.state)),
        h("p.small", outcome.text),
        outcome.error && h("p.small.wrong", outcome.error),
      ],
    ),
  );
}

export function auditPage(page, signal) {
  const select = (options, onchange) =>
    h(
      "select",
      { onchange: ({ target }) => onchange(target.value) },
      options.map(([value, text]) => h("option", { value }, text)),
    );
  const periods = select(Object.entries(PERIODS), (name) =>
    setFilters(
      name === "dates"
        ? { period: name, from: period().from, to: dayBefore(0) }
        : { period: name, from: null, to: null },
    ),
  );
  const verdicts = select([["", "Any"], ...Object.entries(VERDICTS)], (verdict) => setFilters({ verdict }));
  const zones = select([...(localZone() === "UTC" ? [] : [["", localZone()]]), ["UTC", "UTC"]], (chosen) =>
    setFilters({ zone: chosen }),
  );
  // A year passes through 0002 and 0020 while it is typed.
  const day = (name) =>
    h("input", {
      type: "date",
      min: "1970-01-02",
      max: "9999-12-30",
      onchange: ({ target }) => target.validity.valid && setFilters({ period: "dates", [name]: target.value }),
    });
  const [from, to] = [day("from"), day("to")];
  const dates = [field("From", from), field("To", to)];
  function showAddress() {
    const now = period();
    [periods.value, verdicts.value] = [now.name, query().get("verdict") ?? ""];
    zones.selectedIndex = isUtc() ? zones.length - 1 : 0;
    for (const [box, value] of [
      [from, now.from],
      [to, now.to],
    ])
      if (box.value !== value) box.value = value;
    for (const it of dates) it.hidden = now.name !== "dates";
  }

  const [list, total, refusal] = [h("div.stack"), h("p.muted", { role: "status" }), h("div")];
  async function save() {
    const { from: first, to: last } = period();
    const file = await (await send("GET", route({ format: "csv" }), { signal })).blob().catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The download broke off, so nothing was saved.");
    });
    download(`audit-${first || "start"}-to-${last || dayBefore(0)}.csv`, file, "text/csv");
  }
  const heading = h(
    "div.heading",
    h("h1", "Audit"),
    h("button", { onclick: () => attempt(heading, refusal, save) }, "Download CSV"),
  );
  const exact = (label, name) => field(label, filterBox(name, signal, { placeholder: "Exact name" }));
  document.title = "Audit · Planrail";
  fill(
    page,
    heading,
    refusal,
    h(
      "div.pickers",
      { role: "search" },
      field("Period", periods),
      dates,
      field("Time zone", zones),
      exact("Person", "person"),
      exact("Tool", "tool"),
      field("Verdict", verdicts),
    ),
    total,
    list,
  );
  showAddress();
  onQuery(signal, () => (showAddress(), redraw(total, null, () => "Loading…")));
  function onReply(found) {
    const { from: first, to: last } = period();
    const span = [first && ` from ${first}`, last && ` to the end of ${last}`].join("");
    const text = `${found.total.toLocaleString("en")} ${found.total === 1 ? "entry" : "entries"}${span}. Times here are in ${zone()}. The download has every entry whole, with times in UTC. Runs that have been pruned are in neither.`;
    redraw(total, text, () => text);
  }
  const draw = ({ items }) =>
    items.length
      ? h("ul.card.rows", items.map(entry))
      : empty(
          "Nothing matches.",
          "Answers, cancellations and rollbacks are listed here. Try a longer period, or fewer filters.",
        );
  pagedList(list, signal, () => route({ brief: "true" }), draw, {
    every: 5000,
    onReply,
    onRefused: () => redraw(total, "", () => null),
  });
}
