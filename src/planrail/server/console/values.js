// Users' values, which may be of any size. A browser takes minutes to lay out megabytes of text, so long ones come in parts.

import { fill, h, toast } from "./dom.js";
import { plural } from "./parts.js";

const [SHORT, PART] = [800, 10000];

// As JSON, so that "5" and 5, or a trailing space, can be told apart.
export const json = (value) => JSON.stringify(value, null, 2) ?? "null";

// Does not split a character that takes two code units.
const boundary = (text, at) => (/[\udc00-\udfff]/.test(text[at] ?? "") ? at - 1 : at);

// On one line, and marked where it is cut.
export const clipped = (text, most) =>
  text.length > most ? `${text.slice(0, boundary(text, most))}… (${plural(text.length, "character")})` : text;

export function download(name, content, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([content], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// The clipboard is there only over HTTPS and on loopback.
export const copyButton = (text, label = "Copy") =>
  navigator.clipboard &&
  h(
    "button.small",
    {
      type: "button",
      onclick: () =>
        navigator.clipboard.writeText(text).then(
          () => toast("Copied."),
          () => toast("The browser refused to copy."),
        ),
    },
    label,
  );

// A block that can be read whole, copied and saved. Text is shown as it is, unless its JSON is given.
export function long(shown, name = "value", { asJson = null } = {}) {
  const isText = typeof shown === "string";
  const whole = isText ? shown : (asJson ?? json(shown));
  const text = asJson ?? whole;
  const parts = Math.ceil(text.length / PART);
  const [block, place] = [
    h("pre.value", { tabindex: 0, role: "group", "aria-label": name }),
    h("span.small.doubtful", { role: "status" }),
  ];
  let part = 0;
  function turn(by) {
    part = (part + by + parts) % parts || 0;
    fill(block, text.slice(boundary(text, part * PART), boundary(text, (part + 1) * PART))).scrollTo(0, 0);
    if (parts > 1)
      fill(place, `Part ${part + 1} of ${parts.toLocaleString("en")} · ${plural(whole.length, "character")}`);
  }
  fill(block, text.slice(0, boundary(text, PART)));
  if (parts > 1) fill(place, `Part 1 of ${parts.toLocaleString("en")} · ${plural(whole.length, "character")}`);
  const small = (label, onclick) => h("button.small", { type: "button", onclick }, label);
  const isTall = text.length > 400 || text.split("\n", 12).length > 11;
  const expand =
    isTall && small("Expand", () => fill(expand, block.classList.toggle("expanded") ? "Collapse" : "Expand"));
  const save = small("Download", () =>
    download(`${name}.${isText ? "txt" : "json"}`, whole, isText ? "text/plain" : "application/json"),
  );
  block.classList.toggle("tall", isTall);
  return h(
    "div.long",
    block,
    h(
      "div.actions",
      place,
      parts > 1 && [small("Previous", () => turn(-1)), small("Next", () => turn(1))],
      expand,
      copyButton(whole),
      save,
    ),
  );
}

export function value(shown, name) {
  const indented = json(shown);
  const line = indented.length < 10 * SHORT && JSON.stringify(shown ?? null);
  if (!line || line.length >= SHORT) return long(shown, name, { asJson: indented });
  const isFlat = Array.isArray(shown) && shown.every((it) => typeof it === "number"); // a line each would be tall
  return h("code.value", line.length <= 40 || isFlat || indented.length >= SHORT ? line : indented);
}

export const pairs = (entries) =>
  h(
    "dl.arguments",
    entries.map(([name, it]) => [h("dt", h("code", name)), h("dd", value(it, name))]),
  );

export const call = (tool, given) =>
  h(
    "code.call",
    h("b", tool),
    `(${Object.entries(given ?? {})
      .map(([name, it]) => `${name}=${clipped(JSON.stringify(it), 300)}`)
      .join(", ")})`,
  );
