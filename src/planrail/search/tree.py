"""What a search has looked at, and how to draw it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from planrail.text import printable, shorten

MAX_DRAWN = 500


@dataclass(eq=False)
class Node:
    """A state in the search tree. It has several parents only where thoughts were merged."""

    id: int
    state: Any
    parents: tuple["Node", ...] = field(default=(), repr=False)
    depth: int = 0
    value: float | None = None
    kept: bool = False  # the search chose to go on from it
    visits: int = 0
    reward: float = 0  # summed over its visits
    children: list["Node"] | None = field(default=None, repr=False)  # None until it is expanded

    @property
    def path(self) -> list["Node"]:
        nodes = [self]
        while nodes[-1].parents:
            nodes.append(nodes[-1].parents[0])
        return nodes[::-1]


@dataclass(frozen=True)
class Found:
    """A search's result. Unless its status is `solved`, `best` is only the highest valued state so far."""

    status: Literal["solved", "exhausted", "out_of_budget"]
    best: Node
    nodes: list[Node] = field(repr=False)
    calls: int
    limit: str | None = None  # the one that ran out

    @property
    def state(self) -> Any:
        return self.best.state

    def draw(self, format: Literal["text", "mermaid"] = "text") -> str:
        return drawn(self._rows(), format)

    def _rows(self) -> list[dict[str, Any]]:
        """Returns the best path, and the first of the other nodes, as plain data."""
        chosen = set(self.best.path)
        return [
            {
                "id": node.id,
                "parents": [parent.id for parent in node.parents],
                "label": shorten(str(node.state).rstrip().rpartition("\n")[2], 80) or "start",
                "value": node.value,
                "chosen": node in chosen,
            }
            for node in self.nodes
            if node.id < MAX_DRAWN or node in chosen
        ]


def drawn(rows: list[dict[str, Any]], format: str) -> str:
    return _mermaid(rows) if format == "mermaid" else _text(rows)


def last_tree(decisions: list[Any]) -> Any:
    """Finds the latest search tree in the decisions' notes, which other planners may have wrapped in their own."""
    found = decisions[::-1]
    while found:
        part = found.pop(0)
        if isinstance(part, dict):
            if "search_tree" in part:
                return part["search_tree"]
            found[:0] = [part.get(key) for key in ("notes", "own", "planner")]
    return None


def _caption(row: dict[str, Any]) -> str:
    return printable(row["label"]) + ("" if row["value"] is None else f"  [{row['value']:.3g}]")


def _text(rows: list[dict[str, Any]]) -> str:
    below: dict[int | None, list[dict[str, Any]]] = {}
    for row in rows:
        below.setdefault(row["parents"][0] if row["parents"] else None, []).append(row)
    lines = []
    stack = [(row, "", "") for row in below[None]]
    while stack:
        row, own, inherited = stack.pop()
        merged = f" (merges {len(row['parents'])})" if len(row["parents"]) > 1 else ""
        star = "* " if row["chosen"] else ""
        lines.append(f"{own}{star}{_caption(row)}{merged}")
        for number, child in enumerate(reversed(below.get(row["id"], []))):
            stack.append((child, inherited + ("├─ " if number else "└─ "), inherited + ("│  " if number else "   ")))
    return "\n".join(lines)


def _mermaid(rows: list[dict[str, Any]]) -> str:
    lines = ["flowchart TD"]
    shown = {row["id"] for row in rows}
    for row in rows:
        label = "".join(c if c.isalnum() or c in " .,()=+-/" else f"#{ord(c)};" for c in _caption(row))
        lines.append(f'  n{row["id"]}["{label}"]')
        lines += [f"  n{id} {'==>' if row['chosen'] else '-->'} n{row['id']}" for id in row["parents"] if id in shown]
    return "\n".join(lines)
