"""The kinds of step, as a capable model is told them: each field's schema, with what it means."""

from typing import Any


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _object(description: str, required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "description": description, "properties": properties, "required": required}


_NUMBER = {"type": "number"}
_IDS = {"type": "array", "items": {"type": "string"}}

FIELDS: dict[str, dict[str, Any]] = {
    "id": _text("A short name, of letters, digits and underscores."),
    "tool": _text("The name of one of the tools. A step has this, or else one of the fields that stand in its place."),
    "arguments": {
        "type": "object",
        "additionalProperties": True,
        "description": '"${id}" is the result of the step id, and "${id.field}" a part of it. It is a path, never an '
        'expression. It may stand inside text: "Closed ${total} issues".',
    },
    "depends_on": _IDS | {"description": "Steps that must succeed first."},
    "when": _text(
        'A CEL condition on earlier steps, such as "steps.test.failed == 0". If false, the step is skipped, '
        "and so are those that depend on it."
    ),
    "for_each": {"description": 'A list, or a reference to one. The step is done for each "${item}", in parallel.'},
    "max_parallel": {"type": "integer", "description": "With for_each: 1 does the items one at a time, in order."},
    "on_item_failure": {
        "enum": ["fail", "stop", "continue"],
        "description": "With for_each. fail, the default: the other items go on, and then the step fails. stop: no "
        "more start. continue: the step succeeds, and its result lists only the items that did. The others are "
        "reported apart, with their errors.",
    },
    "repeat": _object(
        'For paging. "${item}" is start in the first round. next is CEL over that round\'s result, such as '
        "\"result.next_page\", and gives the next item, or null to end. The step's result lists every round's. Needing "
        "more than max rounds fails it. Guard a field that may be absent: has(result.next) ? result.next : null.",
        ["next", "max"],
        start={},
        next={"type": "string"},
        max={"type": "integer"},
    ),
    "poll": _object(
        "Repeat a call that only reads, every so many seconds for at most so many, until its success_criteria hold.",
        ["every", "for"],
        **{"every": _NUMBER, "for": _NUMBER},
    ),
    "success_criteria": _IDS | {"description": "CEL that the result must meet, such as \"result.state == 'done'\"."},
    "compute": _text(
        "In place of a tool: a CEL expression over steps, inputs, item and now, with no ${ }. Its value is the result. "
        "It has all of standard CEL, and flatten(), sortBy(x, key), slice(start, end), which may end past the list, "
        "distinct(), join(text), sum(list), math.round(n), timestamp(text) and duration('720h'), as in "
        "steps.pages.map(p, p.rows).flatten().filter(r, r.total > 100). / of two integers drops the remainder."
    ),
    "steps": {
        "type": "array",
        "items": {"type": "object", "additionalProperties": True},
        "description": "In place of a tool: several steps, of this same form, for each item or round. Their ids are "
        "their own, and they can refer to the steps outside.",
    },
    "output": {"description": 'With steps: the result for each item, such as "${item.id}". Otherwise it is null.'},
    "ask": _text(
        "In place of a tool: a prompt, with references in it, for a model that has no tools and sees nothing else. "
        "Use it to summarise, sort into kinds, or draft. The result is text, unless returns says otherwise."
    ),
    "returns": {"type": "object", "additionalProperties": True, "description": "With ask: its answer's JSON Schema."},
    "wait": _object(
        "In place of a tool: wait some seconds, or for an event with a timeout in seconds. The event's data is the "
        "result, and a time-out fails the step. Name only an event that the user has named.",
        [],
        seconds=_NUMBER,
        event={"type": "string"},
        timeout=_NUMBER,
    ),
    "plan": _text("In place of a tool: the name of a saved plan. Its inputs are the arguments."),
}
ONLY_IN_A_RUN = ("ask", "returns", "wait", "plan")


def step_schema(*, in_a_run: bool, saved: list[str]) -> dict[str, Any]:
    """`saved` describes the plans that a step may name."""
    left_out = (() if saved else ("plan",)) if in_a_run else ONLY_IN_A_RUN
    fields = {name: schema for name, schema in FIELDS.items() if name not in left_out}
    if "plan" in fields:
        fields["plan"] = _text(f"{FIELDS['plan']['description']} There are: {'; '.join(saved)}")
    return {"type": "object", "properties": fields, "required": ["id"], "additionalProperties": False}


def as_lines(schema: dict[str, Any]) -> str:
    """For a prompt, since a provider may not show a reply's schema to the model."""

    def form(field: dict[str, Any]) -> str:
        return f" {{{', '.join(field['properties'])}}}" if "properties" in field else ""

    return "\n".join(f"- {name}{form(field)}: {field['description']}" for name, field in schema["properties"].items())
