"""Work that rests on a resource which has since changed is redone, as a build system would redo it."""

from planrail.core import scopes
from planrail.core.events import WentStale
from planrail.core.execution.order import comes_before
from planrail.core.limits import stop
from planrail.core.queues import Watchlist
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.facts import Fact
from planrail.plans.graph import Node
from planrail.text import listed
from planrail.tools.resources import display, scheme_of

MAX_REFRESHES = 5  # in a row, with no word from a person


def note_reads(turn: TurnContext, node: Node, step: Task) -> None:
    if turn.state.resources.readers:
        inherited = _upstream_reads(turn, node, step)
        turn.indexes.watched[step.key] = inherited if inherited.issuperset(step.reads) else inherited.union(step.reads)


def _upstream_reads(turn: TurnContext, node: Node, task: Task) -> frozenset[str]:
    """Steps share one set where they can, so that a long chain does not copy it at each step."""
    plan, watched = turn.state.plan, turn.indexes.watched
    beside = plan.beside(task)
    found = [watched.get(beside[step].key) for step in node.follows]
    if task.scope and node.owner:
        found.append(_upstream_reads(turn, node.owner, task.scope))
    if node.step.repeat and task.index:
        found.append(frozenset(plan.step_of(task).reads))
    sets = {id(reads): reads for reads in found if reads}
    return sets.popitem()[1] if len(sets) == 1 else frozenset().union(*sets.values())


def to_watch(turn: TurnContext, task: Task, needs: list[Fact]) -> Watchlist:
    """What the step's ancestors read, and what the steps that gave its preconditions rest on."""
    watched = _upstream_reads(turn, turn.node_of(task), task)
    for supplier in _suppliers(turn, needs):
        watched = watched.union(_rests_on(turn, supplier))
    last, watchlist = turn.indexes.last_watched
    if last is not watched and last != watched:
        watchlist = Watchlist(name for name in watched if scheme_of(name) in turn.config.versioned)
    turn.indexes.last_watched = watched, watchlist
    return watchlist


def _rests_on(turn: TurnContext, step: Task) -> frozenset[str]:
    """The steps of a body that has ended are not in the index, but the step that has the body is."""
    keys = (task.step for task in reversed(scopes.lineage(step)))
    return next((turn.indexes.watched[key] for key in keys if key in turn.indexes.watched), frozenset())


def _suppliers(turn: TurnContext, needs: list[Fact]) -> list[Task]:
    tasks, sources = turn.state.plan.tasks, [turn.state.facts.sources.get(fact.atom) for fact in needs]
    return [tasks[source.step] for source in sources if source and source.step in tasks]


def redo_stale_work(turn: TurnContext, task: Task, needs: list[Fact], versions: dict[str, str]) -> bool:
    tasks, resources = turn.state.plan.tasks, turn.state.resources
    stale: list[Task] = []
    changed: dict[str, None] = {}
    for resource, version in versions.items():
        by_version = resources.readers.get(resource, {})
        if len(by_version) == 1 and version in by_version:
            continue
        for seen, readers in by_version.items():
            if seen == version:
                continue
            for reader in map(tasks.__getitem__, readers):
                if any(_rests_on_step(turn, end, reader) for end in (task, *_suppliers(turn, needs))):
                    stale.append(reader)
                    changed[resource] = None
    if not stale:
        return False
    scope, steps = _to_redo(turn, task, stale)
    if (resources.refreshes_inside.get(scope.key, 0) if scope else resources.refreshes) >= MAX_REFRESHES:
        names = listed(display(name, turn.config.folder) for name in changed)
        stop(turn, "loop_detected", f"{names} changed again each time that the work on it was redone.", "halt")
        return True
    turn.emit(WentStale(steps, list(changed)))
    turn.queues_dirty = True
    return True


def _rests_on_step(turn: TurnContext, task: Task, step: Task) -> bool:
    return task.step == step.key or comes_before(turn, step, task)


def _to_redo(turn: TurnContext, task: Task, stale: list[Task]) -> tuple[Task | None, list[str]]:
    """The innermost body that holds the task and all the stale steps, if any does, and the steps to redo in it.

    So one item's stale work is redone for that item alone, and a body that has ended is redone whole.
    """
    lineages = [scopes.lineage(each) for each in (task, *stale)]
    depth = 0
    while all(depth + 1 < len(chain) and chain[depth] is lineages[0][depth] for chain in lineages):
        depth += 1
    first = lineages[0][depth]
    graph, beside = turn.graph.holding(turn.node_of(first)), turn.state.plan.beside(first)
    affected = graph.downstream({turn.node_of(chain[depth]).id for chain in lineages[1:]})
    return first.scope, [beside[node.id].key for node in graph.order if node.id in affected]
