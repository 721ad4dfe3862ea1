// Talks to the service. The session goes in a header and never in a cookie, so no other site can act with it.

const KEY = "planrail.session";

export const session = { me: null, onLost: () => {} };
export const may = (permission) => session.me?.permissions.includes(permission);
export const hasSession = () => Boolean(localStorage.getItem(KEY));

// A number that JavaScript would round is kept as it was written: an approver must see the very id that will be sent.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value,
  );

async function send(method, path, { body, token, headers, signal } = {}) {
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

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Calls `act` now and then again, until the page is left. It rests while the tab is hidden.
export async function every(ms, signal, act) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await act();
    await pause(ms);
  }
}

// Passes a run's events to `take`, in batches, and connects again where it broke off.
// A hidden tab lets go, since a browser allows only six connections to one host.
export async function follow(run, signal, take, onLive) {
  let last = 0;
  while (!signal.aborted) {
    const [hiding, before] = [new AbortController(), last];
    let isOver = false;
    const onHide = () => document.hidden && hiding.abort();
    document.addEventListener("visibilitychange", onHide);
    try {
      if (document.hidden) throw new DOMException("hidden", "AbortError");
      const options = { signal: AbortSignal.any([signal, hiding.signal]), headers: { "last-event-id": last } };
      const reader = (await send("GET", `runs/${run}/events`, options)).body.pipeThrough(new TextDecoderStream()).getReader();
      onLive(true);
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
        if (events.length) (last = events.at(-1).id), take(events);
      }
      isOver = last === before;
    } catch (error) {
      if (error.status === 403 || error.status === 404) return;
      if (error.name !== "AbortError") onLive(false);
    }
    document.removeEventListener("visibilitychange", onHide);
    // An ended run has more to tell only if someone rolls it back.
    await Promise.race([pause(isOver ? 60000 : 2000), new Promise((resolve) => isOver && addEventListener("planrail-changed", resolve, { once: true, signal }))]);
  }
}
