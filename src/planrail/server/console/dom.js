// Builds elements. Text only ever becomes a text node, so nothing that a tool or a model wrote is read as markup.

// Control characters, and the invisible ones that reorder or hide what an approver reads.
const UNSAFE =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const HAN = /\p{Script=Han}/u;
const KANA_OR_HANGUL = /[\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}]/u;

export const visible = (text) =>
  String(text).replace(UNSAFE, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function build(element, classes, attributes, children) {
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  const names = [...classes, attributes.class].filter(Boolean);
  for (const [name, value] of Object.entries({ ...attributes, class: names.join(" ") || null })) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== null && value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);
  const fragment = document.createDocumentFragment();
  for (const child of shown) fragment.append(child instanceof Node ? child : visible(child));
  element.replaceChildren(fragment);
  // On an English page, a browser may otherwise draw Chinese with Japanese glyphs.
  const words = shown.filter((child) => typeof child === "string").join("");
  if (HAN.test(words) && !KANA_OR_HANGUL.test(words)) element.setAttribute("lang", "zh");
  return element;
}

export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

// Redraws only if the data has changed, and gives the focus back to the element with the same data-key.
export function redraw(element, data, draw) {
  const mark = JSON.stringify(data);
  if (element.drawn === mark) return;
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.drawn = mark;
  fill(element, draw());
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

let toastTimer;
export function toast(text) {
  const element = fill(document.getElementById("toast"), h("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 5000);
}
