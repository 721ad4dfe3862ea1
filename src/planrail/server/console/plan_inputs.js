// A field for each input that a plan declares. What was typed outlasts changes to the plan.

import { parseExactly } from "./api.js";
import { fill, h } from "./dom.js";
import { schemaForm } from "./schema_form.js";
import { isNumber, typeOf } from "./schemas.js";

const SAYS_ITS_TYPE = ["type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"];
const isDecimal = (it) => isNumber(it) && /[.e]/i.test(JSON.stringify(it));

// `kept` has, by name, the values of an earlier visit.
export function planInputs(kept) {
  const element = h("div.stack", { role: "group", "aria-label": "What the plan takes" });
  const values = new Map(Object.entries(kept));
  let fields = new Map();

  function remember() {
    for (const [name, { form }] of fields) values.set(name, form.peek());
    return Object.fromEntries(values);
  }

  function declare(inputs) {
    const marks = inputs.map((it) => JSON.stringify(it));
    if (marks.join() === [...fields.values()].map((it) => it.mark).join()) return;
    remember();
    const fieldOf = ({ name, required, schema }, at) => {
      if (fields.get(name)?.mark === marks[at]) return [name, fields.get(name)];
      const typed = SAYS_ITS_TYPE.some((key) => key in schema) ? schema : { ...schema, type: typeOf(schema.default) };
      const fits =
        !typed.type ||
        [typed.type].flat().some((type) => (type === "integer" ? "number" : type) === typeOf(values.get(name)));
      return [
        name,
        {
          mark: marks[at],
          isDecimal: isDecimal(schema.default),
          form: schemaForm(typed, fits ? values.get(name) : undefined, { label: name, required }),
        },
      ];
    };
    fields = new Map(inputs.map(fieldOf));
    fill(
      element,
      [...fields.values()].map((it) => it.form.element),
    );
  }

  // Adds the fields' values to `others`. With `isQuiet`, one that is wrong is left out, and nothing is marked.
  function read(others, isQuiet) {
    const inputs = new Map(Object.entries(others));
    for (const [name, field] of fields) {
      const value = isQuiet || inputs.has(name) ? field.form.peek() : field.form.read();
      if (value === undefined) continue;
      if (inputs.has(name) && !isQuiet) throw new Error(`The input ${name} is given twice.`);
      // A plan that is written for 2.0 may not be able to calculate with 3.
      inputs.set(name, field.isDecimal && Number.isSafeInteger(value) ? parseExactly(`${value}.0`) : value);
    }
    return Object.fromEntries(inputs);
  }

  return { element, declare, read, remember };
}
