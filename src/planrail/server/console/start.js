// Starting a run, and looking at its plan first.

import { get, may, parse, parseExactly, post, send, session } from "./api.js";
import { fill, h } from "./dom.js";
import { codeEditor } from "./editor.js";
import { attempt, field, notice, riskBadge, section } from "./parts.js";
import { planInputs } from "./plan_inputs.js";
import { showPreview } from "./preview.js";
import { clipped } from "./values.js";

const PAUSE = 500; // milliseconds without typing, before the plan is checked

const lines = (box) =>
  box.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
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
    const facts = [
      tool.preconditions && `needs ${tool.preconditions.join(", ")}`,
      tool.effects && `gives ${tool.effects.join(", ")}`,
    ].filter(Boolean);
    return h(
      "li",
      h(
        "p.line",
        h("code.call", h("b", tool.name), `(${Object.keys(tool.parameters.properties ?? {}).join(", ")})`),
        tool.risk !== "low" && riskBadge(tool.risk),
      ),
      tool.description && h("p.small", clipped(tool.description.trim().split("\n")[0], 200)),
      facts.length > 0 && h("p.muted.small", facts.join("; ")),
    );
  };
  return h(
    "aside.card",
    section(`Tools that you may use (${tools.length})`, h("ul.plain.scroll", { tabindex: 0 }, tools.map(entry))),
  );
}

// A draft belongs to one person in one tab, and goes when the tab closes.
const draftKey = () => `planrail.draft.${JSON.stringify([session.me.tenant, session.me.name])}`;
function readDraft(key) {
  try {
    return parseExactly(sessionStorage.getItem(key)) ?? {};
  } catch {
    return {};
  }
}

export async function startPage(page, signal) {
  const { items: tools } = await get("tools", signal);
  const effect = tools.findLast((tool) => tool.effects)?.effects[0].replace(/[{}]/g, "");
  const boxes = {
    goal: h("textarea", { rows: 2 }),
    achieve: area(2, effect),
    inputs: area(2, "name=value"),
    facts: area(2),
  };
  const editor = codeEditor(
    "Plan",
    "A Python function, YAML or JSON. Leave it empty to have a plan made.",
    "steps:\n  - {id: first, tool: …, arguments: {}}",
  );
  const [storedAs, draft] = [draftKey(), readDraft(draftKey())];
  const declared = planInputs(draft.declared ?? {});
  const [refusal, preview, unsaved, startNote] = [h("div"), h("div"), h("div"), h("p.muted.small")];
  const hasPlan = () => Boolean(editor.box.value.trim());
  let key; // the same for a second try of the same form, so that a lost reply starts no second run
  let [timer, checking] = [null, Promise.resolve()];

  function asked(isQuiet) {
    const goal = session.me.has_model ? boxes.goal.value.trim() || null : null;
    const facts = may("facts:assert") ? lines(boxes.facts) : [];
    return {
      goal,
      achieve: lines(boxes.achieve),
      inputs: declared.read(inputsOf(boxes.inputs), isQuiet),
      facts,
      plan_text: hasPlan() ? editor.box.value : null,
    };
  }

  function save() {
    const texts = Object.fromEntries(Object.entries(boxes).map(([name, box]) => [name, box.value]));
    try {
      sessionStorage.setItem(
        storedAs,
        JSON.stringify({ ...texts, plan: editor.box.value, declared: declared.remember() }),
      );
      fill(unsaved);
    } catch {
      fill(
        unsaved,
        notice(
          "warn",
          "The browser has no room for this draft, so your latest changes will be lost if you leave the page.",
        ),
      );
    }
  }

  const renewKey = () => (key = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const noteStart = (replans) =>
    fill(startNote, replans ? "With Start, a planner may choose calls that no preview showed." : null);

  function edited() {
    renewKey();
    fill(preview);
    fill(refusal);
    clearTimeout(timer);
    if (!hasPlan()) return (editor.show([], null), declared.declare([]), noteStart(true));
    editor.say("Checking…");
    timer = setTimeout(() => check().catch(() => {}), PAUSE);
  }

  // One at a time, since a check can be slow. Gives nothing if the form has changed meanwhile.
  function check() {
    const formKey = key;
    const isOver = () => formKey !== key || signal.aborted;
    async function ask() {
      if (isOver()) return null;
      const body = asked(true);
      const found = parse(await (await send("POST", "checks", { body, signal })).text());
      if (isOver()) return null;
      if (found.inputs) declared.declare(found.inputs);
      if (JSON.stringify(asked(true)) !== JSON.stringify(body)) return ask(); // a new field has brought a value back
      const faults = found.faults.filter((it) => it.code !== "missing_input"); // its field says so
      editor.show(
        faults,
        faults.length < found.faults.length ? "No faults so far. Fill in what the plan takes." : "No faults.",
      );
      noteStart(found.replans);
      return found;
    }
    clearTimeout(timer);
    const next = checking.then(ask);
    checking = next.catch(
      (error) => isOver() || (editor.show([], null), editor.say(`Not checked. ${error.message}`, "doubtful")),
    );
    return next;
  }

  // The form as a request, once its plan has passed the check.
  async function checked() {
    if (!hasPlan()) return asked();
    const found = await check();
    if (!found) throw new Error("The form changed while it was being checked. Try again.");
    const isFaulty = found.faults.some((it) => it.severity === "error" && it.code !== "missing_input");
    const body = found.inputs && asked();
    if (found.ok) return body;
    if (isFaulty) editor.focusFaults();
    throw new Error(isFaulty ? "The plan has faults, so nothing was started." : found.faults[0].message);
  }

  async function start(body, kind) {
    const run = await post("runs", body, { "idempotency-key": `${key}-${kind}` });
    if (!signal.aborted) location.hash = `#/runs/${run.id}`;
  }

  async function look() {
    const formKey = renewKey();
    fill(preview);
    const body = await checked();
    fill(preview, h("p.muted", { role: "status" }, "Planning…"));
    const found = await post("previews", body).finally(() => fill(preview));
    if (formKey !== key) return;
    // The person's own text is sent again as it is, so that the browser cannot change it.
    const exact = { ...body, achieve: found.achieve, replan: false, ...(!body.plan_text && { plan: found.plan }) };
    showPreview(preview, found, !body.plan_text, () => start(exact, "previewed"));
  }

  // With no model, the form has no place for the goal that the service's hint asks for.
  const reworded = (error) =>
    Promise.reject(
      !session.me.has_model && error.hint?.includes("goal in words")
        ? Object.assign(error, { hint: "Write a plan, or give facts to achieve." })
        : error,
    );
  const submit = (act) => attempt(form, refusal, () => act().catch(reworded));
  const form = h(
    "form.card.stack",
    { oninput: () => (edited(), save()), onsubmit: (event) => (event.preventDefault(), submit(look)) },
    session.me.has_model && field("Goal", boxes.goal, "In words. A model plans it."),
    editor.element,
    declared.element,
    h(
      "div.pair",
      field("Facts to achieve", boxes.achieve, "One on each line, as the tools' effects spell them."),
      field("Inputs", boxes.inputs, "One name=value on each line, for any that has no field above."),
    ),
    may("facts:assert") &&
      h(
        "details",
        { open: Boolean(draft.facts) },
        h("summary", "Give starting facts"),
        field("Starting facts", boxes.facts, "One on each line. They are taken on your word."),
      ),
    unsaved,
    refusal,
    h(
      "div.actions",
      h("button.primary", "Preview the plan"),
      h("button", { type: "button", onclick: () => submit(async () => start(await checked(), "asked")) }, "Start"),
      startNote,
    ),
  );
  for (const [name, box] of Object.entries(boxes)) box.value = draft[name] ?? "";
  editor.setText(draft.plan ?? "");
  edited();
  document.title = "New run · Planrail";
  fill(page, h("div.heading", h("h1", "New run")), h("div.split", h("div.stack", form, preview), toolList(tools)));
}
