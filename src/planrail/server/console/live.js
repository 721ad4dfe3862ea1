// Keeps pages up to date, and says so when it cannot.

import { send } from "./api.js";
import { fill, h } from "./dom.js";

const ANSWER_MS = 6000; // a connection can die without closing, so silence counts as loss
const lost = new Set();

function report(source, isLost) {
  const wasLost = lost.size > 0;
  isLost ? lost.add(source) : lost.delete(source);
  if (wasLost === lost.size > 0) return;
  const since = new Date().toLocaleTimeString("en-GB");
  fill(
    document.getElementById("connection"),
    isLost && h("p", h("strong", "Not up to date. "), `The service has not answered since ${since}. Trying again…`),
  );
}

export const isOutage = (error) => error.status === undefined || error.status >= 500 || error.status === 429;

// Ends early when this tab has changed something, or is looked at again.
function pause(ms, signal) {
  const over = new AbortController();
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    addEventListener("planrail-changed", resolve, { signal: over.signal });
    document.addEventListener("visibilitychange", resolve, { signal: over.signal });
    signal.addEventListener("abort", resolve, { signal: over.signal });
  }).finally(() => over.abort());
}

// Calls `load(signal)` now and then again, until the page is left. A refusal goes to `onRefused`, and an outage to the banner.
export async function poll(ms, signal, load, onRefused = () => {}) {
  const source = {};
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) {
      const slow = setTimeout(() => report(source, !signal.aborted), ANSWER_MS);
      try {
        await load(AbortSignal.any([signal, AbortSignal.timeout(5 * ANSWER_MS)]));
        report(source, false);
      } catch (error) {
        if (error instanceof TypeError) reportError(error); // a fault in the page, which must not pass for an outage
        if (!signal.aborted) (report(source, isOutage(error)), isOutage(error) || onRefused(error));
      }
      clearTimeout(slow);
    }
    await pause(ms, signal);
  }
  report(source, false);
}

// Calls `refresh` at the start, whenever the run changes, and after an outage. Calls do not overlap, and a failed one is made again.
// `known` is the run's `mark`, if the page has just been drawn from it.
// A hidden tab lets go of its stream, since a browser allows only six connections to one host.
export async function watch(run, signal, refresh, onRefused = () => {}, known = "") {
  const [stream, loading] = [{}, {}];
  let [isLoading, isBehind] = [false, false];
  async function catchUp() {
    isBehind = true;
    if (isLoading) return;
    for (isLoading = true; isBehind && !signal.aborted;) {
      const began = performance.now();
      isBehind = false;
      try {
        await refresh();
        report(loading, false);
      } catch (error) {
        if (error instanceof TypeError) reportError(error);
        if (signal.aborted) break;
        isOutage(error) ? (report(loading, true), (isBehind = true), await pause(1000, signal)) : onRefused(error);
      }
      if (isBehind) await pause(Math.min(2000, 100 + 2 * (performance.now() - began)), signal);
    }
    isLoading = false;
  }
  addEventListener("planrail-changed", catchUp, { signal });
  signal.addEventListener("abort", () => (report(stream, false), report(loading, false)));
  while (!signal.aborted) {
    const [attempt, began] = [new AbortController(), performance.now()];
    let silence;
    const heard = () => (clearTimeout(silence), (silence = setTimeout(() => attempt.abort(), ANSWER_MS)));
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      if (!document.hidden) {
        heard();
        const reply = await send("GET", `runs/${run}/changes`, {
          signal: AbortSignal.any([signal, attempt.signal]),
          headers: { "last-event-id": known },
        });
        const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
        for (let chunk; !(chunk = await reader.read()).done;) {
          heard();
          report(stream, false);
          if (!/[^:\n]/.test(chunk.value)) continue; // a heartbeat
          known = [...chunk.value.matchAll(/^id: (\w+)\n/gm)].at(-1)?.[1] ?? "";
          catchUp();
        }
      }
    } catch (error) {
      if (error.status === 403 || error.status === 404) return (report(stream, false), onRefused(error));
      if (error.status === 429)
        catchUp(); // no stream is free, so look now and then instead
      else if (!signal.aborted && !document.hidden && isOutage(error)) report(stream, true);
    } finally {
      clearTimeout(silence);
      attempt.abort();
    }
    await pause(1000 - (performance.now() - began), signal);
  }
}
