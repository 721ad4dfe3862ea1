"""Work that rests on a resource which has since changed is redone, as a build system would redo it."""

from planrail.core.events import CallStarted, WentStale
from planrail.core.execution.scheduler import upstream_reads
from planrail.core.limits import stop
from planrail.core.turn import Work
from planrail.plans.facts import Fact
from planrail.plans.graph import Node
from planrail.text import listed
from planrail.tools.resources import PATH_SCHEMES, display, first_overlap, scheme_of

MAX_REFRESHES = 5  # in a row, with no word from a person


def to_watch(work: Work, node: Node, needs: list[Fact]) -> list[str]:
    """What the step's ancestors read, and what the steps that gave its preconditions rest on."""
    if not work.state.readers:
        return []
    watched = upstream_reads(work, node)
    for supplier in _suppliers(work, needs):
        watched = watched.union(work.watched.get(supplier.id, ()))
    return sorted(name for name in watched if scheme_of(name) in work.setup.versioned)


def _suppliers(work: Work, needs: list[Fact]) -> list[Node]:
    sources = [work.state.fact_sources.get(fact.atom) for fact in needs]
    return [work.graph.nodes[source.step] for source in sources if source and source.step in work.graph.nodes]


def redo_stale_work(work: Work, node: Node, needs: list[Fact], versions: dict[str, str]) -> bool:
    graph = work.graph
    stale: set[str] = set()
    changed: dict[str, None] = {}
    for resource, version in versions.items():
        for seen, readers in work.state.readers.get(resource, {}).items():
            for reader in map(graph.nodes.__getitem__, readers if seen != version else ()):
                if any(reader is end or graph.precedes(reader, end) for end in (node, *_suppliers(work, needs))):
                    stale.add(reader.id)
                    changed[resource] = None
    if not stale:
        return False
    if work.state.refreshes >= MAX_REFRESHES:
        names = listed(display(name, work.setup.folder) for name in changed)
        stop(work, "loop_detected", f"{names} changed again each time that the work on it was redone.", "halt")
        return True
    affected = graph.downstream(stale)
    work.emit(WentStale([other.id for other in graph.order if other.id in affected], list(changed)))
    work.outdated = True
    return True


def affected_by(work: Work, intent: CallStarted) -> list[str]:
    """The versioned resources that this call's declared writes may change."""
    writes = [name for name in intent.writes or () if scheme_of(name) in work.setup.versioned]
    if not any(scheme_of(name) in PATH_SCHEMES for name in writes):
        return writes
    index = work.state.read_paths
    read = [name for write in writes if index for name in index.overlapping(write)]
    read += [name for name in intent.versions or () if first_overlap([name], writes)]
    return list(dict.fromkeys([*writes, *read]))
