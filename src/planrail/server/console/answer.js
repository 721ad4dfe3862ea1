// The controls with which each kind of request is answered.

import { get, may, parse, post, session } from "./api.js";
import { h, toast } from "./dom.js";
import { attempt, dialog, field, isDoubtful, plural } from "./parts.js";
import { call, json } from "./values.js";
import { signInAgain } from "./signin.js";

const SAID = { approve: "Approved.", reject: "Rejected.", answer: "Answered.", resolve: "Recorded." };

function whyNot(request) {
  const { me } = session;
  const isOwnQuestion = request.kind === "clarification" && request.requester === me.name && may("runs:start");
  if (!may("requests:answer") && !isOwnQuestion) return "You can look, but answering needs the permission requests:answer.";
  if (request.roles.length && !request.roles.some((role) => me.roles.includes(role))) return "You do not hold the role that this needs.";
}

function whyNotApprove(request) {
  const isMe = (name) => name.toLowerCase() === session.me.name.toLowerCase();
  if (request.approved_by.some(isMe)) return "You have approved. It needs someone else too.";
  if (request.kind === "approval" && request.risk === "critical" && isMe(request.requester)) return "You started this run, so two other people must approve.";
}

function parsed(text, what) {
  try {
    return parse(text);
  } catch {
    throw new Error(`${what} is not JSON. Text needs "quotes".`);
  }
}

function editor(request, send) {
  const boxes = Object.entries(request.arguments).map(([name, was]) => {
    const isText = typeof was === "string";
    const box = h("textarea.code", { rows: Math.min(8, (isText ? was : json(was)).split("\n").length), spellcheck: "false" });
    box.value = isText ? was : json(was);
    return { name, isText, box, before: box.value };
  });
  const body = [h("p.muted", "The changed call is checked again before it runs."), boxes.map((it) => field(it.name, it.box, !it.isText && "JSON"))];
  return dialog("Edit and approve", body, "Approve with these changes", () => {
    const changed = boxes.filter((it) => it.box.value !== it.before);
    if (!changed.length) throw new Error("Nothing has been changed.");
    return send("approve", { edits: Object.fromEntries(changed.map((it) => [it.name, it.isText ? it.box.value : parsed(it.box.value, it.name)])) });
  });
}

export function answerForm(request, refusal, onAnswered) {
  if (whyNot(request)) return h("p.muted", whyNot(request));
  const { topic } = request.details;
  async function send(verb, body) {
    const sent = () => post(`requests/${request.id}/${verb}`, body);
    try {
      await sent().catch(async (error) => {
        if (error.code !== "sign_in_again" || !(await signInAgain())) throw error;
        await sent();
      });
      toast(SAID[verb]);
    } catch (error) {
      if (error.status === 409) toast(error.message);
      throw error;
    } finally {
      onAnswered().catch(() => {});
    }
  }
  const form = h("form.stack", { onsubmit: (event) => event.preventDefault() });
  const button = (selector, text, act) => h(selector, { type: "button", onclick: () => attempt(form, refusal, act) }, text);
  const opener = (selector, text, open) => h(selector, { type: "button", onclick: open }, text);
  const reject = opener("button.danger", request.details.undo ? "Stop undoing…" : "Reject…", () => {
    const comment = h("textarea", { rows: 2, maxlength: 2000 });
    dialog("Reject this request", field("Why? (optional)", comment), "Reject", () => send("reject", { comment: comment.value.trim() || null }), "danger");
  });

  let [box, buttons] = [null, []];
  if (request.kind === "clarification") {
    const text = h("textarea", { rows: 2 });
    const answer = () => {
      if (!text.value.trim()) throw new Error("Write an answer first.");
      return send("answer", { answer: text.value.trim() });
    };
    [box, buttons] = [field("Your answer", text), [button("button.primary", "Send answer", answer), may("requests:answer") && reject]];
  } else if (request.kind === "event") {
    buttons = [reject, h("span.muted", "It goes on by itself when the event comes. Rejecting it fails the step.")];
  } else if (request.kind === "unknown_outcome") {
    const result = h("textarea.code", { rows: 2, spellcheck: "false" });
    const happened = () => send("resolve", { happened: true, result: result.value.trim() ? parsed(result.value, "The result") : null });
    const again = () => dialog("Make the call again?", h("p", "If it did take effect after all, it will take effect twice."), "Call it again", () => send("resolve", { happened: false }), "danger");
    box = field("If it happened, its result (optional)", result, "JSON. Later steps may need it.");
    buttons = [button("button.primary", "It happened", happened), opener("button", "It did not happen…", again)];
  } else {
    const barred = whyNotApprove(request);
    const isEditable = ["call", "budget"].includes(topic) && Object.keys(request.arguments ?? {}).length > 0;
    const text = topic === "planner" && h("textarea", { rows: 2 });
    const approve = () => (text && text.value.trim() ? send("answer", { answer: text.value.trim() }) : send("approve"));
    box = text && field("A reply to the planner (optional)", text);
    buttons = [
      !barred && button("button.primary", { stale: "Keep what was done", undo: "Try the undo", undo_gate: "Approve the undo" }[topic] ?? "Approve", approve),
      !barred && isEditable && opener("button", "Edit…", () => editor(request, send)),
      topic === "stale" && button("button", "Do it again", () => send("answer", { answer: "redo" })),
      topic === "undo" && button("button", "Nothing is left to undo", () => send("resolve", { happened: true })),
      reject,
      barred && h("span.muted", barred),
    ];
  }
  form.append(...[box, h("div.actions", buttons)].filter(Boolean));
  return form;
}

const MOST_TOGETHER = 200;

// Each call is shown, and the answer names those very requests. Critical calls and undos are left to their own cards.
export async function approveTogether(run, onAnswered) {
  const isMine = (it) => it.details.topic === "call" && it.approvers === 1 && !whyNot(it);
  const shown = (await get(`runs/${run}`)).requests.filter(isMine).slice(0, MOST_TOGETHER);
  if (!shown.length) return toast("None of these can be approved together.");
  const ticks = new Map(shown.map((it) => [it.id, h("input", { type: "checkbox", checked: true, "aria-label": `Approve ${it.step}` })]));
  const notes = (it) => [it.summary, it.message, it.details.reversible === false && "It cannot be undone.", ...it.changes];
  const doubts = (it) => Object.entries(it.sources).map(([name, source]) => isDoubtful(source) && h("p.source.doubtful", `${name}: ${source}`));
  const line = (it) => h("li", h("label.line", ticks.get(it.id), h("strong", it.step)), call(it.tool, it.arguments), h("p.muted.small", notes(it).filter(Boolean).join(" ")), doubts(it));
  async function send(verb, isTicked) {
    const [first, ...also] = [...ticks].filter(([, tick]) => tick.checked === isTicked).map(([id]) => id);
    if (first) await post(`requests/${first}/${verb}`, { also });
  }
  const list = h("ul.plain.scroll", { tabindex: 0, autofocus: true }, shown.map(line));
  dialog(`Approve ${plural(shown.length, "call")}?`, [h("p.muted", "A call that you untick is rejected."), list], "Approve those ticked", () => send("approve", true).then(() => send("reject", false)).finally(onAnswered));
}
