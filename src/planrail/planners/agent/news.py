"""Adds to the agent's history what came of its last reply, and all else that has happened since."""

from datetime import UTC, datetime
from typing import Any

from planrail import values
from planrail.core.planner_api import ChatNews, PlannerContext
from planrail.core.state.planning import PLAN_HAS_RUN, PLAN_OUTLASTED_ITS_TURN, LastDecision
from planrail.models.history import Entry, ModelCall
from planrail.planners.agent import plan_reports, results
from planrail.planners.agent.proposals import arguments_of
from planrail.planners.agent.toolbox import LOOKUPS, Toolbox
from planrail.planners.agent.transcript import Transcript
from planrail.planners.llm import prompts, tool_retrieval
from planrail.text import listed

_UNDER_WAY = ("running", "unknown")
_FOUND_AT_ONCE = 8
_AFTER_AN_ANSWER = (
    "A call that is pending is not made unless you repeat it. Do so, exactly as you first wrote it, unless the user "
    "has called it off."
)


class News:
    def __init__(self, context: PlannerContext, transcript: Transcript, toolbox: Toolbox) -> None:
        self._context, self._transcript, self._memo, self._toolbox = context, transcript, transcript.memo, toolbox
        self._last = LastDecision("refused") if transcript.is_revising else context._last
        self._untold = list(self._last.steps) if self._last else []
        self._notes: list[str | list[str]] = []
        self._returning: str | None = None  # if its last reply was a plan in Python, the step with the result

    def tell(self, answer: dict[str, Any] | None = None) -> None:
        """`answer` is for the one unanswered call, where the agent has it already."""
        context, transcript, calls = self._context, self._transcript, self._transcript.unanswered
        is_first = not transcript.entries
        earlier = self._memo.pop("open", [])
        self._note_an_earlier_plan()
        self._answer(calls, answer)
        if not calls and self._is_refused:
            self._notes.append(f"Your last reply was not accepted. {self._faults()}")
        if transcript.is_revising:
            self._memo["open"] = earlier
            said: list[Entry] = []
        elif context._news:
            said = self._of_a_conversation(context._news)
        else:
            said = self._of_a_run(list(context.steps) if is_first else earlier)
        if self._notes:  # before the user's words, which the model is to answer
            said[:1] = [{"role": "user", **(said[0] if said else {})}]
            said[0]["notes"] = [*self._notes, *said[0].get("notes", ())]
        transcript.add(*said)
        if not transcript.entries or transcript.entries[-1]["role"] == "assistant":
            transcript.add({"role": "user", "notes": ["Nothing new has happened. Go on."]})

    @property
    def _is_refused(self) -> bool:
        return self._last is not None and self._last.kind == "refused"

    def _faults(self) -> str:
        errors = [it for it in self._context.diagnostics if it.severity == "error"][:20]
        return "\n".join(
            prompts.at_its_line(it)
            if it.source
            else f"{f'Step {it.step}: ' if it.step else ''}{it.message} {it.hint}".rstrip()
            for it in errors
        )

    # Its own calls

    def _answer(self, calls: list[ModelCall], answer: dict[str, Any] | None) -> None:
        own = self._memo.pop("own", {})
        self._returning = self._memo.pop("returning", None)
        wanted = len(calls) - len(own)
        steps = self._untold if self._last and self._last.kind == "calls" and len(self._untold) == wanted else []
        for place, call in enumerate(calls):
            kind = own.get(str(place))
            if answer:
                fields = answer
            elif kind in LOOKUPS and not self._is_refused:
                fields = self._look_up(kind, arguments_of(call))
            elif kind is None and steps:
                fields = results.of_call(self._context, self._reported(steps.pop(0)))
            else:
                fields = self._of_anything_else(kind)
            self._transcript.add({"role": "tool", "id": call.id, "name": call.name, **fields})

    def _reported(self, id: str) -> str:
        if self._context.steps[id].state in _UNDER_WAY and not self._context._news:
            self._memo.setdefault("open", []).append(id)
        return id

    def _look_up(self, kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if kind == "read_result":
            return results.read(self._context, arguments)
        ranked = tool_retrieval.ranked(values.as_text(arguments.get("query", "")), self._context.tools)
        found = [spec.name for spec in ranked[:_FOUND_AT_ONCE]]
        self._memo["tools"] = list(dict.fromkeys([*self._memo.get("tools", ()), *found]))
        return {"result": f"The nearest, which are now listed: {listed(map(self._toolbox.name_of, found))}."}

    def _of_anything_else(self, kind: str | None) -> dict[str, Any]:
        context, last = self._context, self._last
        if self._is_refused:
            return {
                "result": f"Nothing was carried out, of this or of any call beside it.\n{self._faults()}",
                "failed": True,
            }
        if kind == "final_answer":
            return {"result": "The user has your answer."}
        if kind == "ask_user" and len(context.answers) > self._memo.get("answers", 0):
            self._memo["answers"] = len(context.answers)
            return {"result": context.answers[-1][1]}
        if self._returning and last and last.kind == "plan":
            return self._of_a_function(last, self._returning)
        if kind and last and last.kind == "plan":
            return self._of_a_wait(last) if kind == "wait_until" and len(self._untold) == 1 else self._of_a_plan(last)
        return {"result": "It was not carried out, since the work was interrupted first.", "failed": True}

    def _of_a_wait(self, last: LastDecision) -> dict[str, Any]:
        id = self._reported(self._untold.pop())
        step = self._context.steps[id]
        if last.remark == PLAN_OUTLASTED_ITS_TURN:
            note = "The wait was ended early, and nothing is being watched now. This is the last result."
            return results.of_call(self._context, id) | {"note": note}
        if last.remark and not last.remark.startswith(PLAN_HAS_RUN):  # each of its calls may well have succeeded
            latest = results.of_call(self._context, id)
            return latest | {"note": f"The condition was not met, and this is the last result. {last.remark}"}
        if step.state == "succeeded":
            return results.of_call(self._context, id) | {"note": "The condition is met."}
        return results.of_call(self._context, id)

    def _of_a_plan(self, last: LastDecision) -> dict[str, Any]:
        names = last.names or last.steps
        steps, self._untold = (
            [{"step": name, **self._step(id)} for name, id in zip(names, self._untold, strict=True)],
            [],
        )
        remark = last.remark
        if remark is None:
            is_whole = all(step["state"] in ("succeeded", "skipped") for step in steps)
            remark = PLAN_HAS_RUN if is_whole else "The plan stopped early. No more of its steps will begin."
        attached = [file for step in steps for file in step.pop("files", ())]
        return {"note": remark, **({"result": steps} if steps else {}), **({"files": attached} if attached else {})}

    def _of_a_function(self, last: LastDecision, returning: str) -> dict[str, Any]:
        ids, self._untold = self._untold, []
        if self._context._news:
            return plan_reports.of_a_turn(self._context, self._toolbox, ids, last.remark or "")
        if plan_reports.is_under_way(self._context, ids):
            self._memo["open_plan"] = [ids, returning]
        return plan_reports.of_a_run(self._context, self._toolbox, ids, returning)

    def _note_an_earlier_plan(self) -> None:
        """One in Python that had calls under way when it was reported."""
        ids, returning = self._memo.get("open_plan", ([], ""))
        if ids and not plan_reports.is_under_way(self._context, ids):
            report = plan_reports.of_a_run(self._context, self._toolbox, self._memo.pop("open_plan")[0], returning)
            self._notes.append(["Your plan's calls have now ended. In all:", values.dumps(report["result"])])

    def _step(self, id: str) -> dict[str, Any]:
        return results.of_step(self._context, self._reported(id), self._toolbox.name_of(self._context.steps[id].tool))

    def _note_steps(self, heading: str, ids: list[str]) -> None:
        steps = self._context.steps
        if shown := [id for id in dict.fromkeys([*self._untold, *ids]) if id in steps and steps[id].tool]:
            reports = [self._step(id) for id in shown]
            for report in reports:
                if report.pop("files", None):
                    report["note"] = f"{report.get('note', '')} Its files cannot be shown here.".strip()
            self._notes.append([heading, "\n".join(map(values.dumps, reports))])
            if self._context._news and self._context._news.awaits_a_repeat:
                self._notes.append(_AFTER_AN_ANSWER)

    # All else

    def _of_a_conversation(self, news: ChatNews) -> list[Entry]:
        self._notes += news.notes
        self._note_steps(
            "There is news of these calls, which were made earlier or by the application.", list(news.others)
        )
        self._note_if_changed("facts", self._facts())
        said = []
        for message in news.messages:
            entry: Entry = {"role": "user", "notes": [_time(message.at)], "text": message.text}
            said.append(entry | ({"files": message.files} if message.files else {}))
        if not said and news.others:
            self._notes.append("The user has not written since. Go on, and then tell the user how things stand.")
        return said

    def _of_a_run(self, steps: list[str]) -> list[Entry]:
        context, memo = self._context, self._memo
        is_first, said = "goal" not in memo, []
        if is_first:
            self._notes.append(_time(context.now))
        self._note_if_changed("advice", "\n".join(context._recalled))
        self._note_if_changed("inputs", ["The run's inputs:", results.of_inputs(context)] if context.inputs else None)
        self._note_if_changed("facts", self._facts() if is_first else None)
        self._note_steps(
            "These calls have been made, or were planned." if is_first else "There is news of earlier calls.", steps
        )
        if memo.get("goal") != (goal := values.digest([context.goal, context.achieve])[:12]):
            memo["goal"] = goal
            if not is_first:
                self._notes.append("The user has replaced the goal with this one.")
            if context.run_goal not in ("", context.goal):
                self._notes.append(
                    f"This is one part of a larger goal, and you do only this part. The whole: {context.run_goal}"
                )
            said.append(context.goal)
        promised = [
            *context.achieve,
            *([*context.plan.achieve, *context.plan.success_criteria] if is_first and context.plan else ()),
        ]
        if said and promised:
            self._notes.append(f"The run can succeed only if these then hold: {', '.join(dict.fromkeys(promised))}")
        said += context.constraints[memo.get("constraints", 0) :]
        self._notes += [
            f"A person was asked: {question}\nThey answered: {values.as_text(answer)}"
            for question, answer in context.answers[memo.get("answers", 0) :]
        ]
        memo["constraints"], memo["answers"] = len(context.constraints), len(context.answers)
        return [{"role": "user", "text": "\n".join(said)}] if said else []

    def _facts(self) -> str | None:
        """Only when the user speaks, since the model can tell from its own calls what they have changed."""
        context = self._context
        if context._news and not context._news.messages:
            return None
        return f"These facts hold: {listed(context.facts, 300)}" if context.facts else ""

    def _note_if_changed(self, name: str, note: str | list[str] | None) -> None:
        if note and self._memo.get(name) != (mark := values.digest(note)[:12]):
            self._memo[name] = mark
            self._notes.append(note)


def _time(at: float) -> str:
    return f"By the system's clock it is {datetime.fromtimestamp(at, UTC):%A %Y-%m-%d %H:%M} UTC."
