"""Work that rests on a resource which has since changed is redone, as a build system would redo it."""

from planrail.core.events import CallStarted, WentStale
from planrail.core.execution.scheduler import upstream_reads
from planrail.core.limits import stop
from planrail.core.turn import TurnContext
from planrail.plans.facts import Fact
from planrail.plans.graph import Node
from planrail.text import listed
from planrail.tools.resources import PATH_SCHEMES, display, first_overlap, scheme_of

MAX_REFRESHES = 5  # in a row, with no word from a person


def to_watch(turn: TurnContext, node: Node, needs: list[Fact]) -> list[str]:
    """What the step's ancestors read, and what the steps that gave its preconditions rest on."""
    if not turn.state.resources.readers:
        return []
    watched = upstream_reads(turn, node)
    for supplier in _suppliers(turn, needs):
        watched = watched.union(turn.indexes.watched.get(supplier.id, ()))
    return sorted(name for name in watched if scheme_of(name) in turn.config.versioned)


def _suppliers(turn: TurnContext, needs: list[Fact]) -> list[Node]:
    sources = [turn.state.facts.sources.get(fact.atom) for fact in needs]
    return [turn.graph.nodes[source.step] for source in sources if source and source.step in turn.graph.nodes]


def redo_stale_work(turn: TurnContext, node: Node, needs: list[Fact], versions: dict[str, str]) -> bool:
    graph = turn.graph
    stale: set[str] = set()
    changed: dict[str, None] = {}
    for resource, version in versions.items():
        for seen, readers in turn.state.resources.readers.get(resource, {}).items():
            for reader in map(graph.nodes.__getitem__, readers if seen != version else ()):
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


def affected_by(turn: TurnContext, intent: CallStarted) -> list[str]:
    """The versioned resources that this call's declared writes may change."""
    writes = [name for name in intent.writes or () if scheme_of(name) in turn.config.versioned]
    if not any(scheme_of(name) in PATH_SCHEMES for name in writes):
        return writes
    index = turn.state.resources.read_paths
    read = [name for write in writes if index for name in index.overlapping(write)]
    read += [name for name in intent.versions or () if first_overlap([name], writes)]
    return list(dict.fromkeys([*writes, *read]))
