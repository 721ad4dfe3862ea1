// The frame round every page, and the choice of page from the address.

import { get, hasSession, may, session, signOut } from "./api.js";
import { auditPage } from "./audit.js";
import { conversationsPage } from "./conversations.js";
import { fill, h } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { poll } from "./live.js";
import { empty, problem } from "./parts.js";
import { requestPage } from "./request.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { signInPage } from "./signin.js";
import { startPage } from "./start.js";
import { transcriptPage } from "./transcript.js";

// By the first part of the address: the page, and the page for one of its kind.
const PAGES = {
  runs: [runsPage, runPage],
  inbox: [inboxPage],
  requests: [inboxPage, requestPage],
  conversations: [conversationsPage, transcriptPage],
  audit: [auditPage],
  new: [startPage],
};

const page = document.getElementById("page");
const root = document.documentElement;
const waiting = h("span.count");
let [leaving, shownPath] = [new AbortController(), null];
const path = () => location.hash.split("?")[0];

function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("planrail.theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

function frame(place) {
  const { me } = session;
  const link = (to, ...text) => h("a", { href: `#/${to}`, "aria-current": place === to && "page" }, text);
  fill(
    document.getElementById("top"),
    h("button.skip", { onclick: () => page.focus() }, "Skip to the page"),
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }), "Planrail"),
    me &&
      h(
        "nav",
        { "aria-label": "Main" },
        link("runs", "Runs"),
        link("inbox", "Inbox", waiting),
        link("conversations", "Conversations"),
        may("runs:read") && link("audit", "Audit"),
        may("runs:start") && link("new", "New run"),
      ),
    h(
      "div.account",
      me && h("span.who", me.name, me.tenant !== "default" && h("span.muted", ` · ${me.tenant}`)),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "◐"),
      me && h("button.quiet", { onclick: signOut }, "Sign out"),
    ),
  );
}

async function countRequests(signal) {
  const inbox = await get("requests?limit=1", signal);
  fill(waiting, inbox.total ? inbox.total.toLocaleString("en") : null);
}

async function route() {
  leaving.abort();
  shownPath = path();
  const { signal } = (leaving = new AbortController());
  fill(document.getElementById("toast"));
  for (const open of document.querySelectorAll("dialog")) open.close();
  try {
    if (!session.me && hasSession()) session.me = await get("me", signal);
    const [place, id] = path().split("/").slice(1);
    const chosen = place || "runs";
    frame(chosen === "requests" ? "inbox" : chosen);
    if (!session.me) return await signInPage(page, route);
    const show = Object.hasOwn(PAGES, chosen) && PAGES[chosen][id ? 1 : 0];
    if (!show) return fill(page, h("h1", "Not found"), empty("There is no such page."));
    poll(3000, signal, countRequests);
    fill(page).focus({ preventScroll: true });
    scrollTo(0, 0);
    await show(page, signal, encodeURIComponent(decodeURIComponent(id ?? "")));
  } catch (error) {
    if (!signal.aborted) fill(page, problem(error), h("button", { onclick: route }, "Try again"));
  }
}

root.dataset.theme = localStorage.getItem("planrail.theme") ?? "";
session.onLost = route;
addEventListener("hashchange", () => (path() === shownPath ? dispatchEvent(new Event("planrail-query")) : route()));
route();
