// Talks to the service. The session goes in a header and never in a cookie, so no other site can act with it.

const KEY = "planrail.session";

export const session = { me: null, onLost: () => {} };
export const may = (permission) => session.me?.permissions.includes(permission);
export const hasSession = () => Boolean(localStorage.getItem(KEY));

// A number that JavaScript would write otherwise is kept as it was: a long id would be rounded, and 2.0 would be sent as 2.
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) => (typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value));

// In a reply, that is done inside these fields alone. The rest are the service's own numbers, which pages calculate with.
const USERS_OWN = new Set(["arguments", "result", "output", "inputs", "plan", "definition", "edits", "was", "answer", "item", "value", "schema"]);
function numbersOutside(it) {
  if (it === null || typeof it !== "object") return it;
  if (JSON.isRawJSON?.(it)) return Number(it.rawJSON);
  for (const name of Object.keys(it)) if (!USERS_OWN.has(name)) it[name] = numbersOutside(it[name]);
  return it;
}
export const parse = (text) => numbersOutside(parseExactly(text));

export async function send(method, path, { body, token, headers, signal } = {}) {
  const held = token ?? localStorage.getItem(KEY);
  const options = { method, signal, body: JSON.stringify(body), headers: { authorization: `Bearer ${held}`, ...headers } };
  const response = await fetch(`v1/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  const said = (await response.json().catch(() => null))?.error ?? { message: `The service answered ${response.status}.` };
  if (said.code === "unauthenticated" && !token && held === localStorage.getItem(KEY)) forget();
  throw Object.assign(new Error(said.message), said, { status: response.status });
}

const read = async (response) => parse(await response.text());
export const get = (path, signal) => send("GET", path, { signal }).then(read);
export const post = (path, body = {}, headers) => send("POST", path, { body, headers }).then(read);

export async function signIn(token, sameAs) {
  if (!/^[\x21-\x7e]+$/.test(token)) throw new Error("That is not a token.");
  const me = await send("GET", "me", { token }).then(read);
  if (sameAs && (me.name !== sameAs.name || me.tenant !== sameAs.tenant)) throw new Error(`That is not ${sameAs.name}'s token.`);
  localStorage.setItem(KEY, (await send("POST", "sessions", { token }).then(read)).token);
  session.me = me;
}

export async function signOut() {
  await send("DELETE", "sessions/current").catch(() => {});
  forget();
}

function forget() {
  localStorage.removeItem(KEY);
  session.me = null;
  session.onLost();
}

// Another tab has signed in or out, so this one may be showing the wrong name.
addEventListener("storage", (event) => event.key === KEY && location.reload());
