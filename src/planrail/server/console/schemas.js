// Reads a JSON Schema as far as a form needs to. The service checks the whole of it.

export const isNumber = (it) => typeof it === "number" || Boolean(JSON.isRawJSON?.(it));
export const isObject = (it) => it !== null && typeof it === "object" && !Array.isArray(it) && !isNumber(it);
export const asNumber = (it) => Number(it?.rawJSON ?? it);
export const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
export const typeOf = (it) =>
  it === null || it === undefined ? undefined : isNumber(it) ? "number" : Array.isArray(it) ? "array" : typeof it;

const MOST_LINKS = 20; // a $ref may lead back to itself
const MOST_BUTTONS = 8;

function pointedAt(root, ref) {
  if (!/^#(\/|$)/.test(ref)) return undefined;
  return ref
    .split("/")
    .slice(1)
    .reduce(
      (place, part) =>
        own(place, part) ?? own(place, part.replaceAll("%20", " ").replaceAll("~1", "/").replaceAll("~0", "~")),
      root,
    );
}

const merged = (a, b) => ({
  ...a,
  ...b,
  ...(a.properties && b.properties && { properties: { ...a.properties, ...b.properties } }),
  ...(a.required && b.required && { required: [a.required, b.required].flat() }),
});

// The same schema with no $ref or allOf, with null as `nullable`, with fixed values as `choices`, and with a union as `branches`.
export function flattened(schema, root, budget = { links: MOST_LINKS * 50 }, depth = 0) {
  if (!isObject(schema) || depth > MOST_LINKS || budget.links-- < 0) return {};
  const inner = (it) => flattened(it, root, budget, depth + 1);
  const { $ref, allOf, anyOf, oneOf, ...rest } = schema;
  let flat = [...(typeof $ref === "string" ? [pointedAt(root, $ref)] : []), ...(Array.isArray(allOf) ? allOf : [])]
    .map(inner)
    .concat(rest)
    .reduce(merged);
  let union = anyOf ?? oneOf;
  if (Array.isArray(flat.type)) [union, flat] = [flat.type.map((type) => ({ type })), { ...flat, type: undefined }];
  const fixed = "const" in rest ? [rest.const] : rest.enum;
  if (Array.isArray(fixed)) {
    const label = (value, at) =>
      rest.enumNames?.[at] ?? ("const" in rest && depth > 0 ? rest.title : undefined) ?? labelOf(value);
    return {
      ...flat,
      nullable: fixed.includes(null),
      choices: fixed.map((value, at) => ({ label: String(label(value, at)), value })).filter((it) => it.value !== null),
    };
  }
  if (!Array.isArray(union))
    return flat.type === "boolean" && !flat.choices
      ? { ...flat, choices: [true, false].map((value) => ({ label: labelOf(value), value })) }
      : flat;
  const all = union.map(inner);
  const branches = all.filter((it) => it.type !== "null");
  flat.nullable ||= branches.length < all.length || branches.some((it) => it.nullable);
  if (branches.length === 1)
    return merged(branches[0], Object.fromEntries(Object.entries(flat).filter(([, it]) => it !== undefined)));
  if (branches.every((it) => it.choices)) return { ...flat, choices: branches.flatMap((it) => it.choices) };
  return flat.type ? flat : { ...flat, branches };
}

export const labelOf = (value) =>
  value === true
    ? "Yes"
    : value === false
      ? "No"
      : typeof value === "string" && value.trim()
        ? value
        : JSON.stringify(value);

// For a yes-or-no or a short enum, its `{label, value}`s. Otherwise null.
export function choicesOf(schema) {
  const { choices, nullable } = flattened(schema, schema);
  return choices?.length && choices.length <= MOST_BUTTONS
    ? [...choices, ...(nullable ? [{ label: "No value", value: null }] : [])]
    : null;
}
