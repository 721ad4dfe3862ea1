// The page to which the identity provider sends people back.

import { fill, h } from "./dom.js";
import { problem } from "./parts.js";
import { ATTEMPT, CHANNEL, finish } from "./provider.js";

const reply = Object.fromEntries(new URLSearchParams(location.search));
const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT));
const home = `./${attempt?.hash ?? ""}`;
const show = (title, ...rest) =>
  fill(document.getElementById("page"), h("div.card.stack.narrow", h("h1", title), rest));

function fail(error) {
  document.title = "Sign-in failed · Planrail";
  show("Sign-in failed", problem(error), h("a", { href: home }, "Back to the console"));
}

// The tab that opened this window finishes the sign-in, and shows what came of it.
function handOver() {
  const channel = new BroadcastChannel(CHANNEL);
  const unclaimed = setTimeout(fail, 2000, {
    message: "This sign-in was not started here, or has been used already.",
    hint: "Start again from the console.",
  });
  channel.onmessage = ({ data }) => {
    if (!data.taken || data.taken !== reply.state) return;
    clearTimeout(unclaimed);
    show("You can close this window");
    close();
  };
  channel.postMessage({ reply });
}

document.documentElement.dataset.theme = localStorage.getItem("planrail.theme") ?? "";
history.replaceState(null, "", location.pathname);
show("Signing in…");
if (attempt && attempt.state === reply.state) {
  sessionStorage.removeItem(ATTEMPT);
  finish(attempt, reply).then(() => location.replace(home), fail);
} else handOver();
