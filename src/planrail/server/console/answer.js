// The controls with which each kind of request is answered.

import { may, post, session } from "./api.js";
import { h } from "./dom.js";
import { attempt, dialog, field } from "./parts.js";
import { choicesOf, schemaForm } from "./schema_form.js";
import { signInAgain } from "./signin.js";

const APPROVALS = {
  stale: "Keep what was done",
  undo: "Try the undo",
  undo_gate: "Approve the undo",
  plan: "Approve the plan",
};

export function whyNot(request) {
  const { me } = session;
  const isOwnQuestion = request.kind === "clarification" && request.requester === me.name && may("runs:start");
  if (!may("requests:answer") && !isOwnQuestion)
    return "You can look, but answering needs the permission requests:answer.";
  if (request.roles.length && !request.roles.some((role) => me.roles.includes(role)))
    return `You do not hold the role ${request.roles.join(" or ")}.`;
}

export function whyNotApprove(request) {
  const isMe = (name) => name.toLowerCase() === session.me.name.toLowerCase();
  if (request.approved_by.some(isMe)) return "You have approved. It needs someone else too.";
  if (request.kind === "approval" && request.risk === "critical" && isMe(request.requester))
    return "You started this run, so two other people must approve.";
}

function editor(request, form, send) {
  const isLimit = request.details.topic === "budget";
  const about = isLimit
    ? "It can be lower than the one proposed, and no higher."
    : "The changed call is checked again before it runs.";
  return dialog(
    isLimit ? "Choose the limit" : "Edit and approve",
    [h("p.muted", about), form.element],
    "Approve with these changes",
    () => {
      const changed = Object.entries(form.read()).filter(([name, it]) => it !== request.arguments[name]);
      if (!changed.length) throw new Error("Nothing has been changed.");
      return send("approve", { edits: Object.fromEntries(changed) });
    },
  );
}

// The title of its dialog, what follows from it, and its button.
function rejection({ details, conversation }) {
  if (details.undo)
    return [
      "Stop undoing?",
      "This call stays in effect, and so do the earlier ones that have not been undone.",
      "Stop undoing",
    ];
  if (details.topic === "event") return ["Stop waiting?", "The step fails.", "Stop waiting"];
  if (details.topic === "call")
    return [
      "Reject this call?",
      `It is not made, and ${conversation === null ? "its step fails" : "the agent is told why"}.`,
      "Reject",
    ];
  if (["stale", "assumption"].includes(details.topic))
    return ["Fail this step?", "What it has done stays done.", "Reject"];
  return conversation === null
    ? ["Stop the run?", "Rejecting this ends the run. What it has done stays done.", "Reject"]
    : ["Reject this?", "The agent is told why.", "Reject"];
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
    } catch (error) {
      // The service's own hint is for programs. With no reply, the answer may have arrived all the same.
      error.hint =
        error.status >= 400 && error.status < 500
          ? "Your answer was not recorded."
          : "Your answer may not have been recorded. This page shows it if it was.";
      throw error;
    } finally {
      setTimeout(() => onAnswered().catch(() => {})); // once any dialog has closed, so that the focus can move
    }
  }
  const form = h("form.stack", { onsubmit: (event) => event.preventDefault() });
  const opener = (selector, text, open, action) =>
    h(selector, { type: "button", onclick: open, "data-action": action }, text);
  const button = (selector, text, act, action) => opener(selector, text, () => attempt(form, refusal, act), action);
  const [title, consequence, verb] = rejection(request);
  const comment = h("textarea", { rows: 2, maxlength: 2000 }); // it outlasts its dialog, which Escape closes
  function askWhy() {
    dialog(
      title,
      [h("p", consequence), field("Why? (optional)", comment)],
      verb,
      () => send("reject", { comment: comment.value.trim() || null }),
      "danger",
    );
  }
  const reject = may("requests:answer") && opener("button.danger", `${verb}…`, askWhy, "reject");

  function question() {
    const choices = choicesOf(request.schema);
    if (choices)
      return [
        null,
        [
          choices.map((it) => button("button", it.label, () => send("answer", { answer: it.value }), "approve")),
          reject,
        ],
      ];
    const answer = schemaForm(request.schema ?? { type: "string" }, undefined, { label: "Your answer" });
    return [
      answer.element,
      [button("button.primary", "Send answer", () => send("answer", { answer: answer.read() }), "approve"), reject],
    ];
  }

  function unknownOutcome() {
    const result =
      request.schema &&
      request.schema.type !== "null" &&
      schemaForm(request.schema, undefined, { label: "Its result", required: request.needs_result });
    const why = h(
      "p",
      request.needs_result
        ? "If it happened, give its result: later steps or checks use it."
        : "If it happened, you may give its result.",
    );
    const happened = () => send("resolve", { happened: true, result: (result ? result.read() : null) ?? null });
    const what = request.details.undo ? "undo" : "call";
    const again = () =>
      dialog(
        `Make the ${what} again?`,
        h("p", "If it did take effect after all, it will take effect twice."),
        "It did not happen",
        () => send("resolve", { happened: false }),
        "danger",
      );
    return [
      result && h("div.stack", why, result.element),
      [button("button.primary", "It happened", happened, "approve"), opener("button", "It did not happen…", again)],
    ];
  }

  function approval() {
    const barred = whyNotApprove(request);
    const isEditable = ["call", "budget"].includes(topic) && Object.keys(request.arguments ?? {}).length > 0;
    const text = topic === "planner" && h("textarea", { rows: 2 });
    const approve = () => (text && text.value.trim() ? send("answer", { answer: text.value.trim() }) : send("approve"));
    const label =
      topic === "budget"
        ? `Raise it to ${Object.values(request.arguments)
            .map((it) => Number(JSON.stringify(it)))
            .join(", ")}`
        : (APPROVALS[topic] ?? "Approve");
    const said = h(
      "p",
      "Say so only if you have undone it by hand, or have checked that it never took effect. It is recorded as undone, on your word.",
    );
    const undoneByHand = () =>
      dialog("Record this call as undone?", said, "It is undone", () => send("resolve", { happened: true }), "danger");
    let edits;
    const buttons = [
      !barred && button("button.primary", label, approve, "approve"),
      !barred &&
        isEditable &&
        opener(
          "button",
          "Edit…",
          () =>
            editor(request, (edits ??= schemaForm(request.schema, request.arguments, { label: "Arguments" })), send),
          "edit",
        ),
      topic === "stale" && button("button", "Do it again", () => send("answer", { answer: "redo" })),
      topic === "undo" && opener("button", "It is undone already…", undoneByHand),
      reject,
      barred && h("span.muted", barred),
    ];
    return [text && field("A reply to the planner (optional)", text), buttons];
  }

  const event = () => [null, [reject, h("span.muted", "It goes on by itself when the event comes.")]];
  const [box, buttons] = (
    { clarification: question, unknown_outcome: unknownOutcome, event }[request.kind] ?? approval
  )();
  form.append(...[box, h("div.actions", buttons)].filter(Boolean));
  return form;
}
