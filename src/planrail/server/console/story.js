// A run's or a step's events in words, the latest first to be shown, with a way back through the rest.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { plural, stepLink } from "./parts.js";

// `onTurn(before)` asks for the page that ends before that event, or for the latest.
export async function drawStory(element, signal, { run, step, most, before, onTurn }) {
  const asked = new URLSearchParams({
    last: most,
    whole: false,
    ...(step && { step: step.replace(/\/$/, "") }),
    ...(before && { before }),
  });
  const { items, previous, next, total } = await get(`runs/${run}/log?${asked}`, signal);
  const line = (event) => {
    const at = new Date(event.at * 1000);
    const name = event.step && event.step !== step && [stepLink(run, event.step), " "];
    return h(
      "li",
      h("time.muted", { title: at.toLocaleString() }, at.toLocaleTimeString("en-GB")),
      h("span", { class: `tone-${event.tone}` }, name, event.lines.join("\n")),
    );
  };
  const button = (text, to) => h("button.small", { "data-key": text, onclick: () => onTurn(to) }, text);
  redraw(element, [step, items.at(-1)?.id, total], () => [
    total > items.length &&
      h(
        "div.actions",
        h("span.muted.small", `${next === null ? "The last " : ""}${items.length} of ${plural(total, "event")}`),
        previous !== null && button("Earlier", previous),
        before && button("Latest", null),
      ),
    items.length ? h("ol.story", items.filter((event) => event.lines.length).map(line)) : h("p.muted", "Nothing yet."),
  ]);
}
