// Single-key shortcuts. None of them answers a request by itself: a slip of the finger must not approve a call.

import { h } from "./dom.js";

// `keys` is a list of [key, what it does, function]. Gives the line that tells of them.
export function shortcuts(signal, keys) {
  function onKey(event) {
    const isTyping = event.target.matches?.("textarea, select, input:not([type=checkbox])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const act = keys.find(([key]) => key === event.key)?.[2];
    if (act) (event.preventDefault(), act());
  }
  document.addEventListener("keydown", onKey, { signal });
  return h(
    "p.keys.muted.small",
    keys.map(([key, what]) => h("span", h("kbd", key), ` ${what}`)),
  );
}
