"""Work that rests on a resource which has since changed is redone, as a build system would redo it."""

from planrail.core.events import WentStale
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
        inherited = _upstream_reads(turn, node)
        turn.indexes.watched[node.id] = inherited if inherited.issuperset(step.reads) else inherited.union(step.reads)


def _upstream_reads(turn: TurnContext, node: Node) -> frozenset[str]:
    """Steps share one set where they can, so that a long chain does not copy it at each step."""
    sets = {id(reads): reads for step in node.follows if (reads := turn.indexes.watched.get(step))}
    return sets.popitem()[1] if len(sets) == 1 else frozenset().union(*sets.values())


def to_watch(turn: TurnContext, node: Node, needs: list[Fact]) -> Watchlist:
    """What the step's ancestors read, and what the steps that gave its preconditions rest on."""
    watched = _upstream_reads(turn, node)
    for supplier in _suppliers(turn, needs):
        watched = watched.union(turn.indexes.watched.get(supplier.id, ()))
    last, watchlist = turn.indexes.last_watched
    if last is not watched and last != watched:
        watchlist = Watchlist(name for name in watched if scheme_of(name) in turn.config.versioned)
    turn.indexes.last_watched = watched, watchlist
    return watchlist


def _suppliers(turn: TurnContext, needs: list[Fact]) -> list[Node]:
    sources = [turn.state.facts.sources.get(fact.atom) for fact in needs]
    return [turn.graph.nodes[source.step] for source in sources if source and source.step in turn.graph.nodes]


def redo_stale_work(turn: TurnContext, node: Node, needs: list[Fact], versions: dict[str, str]) -> bool:
    graph = turn.graph
    stale: set[str] = set()
    changed: dict[str, None] = {}
    all_readers = turn.state.resources.readers
    for resource, version in versions.items():
        by_version = all_readers.get(resource, {})
        if len(by_version) == 1 and version in by_version:
            continue
        for seen, readers in by_version.items():
            if seen == version:
                continue
            for reader in (graph.nodes[id] for id in readers):
                if any(reader is end or graph.precedes(reader, end) for end in (node, *_suppliers(turn, needs))):
                    stale.add(reader.id)
                    changed[resource] = None
    if not stale:
        return False
    if turn.state.resources.refreshes >= MAX_REFRESHES:
        names = listed(display(name, turn.config.folder) for name in changed)
        stop(turn, "loop_detected", f"{names} changed again each time that the work on it was redone.", "halt")
        return True
    affected = graph.downstream(stale)
    turn.emit(WentStale([other.id for other in graph.order if other.id in affected], list(changed)))
    turn.queues_dirty = True
    return True
