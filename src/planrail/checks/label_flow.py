"""The labels that each step's arguments will carry. The gate works them out again, on what has really run."""

from collections.abc import Iterable

from planrail.checks.situation import Situation
from planrail.plans.graph import Graph, Node, paths_in
from planrail.plans.references import Path
from planrail.policy.labels import Label, merge_labels, result_labels


class LabelFlow:
    def __init__(self, graph: Graph, situation: Situation) -> None:
        self._graph, self._situation = graph, situation
        self.on_arguments: dict[Node, list[Label]] = {}
        self._on_results: dict[Node, list[Label]] = {}
        self._on_items: dict[Node, list[Label]] = {}
        has_labelled_tools = any(spec.untrusted or spec.sensitive for spec in situation.specs.values())
        waits = any(node.step.wait for node in (*graph.order, *graph.inner.values()))
        if has_labelled_tools or waits or any(situation.labels.values()):
            for node in graph.order:
                self._add(node)

    def _add(self, node: Node) -> None:
        self._on_items[node] = self._in(node, node.item_data, is_its_list=True) if node.loops else []
        self._add_once(node)
        if node.step.repeat and self._on_results[node]:  # a round's item is made from the last one's result
            self._on_items[node] = merge_labels(self._on_items[node], self._on_results[node])
            self._add_once(node)

    def _add_once(self, node: Node) -> None:
        authors, step = self._situation.labels.get(node.root.id, []), node.step
        outer = self._on_item_at(node, is_its_list=True)
        labels = self.on_arguments[node] = merge_labels(authors, self._in(node, node.data), self._on_items[node], outer)
        if spec := self._situation.specs.get(step.tool or ""):
            labels = result_labels(spec, node.path, labels)
        elif step.wait and step.wait.event and not step.wait.trusted:
            labels = merge_labels(labels, [("untrusted", node.path)])
        elif node.body:
            for inner in node.body.order:
                self._add(inner)
            from_inside = Node(step, "", "compute", 0, owner=node)
            labels = merge_labels(authors, self._on_items[node], self._in(from_inside, paths_in(node.body.output)))
        self._on_results[node] = labels

    def labelled_arguments(self, node: Node) -> list[str]:
        """All are if their author had read a labelled result."""
        is_tainted = self._situation.labels.get(node.root.id)
        return [name for name, template in node.arguments.items() if is_tainted or self._in(node, paths_in(template))]

    def _in(self, node: Node, paths: Iterable[Path], *, is_its_list: bool = False) -> list[Label]:
        found = []
        for path in paths:
            if path.root == "item":
                found.append(self._on_item_at(node, is_its_list=is_its_list))
            elif path.root == "inputs":
                found.append(self._on_input(node, path))
            elif source := self._named(node, path.root):
                found.append(self._on_results.get(source, []))
        return merge_labels(*found)

    def _named(self, node: Node, id: str) -> Node | None:
        if found := self._graph.holding(node).nodes.get(id):
            return found
        return self._named(node.owner, id) if node.owner and node.owner.step.plan is None else None

    def _on_item_at(self, node: Node, *, is_its_list: bool) -> list[Label]:
        if node.loops and not is_its_list:
            return self._on_items.get(node, [])
        return self._on_item_at(node.owner, is_its_list=False) if node.owner and node.owner.step.plan is None else []

    def _on_input(self, node: Node, path: Path) -> list[Label]:
        owner = node.owner
        while owner and owner.step.plan is None:
            owner = owner.owner
        if owner is None:
            return []
        return self._in(
            owner, paths_in([part for name, part in owner.arguments.items() if path.segments[:1] in ((), (name,))])
        )
