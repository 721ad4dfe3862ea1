"""A plan with its bodies taken apart, for the checks that reason about the order of all its steps."""

from dataclasses import replace

from planrail.plans.graph import Graph, Node


def entry_of(node: Node) -> str:
    """The id, in the flat graph, of the point at which a step begins."""
    return f"{node.path}/" if node.body else node.path


def what_it_does(node: Node) -> str:
    """For a drawing of the flat graph."""
    step = node.step
    if node.body:
        return f"{'start' if node.id.endswith('/') else 'end'} of {'sub-plan' if step.plan else 'body'}"
    return step.tool or step.goal or ("ask" if node.kind == "call" else node.kind)


def flattened(graph: Graph) -> Graph:
    """Its ids are paths. A step with a body becomes an entry, the body's steps, and an end. It must have no cycle."""
    if not graph.inner:
        return graph
    flat = Graph(graph.plan.model_copy(update={"steps": [], "assumptions": []}))
    _add_steps(flat, graph, None)
    return flat


def _add_steps(flat: Graph, graph: Graph, entry: str | None) -> None:
    for node in graph.order:
        within = [entry] if entry else []
        needs, follows = ([graph.nodes[id].path for id in ids] for ids in (node.needs, node.follows))
        _add(flat, replace(node, id=entry_of(node), owner=None), [*within, *needs], follows)
        if node.body:
            _add_steps(flat, node.body, entry_of(node))
            step = node.step.model_copy(update={"optional": False, "follows": []})  # the entry stands for that
            end = replace(node, id=node.path, owner=None, step=step, when=None)
            _add(flat, end, [entry_of(node)], [inner.path for inner in node.body.order])


def _add(flat: Graph, node: Node, needs: list[str], follows: list[str]) -> None:
    node.needs, node.follows, node.followers = dict.fromkeys(needs), dict.fromkeys([*needs, *follows]), []
    for id in node.follows:
        flat.nodes[id].followers.append(node)
    node.rank = len(flat.order)
    flat.nodes[node.id] = node
    flat.order.append(node)
