// The frame round every page, and the choice of page from the address.

import { every, get, hasSession, may, session, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { inboxPage, runsPage } from "./lists.js";
import { empty, problem } from "./parts.js";
import { requestPage } from "./request.js";
import { runPage } from "./run.js";
import { signInPage } from "./signin.js";
import { startPage } from "./start.js";

const page = document.getElementById("page");
const root = document.documentElement;
const waiting = h("span.count");
let leaving = new AbortController();

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("planrail.theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

function frame(place) {
  const { me } = session;
  const link = (to, ...text) => h("a", { href: `#/${to}`, "aria-current": place === to && "page" }, text);
  fill(
    document.getElementById("top"),
    h("button.skip", { onclick: () => page.focus() }, "Skip to the page"),
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }), "Planrail"),
    me && h("nav", { "aria-label": "Main" }, link("runs", "Runs"), link("inbox", "Inbox", waiting), may("runs:start") && link("new", "New run")),
    h(
      "div.account",
      me && h("span.who", me.name, me.tenant !== "default" && h("span.muted", ` · ${me.tenant}`)),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "◐"),
      me && h("button.quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

async function countRequests(signal) {
  const inbox = await get("requests?limit=1", signal).catch(() => null);
  if (inbox) fill(waiting, inbox.total ? inbox.total.toLocaleString("en") : null);
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  fill(document.getElementById("toast"));
  for (const open of document.querySelectorAll("dialog")) open.close();
  try {
    if (!session.me && hasSession()) session.me = await get("me", signal);
    const [place, id] = location.hash.split("/").slice(1);
    const pages = { runs: id ? runPage : runsPage, inbox: inboxPage, requests: requestPage, new: startPage };
    const chosen = place || "runs";
    frame(chosen === "requests" ? "inbox" : chosen);
    if (!session.me) return signInPage(page, route);
    if (!Object.hasOwn(pages, chosen)) return fill(page, empty("There is no such page."));
    const count = () => countRequests(signal);
    every(4000, signal, count);
    addEventListener("planrail-changed", count, { signal });
    fill(page).focus({ preventScroll: true });
    scrollTo(0, 0);
    await pages[chosen](page, signal, encodeURIComponent(id ?? ""));
  } catch (error) {
    if (!signal.aborted) fill(page, problem(error), h("button", { onclick: route }, "Try again"));
  }
}

root.dataset.theme = localStorage.getItem("planrail.theme") ?? "";
session.onLost = route;
addEventListener("hashchange", route);
route();
