// Talks to the service. The session goes in a header and never in a cookie, so no other site can act with it.

const KEY = "planrail.session";
// Set when someone has signed out or was turned away. The provider, which may still know them, must then ask who this is.
export const SWITCHING = "planrail.switching";
// Tabs share the stored session, but each takes up a new one only once it knows whose it is.
let held = localStorage.getItem(KEY);
// While the sign-in has ended under an open page: `over`, a promise, and `settle`, which says whether the page goes on.
let gap = null;

// `onLost`: there is no session, and the page must go. `onEnded(over)`: it has ended, for `whyEnded`, and the page stays.
export const session = { me: null, whyEnded: null, onLost: () => {}, onEnded: () => {} };
export const may = (permission) => session.me?.permissions.includes(permission);
export const hasSession = () => Boolean(held);

// A number that JavaScript would write otherwise is kept as it was: a long id would be rounded, and 2.0 would be sent as 2.
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value,
  );

// In a reply, that is done inside these fields alone. The rest are the service's own numbers, which pages calculate with.
const USERS_OWN = new Set([
  "arguments",
  "result",
  "output",
  "inputs",
  "plan",
  "definition",
  "edits",
  "was",
  "answer",
  "item",
  "value",
  "schema",
]);
// A reply may be megabytes, and a reviver is several times slower than marking those numbers as text first.
const MARK = `${crypto.getRandomValues(new Uint32Array(2))}:`;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/g;
function unmarked(it, isOwn) {
  if (typeof it === "string" && it.startsWith(MARK)) return (isOwn ? JSON.rawJSON : Number)(it.slice(MARK.length));
  if (it && typeof it === "object")
    for (const name of Object.keys(it)) it[name] = unmarked(it[name], isOwn || USERS_OWN.has(name));
  return it;
}
export function parse(text) {
  const marked = JSON.rawJSON
    ? text.replace(TOKEN, (token) =>
        token[0] === '"' || String(Number(token)) === token ? token : `"${MARK}${token}"`,
      )
    : text;
  return marked.length === text.length ? JSON.parse(text) : unmarked(JSON.parse(marked), false);
}

export async function request(method, address, { body, headers, signal } = {}) {
  const response = await fetch(address, { method, signal, headers, body: JSON.stringify(body) }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  const said = (await response.json().catch(() => null))?.error ?? {
    message: `The service answered ${response.status}.`,
  };
  throw Object.assign(new Error(said.message), said, { status: response.status });
}

// If the sign-in has ended, a read waits until the same person is back. Anything else fails, and is never sent again.
export async function send(method, path, { body, token, headers, signal } = {}) {
  const sendWith = (secret) =>
    request(method, `v1/${path}`, { body, signal, headers: { authorization: `Bearer ${secret}`, ...headers } });
  if (token) return sendWith(token);
  for (;;) {
    const used = held;
    try {
      if (!gap) return await sendWith(used);
    } catch (error) {
      if (error.code !== "unauthenticated") throw error;
      await followOtherTabs();
      if (used && used === held) end(error.message);
      if (!held) throw error;
    }
    if (method !== "GET") {
      if (gap) session.onEnded(gap.over);
      throw Object.assign(new Error("This was not done, because your sign-in had ended."), {
        hint: "Once you are signed in, try again.",
        code: "unauthenticated",
        status: 401,
      });
    }
    if (gap) await waitFor(gap.over, signal);
  }
}

function waitFor(over, signal) {
  return new Promise((resolve, reject) => {
    const stop = () => reject(new DOMException("No longer wanted.", "AbortError"));
    if (signal?.aborted) return stop();
    signal?.addEventListener("abort", stop, { once: true });
    over.then((goesOn) => (goesOn ? resolve() : stop()));
  });
}

const read = async (response) => parse(await response.text());
export const get = (path, signal) => send("GET", path, { signal }).then(read);
export const post = (path, body = {}, headers) => send("POST", path, { body, headers }).then(read);

const whose = (token) => send("GET", "me", { token }).then(read);
const isSame = (one, other) => one.name === other.name && one.tenant === other.tenant;
const revoke = (token) => send("DELETE", "sessions/current", { token }).catch(() => {});

export async function signIn(token, sameAs) {
  if (!/^[\x21-\x7e]+$/.test(token)) throw new Error("That is not a token.");
  if (sameAs && !isSame(await whose(token), sameAs)) throw new Error(`That is not ${sameAs.name}'s token.`);
  await useSession((await send("POST", "sessions", { token }).then(read)).token);
}

// Makes a new session that of every tab, and ends the one before it. With `sameAs`, it must be that person's.
export async function useSession(token, sameAs) {
  const [me, before] = [await whose(token), held];
  if (sameAs && !isSame(me, sameAs)) {
    await revoke(token);
    throw new Error(`You signed in as ${me.name}, but this needs ${sameAs.name}.`);
  }
  localStorage.setItem(KEY, token);
  localStorage.removeItem(SWITCHING);
  if (before) await revoke(before);
  if (!takeUp(token, me)) await new Promise(() => {}); // the page is being loaded again
}

function takeUp(token, me) {
  if (session.me && !isSame(me, session.me)) {
    // Nothing that one person saw or typed is left for another.
    document.body.hidden = true;
    sessionStorage.clear();
    location.reload();
    return false;
  }
  [held, session.me, session.whyEnded] = [token, me, null];
  closeGap(true);
  return true;
}

// The stored session stays, since its removal tells the other tabs that the person has signed out.
function end(reason) {
  if (gap) return;
  session.whyEnded = reason;
  if (!session.me) return forget();
  gap = {};
  gap.over = new Promise((resolve) => (gap.settle = resolve));
  session.onEnded(gap.over);
}

function closeGap(goesOn) {
  gap?.settle(goesOn);
  gap = null;
}

export async function signOut() {
  if (held) await revoke(held);
  localStorage.removeItem(KEY);
  localStorage.setItem(SWITCHING, "yes");
  sessionStorage.clear();
  session.whyEnded = null;
  forget();
}

function forget() {
  [held, session.me] = [null, null];
  closeGap(false);
  session.onLost();
}

async function followOtherTabs() {
  const stored = localStorage.getItem(KEY);
  if (stored === held) return;
  if (!stored) return (sessionStorage.clear(), (session.whyEnded = null), forget());
  const me = await whose(stored).catch(() => null);
  if (!me || stored !== localStorage.getItem(KEY) || stored === held) return;
  const wasOut = !session.me;
  if (takeUp(stored, me) && wasOut) session.onLost();
}

addEventListener("storage", (event) => event.key === KEY && followOtherTabs());
