// A textarea with line numbers, and faults beside their lines. Tab leaves it, as it leaves any field.

import { fill, h } from "./dom.js";
import { plural } from "./parts.js";
import { clipped } from "./values.js";

const MOST_FAULTS = 100;

export function codeEditor(label, help, placeholder) {
  const box = h("textarea", {
    id: "editor",
    placeholder,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    autocorrect: "off",
    "aria-describedby": "editor-status editor-help",
  });
  const [numbers, marks, bands] = [h("div.numbers"), h("div.marks"), h("div.bands")];
  const [status, list] = [h("p.small", { id: "editor-status", role: "status" }), h("div.faults", { tabindex: -1 })];
  let lineCount = 0;

  function follow() {
    for (const layer of [numbers, marks, bands]) layer.style.translate = `0 ${-box.scrollTop}px`;
    bands.style.setProperty("--scrolled", `${-box.scrollLeft}px`);
  }

  // The marks are for the text as it was checked, so they go as soon as it changes.
  function renumber() {
    const count = box.value.split("\n").length;
    if (count !== lineCount) fill(numbers, Array.from({ length: (lineCount = count) }, (_, at) => at + 1).join("\n"));
    fill(marks);
    fill(bands);
    follow();
  }

  function goTo(line) {
    const lines = box.value.split("\n");
    const at =
      lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0) +
      (lines[line - 1]?.match(/^\s*/)[0].length ?? 0);
    box.setSelectionRange(at, at);
    box.focus();
    box.scrollTo(0, (line - 0.5) * parseFloat(getComputedStyle(box).lineHeight) - box.clientHeight / 2);
  }

  function keepIndent(event) {
    if (event.key !== "Enter" || event.isComposing || event.ctrlKey || event.metaKey) return;
    const before = box.value.slice(0, box.selectionStart);
    const [indent] = before.slice(before.lastIndexOf("\n") + 1).match(/^[ \t]*/);
    // Unlike setting the value, this can be undone.
    if (indent && document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
  }

  const tone = (fault) => (fault.severity === "error" ? "bad" : "warn");
  const entry = (it) =>
    h(
      "li.notice",
      { class: tone(it) },
      h(
        "p",
        it.line && [h("button.link", { type: "button", onclick: () => goTo(it.line) }, `Line ${it.line}`), " "],
        it.severity !== "error" && "Warning: ",
        h("strong", clipped(it.message, 1000)),
      ),
      it.hint && h("p.small", clipped(it.hint, 1000)),
    );

  // Errors come first, so a line with several faults shows its worst.
  function show(faults, whenFine) {
    const [lines, first] = [box.value.split("\n"), new Map()];
    for (const fault of faults) if (fault.line && !first.has(fault.line)) first.set(fault.line, fault);
    const placed = (line, fault) => ({
      class: tone(fault),
      "data-line": line,
      style: { top: `calc(${line - 1} * var(--row))` },
    });
    fill(
      marks,
      [...first].map(([line, fault]) => h("div", placed(line, fault), line)),
    );
    fill(
      bands,
      [...first].map(([line, fault]) =>
        h(
          "div",
          placed(line, fault),
          h("span.code-of-line", lines[line - 1]?.slice(0, 1000)),
          h("span.said", clipped(fault.message, 200)),
        ),
      ),
    );
    const errors = faults.filter((it) => it.severity === "error").length;
    const counted = [
      errors && plural(errors, "fault"),
      faults.length > errors && plural(faults.length - errors, "warning"),
    ]
      .filter(Boolean)
      .join(" and ");
    say(
      counted ? `${counted}.${faults.length > MOST_FAULTS ? ` The first ${MOST_FAULTS} are listed.` : ""}` : whenFine,
      errors ? "wrong" : counted ? "doubtful" : "good",
    );
    box.setAttribute("aria-invalid", String(errors > 0));
    fill(
      list,
      faults.length > 0 && h("ul", { "aria-label": "Faults", tabindex: 0 }, faults.slice(0, MOST_FAULTS).map(entry)),
    );
  }

  const say = (text, colour = "muted") => (fill(status, text).className = `small ${colour}`);

  box.addEventListener("input", renumber);
  box.addEventListener("scroll", follow);
  box.addEventListener("keydown", keepIndent);
  const frame = h(
    "div.editor",
    h("div.gutter", { "aria-hidden": "true" }, numbers, marks),
    h("div.sheet", h("div.behind", { "aria-hidden": "true" }, bands), box),
  );
  return {
    element: h(
      "div.field",
      h("label", { for: box.id }, label),
      frame,
      h("p.muted.small", { id: "editor-help" }, help),
      status,
      list,
    ),
    box,
    show,
    say,
    setText: (text) => ((box.value = text), renumber()),
    focusFaults: () => list.focus(),
  };
}
