// A form for a value, made from its JSON Schema. What a person does not change is given back as it came.
//
// Each kind of field takes a `spot`: {schema, root, value, label, name, required, depth, form}. `name` is for errors, as in
// "address.city". It gives {element, read}, and `read` gives undefined for a value that is left out.

import { parseExactly } from "./api.js";
import { fill, h, visible } from "./dom.js";
import { plural } from "./parts.js";
import { asNumber, flattened, isObject, labelOf, own, typeOf } from "./schemas.js";
import { clipped, json, long } from "./values.js";

export { choicesOf } from "./schemas.js";

// A browser is slow to lay out more than these, in one box or in a whole form.
const MOST_CHARACTERS = 50000;
const MOST_FIELDS = 200;
const SHORT = 200;
const MOST_PARTS = 60;
const MOST_DEPTH = 5;
const EXAMPLES = {
  date: "2030-01-31",
  "date-time": "2030-01-31T09:30:00Z",
  time: "09:30:00",
  duration: "PT1H30M",
  email: "name@example.com",
  uri: "https://example.com/",
};
const BOUNDS = [
  ["minimum", "at least", (it, bound) => it >= bound],
  ["exclusiveMinimum", "more than", (it, bound) => it > bound],
  ["maximum", "at most", (it, bound) => it <= bound],
  ["exclusiveMaximum", "less than", (it, bound) => it < bound],
];

let made = 0;
const small = (text, onclick, label) => h("button.small", { type: "button", onclick, "aria-label": label }, text);
const mayBeLeftOut = (spot) => !spot.required && (spot.value === undefined || spot.depth === 0);

function helpOf(spot, ...more) {
  const { description, default: fallback } = spot.schema;
  const optional =
    mayBeLeftOut(spot) &&
    (fallback === undefined || fallback === null
      ? "Optional."
      : `If left empty: ${clipped(JSON.stringify(fallback), 100)}.`);
  return [
    typeof description === "string" && clipped(description.trim(), 1000).replace(/[\p{L}\p{N}]$/u, "$&."),
    ...more,
    optional,
  ]
    .filter(Boolean)
    .join(" ");
}

// One control with its label, its help, and a place for what is wrong. `read` is handed the way to refuse.
function labelled(spot, control, read, ...help) {
  const id = (control.id = `field-${++made}`);
  const fault = h("p.wrong.small", { id: `${id}-fault` });
  const clear = () => (control.removeAttribute("aria-invalid"), fill(fault));
  function refuse(what) {
    const message = `${spot.name} ${what}.`;
    if (spot.form.isQuiet) throw new Error(message);
    fill(fault, message);
    control.setAttribute("aria-invalid", "true");
    control.focus();
    throw new Error(message);
  }
  control.setAttribute("aria-describedby", `${id}-fault ${id}-help`);
  control.addEventListener("input", clear);
  const element = h(
    "div.field",
    h("label", { for: id }, spot.label),
    control,
    fault,
    h("p.muted.small", { id: `${id}-help` }, helpOf(spot, ...help) || null),
  );
  return { element, read: () => (spot.form.isQuiet || clear(), read(refuse)) };
}

// A box whose text, once changed, goes through `convert`.
function typed(spot, box, text, convert, ...help) {
  box.value = spot.value === undefined ? "" : text;
  const before = box.value; // not `text`, since a box changes line ends
  function read(refuse) {
    if (box.value === before && spot.value !== undefined) return spot.value;
    return !box.value && mayBeLeftOut(spot) ? undefined : convert(box.value, refuse);
  }
  return labelled(spot, box, read, ...help);
}

function numberField(spot) {
  const { schema } = spot;
  const isWhole = schema.type === "integer";
  // OpenAPI 3.0 writes an exclusive bound as a flag beside the other.
  const bound = {
    ...schema,
    ...(schema.exclusiveMinimum === true && { exclusiveMinimum: schema.minimum, minimum: null }),
    ...(schema.exclusiveMaximum === true && { exclusiveMaximum: schema.maximum, maximum: null }),
  };
  const bounds = BOUNDS.filter(([key]) => typeOf(bound[key]) === "number").map(([key, words, holds]) => [
    `${words} ${JSON.stringify(bound[key])}`,
    (it) => holds(it, asNumber(bound[key])),
  ]);
  function convert(text, refuse) {
    if (!text.trim() && schema.nullable) return null;
    const [, sign, whole, fraction, exponent = ""] =
      text.trim().match(/^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i) ??
      refuse(`must be a ${isWhole ? "whole number" : "number"}`);
    if (isWhole && (exponent || /[1-9]/.test(fraction ?? ""))) refuse("must be a whole number");
    const digits = `${sign === "-" ? "-" : ""}${whole.replace(/^0+/, "") || "0"}${fraction && !isWhole ? `.${fraction}` : ""}${exponent}`;
    if (!isWhole && !Number.isFinite(Number(digits))) refuse("is too large");
    for (const [words, holds] of bounds) if (!holds(Number(digits))) refuse(`must be ${words}`);
    return parseExactly(digits);
  }
  const help = `${[isWhole ? "A whole number" : "A number", ...bounds.map(([words]) => words)].join(", ")}.`;
  const box = h("input", { autocomplete: "off", spellcheck: "false" }); // type="number" would hide what was typed, and round it
  return typed(
    spot,
    box,
    spot.value === null ? "" : JSON.stringify(spot.value),
    convert,
    help,
    schema.nullable && !mayBeLeftOut(spot) && "Leave it empty for no value.",
  );
}

function textField(spot) {
  const { schema } = spot;
  const was = spot.value ?? "";
  const example = own(EXAMPLES, schema.format);
  const isCrLf = was.includes("\r\n") && !/(?<!\r)\n/.test(was);
  const box =
    example && !/[\r\n]/.test(was)
      ? h("input", { autocomplete: "off", spellcheck: "false" })
      : h("textarea.grows", { rows: Math.min(8, was.split("\n").length), spellcheck: "false" });
  function convert(text, refuse) {
    const [length, least, most] = [[...text].length, asNumber(schema.minLength), asNumber(schema.maxLength)];
    if (!text && spot.value === undefined) refuse("must be filled in");
    if (length < least) refuse(`must have at least ${plural(least, "character")}`);
    if (length > most) refuse(`must have at most ${plural(most, "character")}`);
    return isCrLf ? text.replaceAll("\n", "\r\n") : text;
  }
  const plain = was.replaceAll("\r\n", "\n");
  const hidden = visible(plain) !== plain && `It holds characters that cannot be seen: ${clipped(visible(plain), 200)}`;
  return typed(spot, box, was, convert, example && `Written like ${example}.`, hidden);
}

function jsonField(spot) {
  const { type, branches } = spot.schema;
  const wanted = { array: "a list", object: "an object" }[type];
  const takesText =
    !wanted && (branches?.some((it) => !it.type || it.type === "string") ?? true) && !typeOf(spot.value);
  function convert(text, refuse) {
    if (!text.trim()) refuse("must be filled in");
    let value;
    try {
      value = parseExactly(text);
    } catch (error) {
      return takesText && !/^\s*["[{]/.test(text) ? text : refuse(`is not valid JSON: ${error.message}`);
    }
    return wanted && typeOf(value) !== type && !(value === null && spot.schema.nullable)
      ? refuse(`must be ${wanted}`)
      : value;
  }
  const escaped = (c) =>
    c
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join("");
  const text =
    spot.value === undefined ? "" : json(spot.value).replace(/[^\0-~]/gu, (c) => (visible(c) === c ? c : escaped(c)));
  const box = h("textarea.code.grows", { rows: Math.min(8, text.split("\n").length), spellcheck: "false" });
  return typed(
    spot,
    box,
    text,
    convert,
    wanted
      ? `As JSON, like ${type === "array" ? '["a", "b"]' : '{"name": "value"}'}.`
      : takesText
        ? "Text, or JSON."
        : "As JSON.",
  );
}

function choiceField(spot) {
  const { value, schema } = spot;
  const choices = [...schema.choices, ...(schema.nullable ? [{ label: "No value", value: null }] : [])];
  if (mayBeLeftOut(spot)) choices.unshift({ label: "Not given", value: undefined });
  let first = choices.findIndex((it) => JSON.stringify(it.value) === JSON.stringify(value));
  if (first < 0)
    (choices.unshift({ label: value !== undefined ? clipped(labelOf(value), 100) : "Choose…", value }), (first = 0));
  const box = h(
    "select",
    choices.map((it) => h("option", clipped(it.label, 200))),
  );
  box.selectedIndex = first;
  return labelled(spot, box, (refuse) =>
    box.selectedIndex !== first
      ? choices[box.selectedIndex].value
      : value === undefined && spot.required
        ? refuse("must be chosen")
        : value,
  );
}

const group = (spot, ...children) =>
  h("fieldset.parts", h("legend", spot.label), h("p.muted.small", helpOf(spot) || null), children);
const focusIn = (element) => element.querySelector("input, textarea, select, button")?.focus();
// So that whoever listens for typing also hears of a part that is added or removed.
const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

function objectField(spot) {
  const { schema, value, depth } = spot;
  const names = [...new Set([...Object.keys(schema.properties ?? {}), ...Object.keys(value ?? {})])];
  const parts = names.map((name) => {
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const inner = {
      schema: own(schema.properties, name) ?? schema.additionalProperties,
      value: own(value, name),
      label: name,
      name: depth ? `${spot.name}.${name}` : name,
    };
    return { name, ...fieldFor({ ...spot, ...inner, required, depth: depth + 1 }) };
  });
  function read() {
    const now = parts.map((it) => [it.name, it.read()]);
    if (value && now.every(([name, it]) => it === own(value, name))) return value;
    return Object.fromEntries(now.filter(([, it]) => it !== undefined));
  }
  const elements = parts.map((it) => it.element);
  return {
    element: depth ? group(spot, elements) : h("div.stack", { role: "group", "aria-label": spot.label }, elements),
    read,
  };
}

function listField(spot) {
  const [list, fault, parts] = [h("div.stack"), h("p.wrong.small", { id: `field-${++made}` }), new Set()];
  let count = 0;
  function add(value) {
    const label = `${spot.label} ${++count}`;
    const part = fieldFor({
      ...spot,
      schema: spot.schema.items,
      value,
      label,
      name: `${spot.name} ${count}`,
      required: true,
      depth: spot.depth + 1,
    });
    const row = h(
      "div.part",
      part.element,
      small("Remove", () => (parts.delete(part), row.remove(), more.focus(), changed(list)), `Remove ${label}`),
    );
    parts.add(part);
    list.append(row);
    return row;
  }
  const more = small("Add", () => (focusIn(add()), changed(list)), `Add to ${spot.label}`);
  more.setAttribute("aria-describedby", fault.id);
  for (const value of spot.value ?? []) add(value);
  function read() {
    fill(fault);
    const now = [...parts].map((it) => it.read());
    if (spot.value?.length === now.length && now.every((it, at) => it === spot.value[at])) return spot.value;
    const [least, most] = [asNumber(spot.schema.minItems), asNumber(spot.schema.maxItems)];
    if (!(now.length < least || now.length > most)) return now;
    const message = `${spot.name} must have ${now.length < least ? `at least ${plural(least, "item")}` : `at most ${plural(most, "item")}`}.`;
    if (!spot.form.isQuiet) (fill(fault, message), more.focus());
    throw new Error(message);
  }
  return { element: group(spot, list, fault, more), read };
}

// Stays as it is, until the person asks for the field that `other` makes. They can change their mind.
function keptField(spot, shown, [verb, undo], other, isOpenAtFirst = false) {
  const place = h("div.stack.tight", shown);
  let part;
  const toggle = h("button.small", {
    type: "button",
    onclick: () => (draw(!part), part && focusIn(place), changed(place)),
  });
  function draw(isOpen) {
    part = isOpen && other();
    fill(place, part ? part.element : [h("strong", spot.label), shown]);
    fill(toggle, part ? undo : verb).setAttribute("aria-label", `${part ? undo : verb}: ${spot.name}`);
  }
  draw(isOpenAtFirst);
  return { element: h("div.stack.tight", place, toggle), read: () => (part ? part.read() : spot.value) };
}

// Text may be empty without being null, so null has a tick of its own.
function orNull(spot, part) {
  const tick = h("input", { type: "checkbox", checked: spot.value === null });
  part.element.addEventListener("input", () => (tick.checked = false));
  return {
    element: h("div.stack.tight", part.element, h("label.line.small", tick, "No value")),
    read: () => (tick.checked ? null : part.read()),
  };
}

// What the schema leaves open, the present value decides.
function guided(schema, value, depth) {
  const has = typeOf(value);
  const fits = (it) => (it.type === "integer" ? "number" : it.type) === has;
  if (schema.choices) return schema;
  if (schema.branches) {
    const fitting = schema.branches.filter((it) => (has ? fits(it) : true));
    const isNumeric = fitting.length > 0 && fitting.every((it) => ["integer", "number"].includes(it.type));
    const chosen = isNumeric
      ? (fitting.find((it) => it.type === "number") ?? fitting[0])
      : fitting.length === 1 && !fitting[0].choices && fitting[0];
    return chosen ? { ...chosen, ...schema, type: chosen.type, branches: null } : schema;
  }
  const type = schema.type ?? (schema.properties ? "object" : schema.items ? "array" : has);
  if (has && !fits({ type })) return guided({ description: schema.description }, value, depth);
  if (type === "object" && !schema.properties && !depth && has && Object.keys(value).length)
    return { ...schema, type, properties: {} };
  return type === "boolean" ? flattened({ ...schema, type }) : { ...schema, type };
}

function fieldFor(given) {
  const { value, root, depth, form } = given;
  const schema = guided(flattened(given.schema, root), value, depth);
  const spot = { ...given, schema };
  const afresh = (field) => () => field({ ...spot, value: undefined, required: true });
  const isSmall =
    (++form.fields < MOST_FIELDS || !typeOf(value)) &&
    depth < MOST_DEPTH &&
    (Object.keys(typeof value === "object" && value ? value : {}).length <= MOST_PARTS ||
      (!depth && isObject(value) && Object.keys(value).length <= MOST_FIELDS));
  if (schema.choices) return choiceField(spot);
  if (["number", "integer"].includes(schema.type)) return numberField(spot);
  const hasParts =
    isSmall &&
    (schema.type === "object"
      ? isObject(schema.properties)
      : schema.type === "array" && isObject(schema.items) && !schema.prefixItems);
  if (hasParts) {
    const field = schema.type === "object" ? objectField : listField;
    if (!typeOf(value) && (value === null || !spot.required)) {
      return keptField(
        spot,
        h("p.muted.small", helpOf(spot, value === null && "No value.")),
        ["Fill in", value === null ? "No value" : "Leave out"],
        afresh(field),
      );
    }
    if (mayBeLeftOut(spot))
      return keptField(
        { ...spot, value: undefined },
        h("p.muted.small", helpOf(spot)),
        ["Fill in", "Leave out"],
        () => field({ ...spot, required: true }),
        true,
      );
    return schema.nullable ? orNull(spot, field(spot)) : field(spot);
  }
  const field = schema.type === "string" ? textField : jsonField;
  const whole = () =>
    field === textField && (schema.nullable || value === null) && !mayBeLeftOut(spot)
      ? orNull(spot, field(spot))
      : field(spot);
  const text = typeof value === "string" ? value : json(value);
  const hasRoom = form.characters < MOST_CHARACTERS;
  if (text.length > MOST_CHARACTERS) {
    form.characters += MOST_CHARACTERS / 5; // `long` shows one part
    const shown = hasRoom ? long(value, spot.name) : h("code.value", clipped(text, SHORT));
    return keptField(
      spot,
      [h("p.muted.small", helpOf(spot, "It is too long to edit here, and is kept unless you replace it.")), shown],
      ["Replace", "Keep it"],
      afresh(field),
    );
  }
  form.characters += text.length;
  return hasRoom || text.length <= SHORT
    ? whole()
    : keptField(spot, h("code.value", clipped(text, SHORT)), ["Edit", "Keep it"], whole);
}

// `read()` gives the value, or marks and focuses the first field that is wrong and throws. With `required: false`, an
// empty form gives undefined. `peek()` is for use during typing: it marks nothing, and gives undefined for what is wrong.
export function schemaForm(schema, value, { label = "Value", required = true } = {}) {
  const form = { isQuiet: false, fields: 0, characters: 0 };
  const { element, read } = fieldFor({ schema, root: schema, value, label, name: label, required, depth: 0, form });
  function peek() {
    form.isQuiet = true;
    try {
      return read();
    } catch {
      return undefined;
    } finally {
      form.isQuiet = false;
    }
  }
  return { element: h("div.schema-form", element), read, peek };
}
