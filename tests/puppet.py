"""A stand-in for a model that wants certain calls made, and says so in whichever form a prompt asks for."""

import json
import re

from support import plan, step

from planrail.models.base import Reply


def calls(*made):
    """A reply in the text form of tool calling, from pairs of a tool and its arguments."""
    return f"<tool_call>{json.dumps([{'name': name, 'arguments': given} for name, given in made])}</tool_call>"


def chain(wanted):
    steps = [step(f"s{n}", name, **given) for n, (name, given) in enumerate(wanted)]
    return [{**each, "depends_on": [f"s{n - 1}"] if n else []} for n, each in enumerate(steps)]


class Answering:
    """A model made of a function from the messages and the schema to a reply."""

    def __init__(self, answer):
        self.answer, self.requests = answer, []

    async def complete(self, messages, schema=None, max_tokens=None):
        self.requests.append(list(messages))
        reply = self.answer(messages, schema)
        if isinstance(reply, Reply):
            return reply
        return Reply(reply if isinstance(reply, str) else json.dumps(reply), 100, 10, 0.001)

    @property
    def prompts(self):
        return ["\n".join(message.text for message in request) for request in self.requests]


def made_in(prompt):
    """How many calls a search's prompt shows as made, really or in supposition."""
    return len(re.findall(r"^- \w+(: \w+\(| .* succeeded)", prompt, re.MULTILINE))


def puppet(wanted):
    def answer(messages, schema):
        asked = set((schema or {}).get("properties", ()))
        canned = {
            "steps": plan(*chain(wanted)),
            "milestones": {"milestones": [{"goal": "Do it"}]},
            "score": {"score": 5, "done": made_in(messages[-1].text) >= len(wanted)},
            "faults": {"faults": []},
            "on_track": {"why": "It is.", "on_track": True},
            "lesson": {"lesson": "Take care."},
        }
        if kinds := asked & canned.keys():
            return canned[kinds.pop()]
        if "Write the user's problem down" in messages[0].text:
            tasks = [
                {
                    "id": s["id"],
                    "duration": 5,
                    "after": s["depends_on"],
                    "call": {"tool": s["tool"], "arguments": s["arguments"]},
                }
                for s in chain(wanted)
            ]
            return {"kind": "schedule", "tasks": tasks}
        if "You explore" in messages[0].text:
            return calls(*wanted[made_in(messages[-1].text) :][:1])
        if "You reach the user's goal" not in messages[0].text:
            return calls(*wanted)
        made = sum(
            m.role == "user" and m.text.startswith("<tool_response>") and '"error"' not in m.text for m in messages
        )
        return calls(wanted[made]) if made < len(wanted) else "All done."

    return Answering(answer)
