// Signs in with the identity provider: in this tab, or in a window of its own when the page must stay.

import { request, SWITCHING, useSession } from "./api.js";

export const ATTEMPT = "planrail.attempt";
// Not window.opener, which a provider's pages may cut off, and must not be able to use.
export const CHANNEL = "planrail.sign-in";

const ask = async (method, address, body, signal) => (await request(method, address, { body, signal })).json();

// What the provider is called, or null if there is none.
let label;
export const providerLabel = async () =>
  label === undefined ? (label = (await ask("GET", "sign-in", undefined, AbortSignal.timeout(5000))).provider) : label;

async function start(purpose) {
  const attempt = await ask("POST", "sign-in/start", {
    purpose: purpose ?? (localStorage.getItem(SWITCHING) ? "switch" : "enter"),
  });
  const home = new URL(".", attempt.redirect_uri);
  if (home.origin !== location.origin)
    throw Object.assign(new Error("Single sign-on does not work at this address."), {
      hint: `The service expects the console to be at ${home}`,
    });
  return attempt;
}

// `reply` is the query with which the provider sent the browser back.
export async function finish(attempt, reply, sameAs) {
  try {
    if (!reply.code) {
      const message =
        reply.error === "access_denied"
          ? "The sign-in was refused or cancelled at the identity provider."
          : "The identity provider could not sign you in.";
      const said = reply.error_description || reply.error;
      throw Object.assign(new Error(message), { hint: said && `It said: ${said}`, status: 403 });
    }
    await useSession(
      (await ask("POST", "sign-in/finish", { verifier: attempt.verifier, state: reply.state, code: reply.code })).token,
      sameAs,
    );
  } catch (error) {
    if (error.status === 403) localStorage.setItem(SWITCHING, "yes");
    throw error;
  }
}

export async function leaveForProvider() {
  const { url, state, verifier } = await start();
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

// Call it straight from a click, or the window is blocked. It waits until `signal` aborts, since a provider can make its window seem closed.
export async function signInByWindow(signal, sameAs) {
  const popup = open("", "_blank", "popup,width=520,height=680");
  if (!popup)
    throw Object.assign(new Error("The browser blocked the sign-in window."), {
      hint: "Allow pop-ups for this site, then try again.",
    });
  const channel = new BroadcastChannel(CHANNEL);
  try {
    const attempt = await start(sameAs && "confirm");
    signal.throwIfAborted();
    if (popup.closed) throw new Error("The sign-in window was closed.");
    popup.opener = null;
    popup.location = attempt.url;
    const reply = await new Promise((resolve, reject) => {
      channel.onmessage = ({ data }) => data.reply?.state === attempt.state && resolve(data.reply);
      signal.addEventListener("abort", () => reject(signal.reason));
    });
    channel.postMessage({ taken: attempt.state });
    await finish(attempt, reply, sameAs);
  } finally {
    channel.close();
    popup.close();
  }
}
