"""The tool with which an agent has several calls approved at once."""

from typing import Any

PLAN_TOOL = "submit_plan"
PLAN_DESCRIPTION = """\
Have several calls that need a person's approval checked and approved together, before you make any of them. It runs \
nothing. Once the plan is approved, make the calls yourself, with exactly the same arguments. Look up the values \
first: a call whose arguments are not all written out here needs its own approval later."""
PLAN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "required": ["goal", "steps"],
    "properties": {
        "goal": {"type": "string", "description": "What the plan is for, in a sentence for the approver."},
        "steps": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["id", "tool", "arguments"],
                "properties": {
                    "id": {"type": "string", "description": "A short name, of letters, digits and underscores."},
                    "tool": {"type": "string"},
                    "arguments": {"type": "object", "description": "${id.field} stands for an earlier step's result."},
                    "depends_on": {
                        "type": "array",
                        "items": {"type": "string"},
                        "description": "Ids of earlier steps.",
                    },
                },
            },
        },
    },
}
