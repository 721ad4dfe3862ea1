"""Business keys: a tool's `once` key allows one effect, across all the runs in a store."""

from planrail import values
from planrail.core.call_equality import call_digest
from planrail.core.commands import MarkOnce
from planrail.core.events import Json
from planrail.core.execution.gate_outcomes import AlreadyDone, GateOutcome, Pending, Refused
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.state import Call
from planrail.core.turn import TurnContext


def mark(turn: TurnContext, key: str | None, *, takes_over: bool = False, undone: bool = False) -> None:
    """Stores what all this run's attempts under the key come to. It is free only if none may have taken effect."""
    if key is None:
        return
    attempts = turn.state.calls.by_once_key[key]
    holder = next((call for call in reversed(attempts) if call.is_in_effect), None)
    holder = holder or next((call for call in reversed(attempts) if call.may_be_in_effect), None)
    if holder:
        record: Json | None = _record(turn, holder)
    else:
        record = None if any(call.undone for call in attempts) else _left_by_another_run(attempts)
    turn.commands.append(MarkOnce(key, record, takes_over, undone, tuple(turn.state.earlier_runs)))


def _left_by_another_run(attempts: list[Call]) -> Json | None:
    return attempts[-1].intent.once_before


def _record(turn: TurnContext, call: Call) -> Json:
    state, intent = turn.state, call.intent
    record = {
        "tenant": state.tenant,
        "run": state.id,
        "step": call.task.key,
        "call": call.id,
        "digest": intent.digest,
        "requested": _requested(intent.tool, call.requested_arguments),
        "done": call.is_in_effect,
        "ended": not call.is_open,  # if it is in doubt, no request in this run will settle it
        "result": call.result,
    }
    spec = turn.config.spec(intent.tool)
    if call.outcome == "unstorable":
        record["error"] = call.error
    elif call.outcome == "returned" and spec and (complaint := spec._fault_in(call.result)):
        record["error"] = f"its result breaks the tool's schema: {complaint}"
    return record


def _requested(tool: str, arguments: Json) -> str:
    return values.digest([tool, arguments])


def _is_same_call(record: Json, call: ResolvedCall) -> bool:
    """Whatever the tool's version, and whatever ids were generated for it."""
    if record["digest"] in (call.digest, call_digest(call.spec.name, call.spec.version, call.requested)):
        return True
    return _requested(call.spec.name, call.requested) == record.get("requested")


def own_call(turn: TurnContext, record: Json) -> Call | None:
    is_own = turn.state.is_own(record["run"]) and "call" in record
    return turn.state.calls.all[record["call"]] if is_own else None


def _may_repeat(turn: TurnContext, record: Json, call: ResolvedCall) -> bool:
    """An equal idempotent call may, if the effect is in doubt or its own task is polling."""
    if not (call.spec.idempotent and record["digest"] == call.digest):
        return False
    own = own_call(turn, record)
    return not record["done"] or (own is not None and own.task is call.task)


def inherited(turn: TurnContext, call: ResolvedCall, record: Json | None) -> Json | None:
    """The record to put back if this attempt turns out to have done nothing."""
    if record is None or not _may_repeat(turn, record, call):
        return None
    if not turn.state.is_own(record["run"]):
        return record
    attempts = turn.state.calls.by_once_key.get(call.once or "")
    return _left_by_another_run(attempts) if attempts else None


def obstacle(turn: TurnContext, call: ResolvedCall, record: Json, roles: tuple[str, ...]) -> GateOutcome | None:
    """What the key's record means for the call. None if the call may go ahead."""
    key, where = call.once or "", f'step "{record["step"]}" of run {record["run"]}'
    if record["tenant"] != turn.state.tenant:  # neither its run nor its result may be shown
        return Refused("once", f"{key} is taken by a run of another tenant")
    if _may_repeat(turn, record, call):
        return None
    if not record["done"] and (said := _answer_on(record, call)):
        if not said["happened"]:
            return None
        record = record | {"done": True, "result": said["result"]}
        turn.commands.append(MarkOnce(key, record, takes_over=True))
    if record["done"]:
        if _is_same_call(record, call):
            return AlreadyDone(record)
        if call.spec.on_repeat == "skip":
            return AlreadyDone(record, f"it was not made, since {where} had done {key} with other arguments")
        return Refused("once", f"{key} has already been done, with other arguments, by {where}")
    if record.get("ended") and not turn.state.is_own(record["run"]):
        _ask_about(turn, record, call, roles)
        return Pending()
    return Refused("once", f"{key} is taken by {where}, whose outcome is unknown; resume that run, and answer it")


def _answer_on(record: Json, call: ResolvedCall) -> Json | None:
    """What a person has said of this very attempt."""
    said = call.task.once_answer
    return said if said and (said["run"], said["call"]) == (record["run"], record.get("call")) else None


def _ask_about(turn: TurnContext, record: Json, call: ResolvedCall, roles: tuple[str, ...]) -> None:
    other = "" if _is_same_call(record, call) else ", with other arguments,"
    doubt = "failed, and may or may not have taken effect"
    if "undone_by" in record:
        doubt = (
            f"took effect, and may or may not still be in effect: run {record['undone_by']} has undone its own attempt"
        )
    where = f'step "{record["step"]}" of run {record["run"]}'
    message = f"{call.once} is taken by {where}. Its call{other} {doubt}. Find out, then say which."
    turn.open_request(
        "once",
        message,
        task=call.task.key,
        tool=call.spec.name,
        arguments=call.arguments,
        risk=call.spec.risk,
        roles=list(roles) or None,
        details={"key": call.once, **{name: record[name] for name in ("run", "step", "call")}},
    )
