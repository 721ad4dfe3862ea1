"""The functions that the agent's model is offered: the user's tools, and a few that the agent answers itself."""

from collections.abc import Sequence
from typing import Any, Literal

from planrail.core.planner_api import PlannerContext
from planrail.models.base import Function, provider_names
from planrail.planners import decisions
from planrail.planners.llm import prompts, tool_calling
from planrail.plans.facts import Fact, parse_fact
from planrail.text import listed
from planrail.tools.spec import ToolSpec

Own = Literal[
    "read_result", "find_tools", "submit_plan", "achieve", "wait_until", "ask_user", "give_up", "final_answer"
]
LOOKUPS = ("read_result", "find_tools")  # these may stand beside other calls


def _object(required: Sequence[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


_ARGUMENTS = {"type": "object", "additionalProperties": True}
_OWN: dict[Own, tuple[str, dict[str, Any]]] = {
    "read_result": (
        "Read part of a result that was too large to show. Use it only for a result that came with a reference.",
        _object(
            ["reference"],
            reference=_text(
                "The reference that was given, or a part of it, such as ${search-2.items[0]}. [-1] is the last item."
            ),
            start={"type": "integer", "description": "The character to start from, to read on in a long value."},
        ),
    ),
    "find_tools": (
        "Search for tools that are not listed yet. Those that are found can then be called.",
        _object(["query"], query=_text("What the tool should do.")),
    ),
    "submit_plan": (
        "Run several calls as one plan. It is checked whole before any step runs, the calls that need approval get "
        "it together, and a step that fails stops it. You get each step's result. Use it for two or more "
        "risky calls, or for work on many items; make a single call directly. "
        "Steps run at the same time, unless one refers to another or lists it in "
        "depends_on. Look values up first where you can: a risky call whose arguments come from another step needs "
        "an approval of its own.",
        _object(
            ["goal", "steps"],
            goal=_text("What the plan is for, in a sentence for the approver."),
            steps={"type": "array"},
        ),
    ),
    "achieve": (
        "Name the facts that must hold, and a solver writes the plan: it finds the calls, their order, and the "
        "look-ups that give their arguments. Use it where the order is hard to see, and otherwise write the calls "
        "yourself. The plan is checked whole, and approved together. You get each step's result.",
        _object(
            ["facts"],
            facts={
                "type": "array",
                "minItems": 1,
                "items": _text('Such as "predicate(object)" or "not predicate(a, b)".'),
            },
        ),
    ),
    "wait_until": (
        "Wait for something, by repeating a call that only reads until its result meets a condition. Use this "
        "instead of repeating the call yourself, which is stopped as a loop. You get the last result.",
        _object(
            ["tool", "arguments", "condition", "every_seconds", "for_seconds"],
            tool=_text("The name of one of the tools."),
            arguments=_ARGUMENTS,
            condition=_text(
                'CEL over `result`, such as result.status != "running", or result.contains("done") for text. Use only '
                "fields that you know of: if in doubt, make the call once first. "
                "Let it hold for a bad ending too."
            ),
            every_seconds={"type": "number", "minimum": 0.1},
            for_seconds={"type": "number", "description": "When to give up."},
        ),
    ),
    "ask_user": (
        "Ask the user for something that no tool can find.",
        _object(["question"], question={"type": "string"}),
    ),
    "give_up": (
        "Stop, because the tools cannot reach the goal, or the evidence is too thin.",
        _object(["reason"], reason=_text("For the user: why, and what was and was not done.")),
    ),
}
_PLAN_IN_PYTHON = """\
Run a Python function, def plan(), that calls the tools. The calls that need approval get it together where their \
arguments are known, and an exception that is not caught stops it. You get only what it returns, and which calls with \
side effects were made. Use it for two or more risky calls, for work on many items, or to filter large results; make \
a single call directly. The tools need no import, and have the same parameters as when you call them yourself.
"""
_CODE = _object(
    ["goal", "code"],
    goal=_OWN["submit_plan"][1]["properties"]["goal"],
    code=_text("The source. The function has a parameter only for an input of the run that it uses."),
)


class Toolbox:
    """The same tools give the same functions in the same order, since a provider's cache starts with them."""

    def __init__(
        self,
        context: PlannerContext,
        shown: Sequence[str] | None,
        *,
        plans: bool,
        is_small: bool,
        step: dict[str, Any],
        guide: str | None,
    ) -> None:
        """`shown` names the tools to list, or is None for all. `step` is the schema of a plan's step.

        With a `guide` to the subset, plans are asked for in Python.
        """
        self.step_fields, self._step = list(step["properties"]), step
        specs, self.is_small = {spec.name: spec for spec in context.tools}, is_small
        self._aliases = provider_names(list(specs))
        self._tools = {alias: name for name, alias in self._aliases.items()}
        listed_specs = list(specs.values()) if shown is None else [specs[name] for name in shown if name in specs]
        plans = plans and not is_small
        wanted: dict[Own, bool] = {
            "submit_plan": plans and any(guide or spec.has_side_effects for spec in specs.values()),
            "achieve": plans and any(spec.effects for spec in specs.values()),
            "wait_until": not is_small and not all(spec.has_side_effects for spec in specs.values()),
            "read_result": bool(specs) and not is_small,
            "find_tools": shown is not None,
            "ask_user": context._news is None,
            "give_up": context._news is None,
            "final_answer": context.output_schema is not None,
        }
        self.names: dict[str, str] = {kind: decisions.free_id(kind, self._tools) for kind, on in wanted.items() if on}
        self._kinds: dict[str, Any] = {name: kind for kind, name in self.names.items()}
        self._guide = guide if wanted["submit_plan"] else None
        self._classes, self._results = _result_types(listed_specs) if self._guide else ("", {})
        self.functions = [
            self._function(spec, with_returns=wanted["submit_plan"] or wanted["wait_until"]) for spec in listed_specs
        ]
        self.functions += [self._own_function(kind, context) for kind, on in wanted.items() if on]

    @property
    def takes_python(self) -> bool:
        return self._guide is not None

    def kind_of(self, name: str) -> Own | None:
        kind: Own | None = self._kinds.get(name)
        return kind

    def tool_named(self, name: Any) -> Any:
        """A name that is no tool's stays as it is, for the runtime to refuse."""
        return self._tools.get(name, name) if isinstance(name, str) else name

    def name_of(self, tool: str | None) -> str:
        return self._aliases.get(tool or "", tool or "")

    def _function(self, spec: ToolSpec, *, with_returns: bool) -> Function:
        lines = [spec.description.strip()]
        if spec.name in self._results:
            lines.append(self._in_a_plan(spec))
        elif with_returns and spec.returns and (spec.gives.fields or "array" in spec.gives.types):
            lines.append(f"Returns {prompts.type_of(spec.gives)}.")
        if spec.preconditions:
            lines.append(f"It can be called only while this holds: {', '.join(spec.preconditions)}.")
        if spec.success_criteria:
            lines.append(f"It counts as failed unless: {' and '.join(spec.success_criteria)}.")
        if spec.effects:
            lines.append(f"Once it has succeeded, this holds: {', '.join(spec.effects)}.")
        parameters = {"type": "object", "properties": {}, **tool_calling.without_titles(spec.parameters)}
        return Function(self._aliases[spec.name], "\n".join(filter(None, lines)), parameters)

    def _in_a_plan(self, spec: ToolSpec) -> str:
        from planrail.compiler.callable_tools import dotted_name

        name, result = dotted_name(spec.name), self._results[spec.name]
        said = [f"Returns {result}."] * (result != "Any") + [f"In a plan: {name}()."] * (
            name != self._aliases[spec.name]
        )
        return " ".join(said)

    def _own_function(self, kind: Own, context: PlannerContext) -> Function:
        if kind == "final_answer":
            return Function(self.names[kind], "Give your final answer.", _as_parameters(context.output_schema or {}))
        description, parameters = _OWN[kind]
        if kind == "submit_plan":
            risky = [self._aliases[spec.name] for spec in context.tools if spec.risk in ("high", "critical")]
            which = f"The risky tools: {listed(risky, 40)}." if risky else ""
            if self._guide:
                classes = self._classes and f"The records that tools return:\n{self._classes}"
                description = "\n".join(filter(None, [_PLAN_IN_PYTHON + self._guide, which, classes]))
                return Function(self.names[kind], description, _CODE)
            steps = {"type": "array", "items": self._step}
            parameters = parameters | {"properties": parameters["properties"] | {"steps": steps}}
            description = f"{description} {which}".rstrip()
        elif kind == "achieve":
            made = (Fact(parse_fact(effect).atom) for spec in context.tools for effect in spec.effects)
            facts = listed(dict.fromkeys(map(str, made)), 60)
            description += f" The facts that tools change, with a value for each {{name}}: {facts}."
        return Function(self.names[kind], description, parameters)


def _result_types(specs: list[ToolSpec]) -> tuple[str, dict[str, str]]:
    from planrail.compiler.stubs import results_for_a_model

    return results_for_a_model(specs)


def is_wrapped(schema: dict[str, Any]) -> bool:
    """A function's parameters are an object, so any other output goes inside one, as "value"."""
    return schema.get("type") != "object"


def _as_parameters(schema: dict[str, Any]) -> dict[str, Any]:
    if not is_wrapped(schema):
        return schema
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return _object(["value"], value={name: part for name, part in schema.items() if name != "$defs"}) | definitions
