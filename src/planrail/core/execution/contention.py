"""How the calls of one run get in each other's way: by the resources that they use, and the facts that they change."""

from planrail.checks.situation import Level, Position
from planrail.core import scopes
from planrail.core.events import CallStarted
from planrail.core.execution.resolved_call import ResolvedCall
from planrail.core.queues import BusyResource, ResourceClaim, Watchlist
from planrail.core.state import ENDED, Call, Task
from planrail.core.turn import TurnContext
from planrail.tools.resources import PATH_SCHEMES, first_overlap, scheme_of


def busy_resource(turn: TurnContext, call: ResolvedCall, watched: Watchlist) -> BusyResource | None:
    """One at a time on a resource. A probe counts as a read, or the run's own write would look like an outside one."""
    if not (call.reads or call.writes or watched.names):
        return None
    claims, optimistic = _claims(turn), call.optimistic
    if watched.names:
        for written in (name for claim in claims for name in claim.writes):
            if found := watched.overlapping(written):
                return BusyResource(found[0], "probe", optimistic)
    for claim in claims:
        if not (optimistic and claim.optimistic) and (name := first_overlap(call.writes, claim.writes)):
            return BusyResource(name, "write", optimistic)
        if not optimistic and (name := first_overlap(call.reads, claim.writes)):
            return BusyResource(name, "read", optimistic)
        if not claim.optimistic and (name := first_overlap(call.writes, claim.reads)):
            return BusyResource(name, "write", optimistic)
    for probed in dict.fromkeys(claim.watched for claim in claims if not claim.optimistic):
        if name := next(filter(probed.overlapping, call.writes), None):
            return BusyResource(name, "write", optimistic)
    return None


def position_of(turn: TurnContext, task: Task) -> Position:
    return [Level(it.scope.key if it.scope else "", turn.node_of(it), it.index) for it in scopes.lineage(task)]


def _claims(turn: TurnContext) -> list[ResourceClaim]:
    claims = list(turn.outstanding.tickets.values())
    for other in turn.state.calls.running.values():
        optimistic = other.task.is_optimistic(turn.config.spec(other.intent.tool))
        claims.append(ResourceClaim(other.intent.reads or [], other.intent.writes or [], optimistic))
    return claims


def affected_by(turn: TurnContext, intent: CallStarted) -> list[str]:
    """The versioned resources that this call's declared writes may change."""
    writes = [name for name in intent.writes or () if scheme_of(name) in turn.config.versioned]
    if not any(scheme_of(name) in PATH_SCHEMES for name in writes):
        return writes
    index = turn.state.resources.read_paths
    read = [name for write in writes if index for name in index.overlapping(write)]
    read += [name for name in intent.versions or () if first_overlap([name], writes)]
    return list(dict.fromkeys([*writes, *read]))


def note_pending_effects(turn: TurnContext, call: Call) -> None:
    spec, arguments = turn.config.spec(call.intent.tool), call.intent.arguments
    if spec and spec.effects and call.intent.undoes is None:
        as_written = spec.makes(arguments | call.requested) if call.requested else []
        for fact in {*spec.makes(arguments), *as_written}:
            turn.indexes.pending_effects.setdefault(fact, []).append(call)


def threats_to_preconditions(turn: TurnContext, call: ResolvedCall) -> list[Call]:
    """A call's effects are recorded when its task ends, and until then their opposites still seem to hold."""
    for fact in call.needs:
        if others := turn.indexes.pending_effects.get(fact.negated()):
            others[:] = [other for other in others if _may_yet_change_facts(turn, other)]
            if any(other.task is not call.task for other in others):
                return others
    return []


def _may_yet_change_facts(turn: TurnContext, call: Call) -> bool:
    state, task = turn.state, call.task
    is_unsettled = call.is_open or call.id in state.calls.doubtful
    return is_unsettled and state.plan.tasks.get(task.key) is task and task.state not in ENDED
