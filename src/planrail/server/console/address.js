// What a page shows is in its address, after the "?", so that Back, reload and a link all keep it.

export const query = () => new URLSearchParams(location.hash.split("?")[1]);

// The present address with these changes. An empty value removes its name.
export function addressWith(changes) {
  const next = query();
  for (const [name, value] of Object.entries(changes))
    value === null || value === undefined || value === "" ? next.delete(name) : next.set(name, value);
  return location.hash.split("?")[0] + (next.size ? `?${next}` : "");
}

// `replace` is for typing, where each letter should not be a step back.
export function setQuery(changes, { replace = false } = {}) {
  const next = addressWith(changes);
  if (next === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", next);
  dispatchEvent(new Event("planrail-query"));
}

// Calls `act` when the part after the "?" changes, by setQuery, a link or Back. The page stays, and is not built again.
export const onQuery = (signal, act) => addEventListener("planrail-query", act, { signal });
