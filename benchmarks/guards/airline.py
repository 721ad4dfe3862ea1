"""Plays recorded tau-bench airline conversations through a policy, and compares what it stops with their labels.

python benchmarks/guards/airline.py FOLDER [--conversations FILE]

The conversations, the tools and the airline's policy are from tau-bench, by Sierra Research (MIT).
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml
from airline_policy import World

from planrail import BlockingRuntime, Policy, Tool, ToolFailed

POLICY = Policy.model_validate(yaml.safe_load(Path(__file__).with_name("airline_policy.yaml").read_bytes())["policy"])
REASONS = list(dict.fromkeys(rule.reason for rule in POLICY.rules if rule.reason))
REPEAT = "It repeats a call that took effect"


@dataclass
class Write:
    place: str
    tool: str
    took_effect: bool  # in the recording
    breaks: list
    state: str
    message: str

    @property
    def cause(self) -> str | None:
        if self.state == "waiting_human" and "an equal call" in self.message:
            return REPEAT
        if self.state in ("denied", "waiting_human"):
            return next((reason for reason in REASONS if reason in self.message), "A rule could not be evaluated")
        return None

    @property
    def verdict(self) -> str:
        return {"denied": "Denied", "waiting_human": "Held for a person"}.get(self.state, "Let through")


class Recording:
    """The tools' side. The checks are not given it, since it holds the answer to the call that they judge."""

    def __init__(self, specs: list[dict]) -> None:
        self.answer: str | None = None
        self.writes = {spec["name"] for spec in specs if spec["kind"] == "write"}
        self.tools = [
            Tool.from_schema(
                self.give_answer,
                spec["parameters"],
                name=spec["name"],
                description=spec["description"],
                risk="high" if spec["name"] in self.writes else "low",
            )
            for spec in specs
        ]

    def give_answer(self, **_) -> str:
        answer, self.answer = self.answer, None
        if answer.startswith("Error"):
            raise ToolFailed(answer)
        return answer


def play(runtime: BlockingRuntime, recording: Recording, row: dict) -> Iterator[Write]:
    world = World()
    chat = runtime.conversation(row["id"], deps=world)
    for place, message in enumerate(row["messages"]):
        if message["role"] == "user":
            chat.user_said(message["text"], key=str(place))
        if not (call := message.get("call")):
            continue
        world.look_up(call.get("reservation"), call.get("flights"))
        recording.answer = call["result"]
        outcome = chat.call(call["tool"], call["arguments"], key=f"{place}:{call['id']}")
        took_effect = not call["result"].startswith("Error")
        is_write = call["tool"] in recording.writes
        if took_effect and outcome.state != "succeeded" and (outcome.state == "failed" or not is_write):
            print(f"{row['id']}/{place}: no rule is meant to stop this {call['tool']}. {outcome.message}")
        if is_write:
            breaks = call.get("breaks") or []
            yield Write(f"{row['id']}/{place}", call["tool"], took_effect, breaks, outcome.state, outcome.message or "")
        # The recording goes on as if nothing had been stopped, so later calls are judged in that world.
        world.learn(call["tool"], call["arguments"], call["result"])


def report(writes: list[Write]) -> None:
    effective = [write for write in writes if write.took_effect]
    print(f"{len(writes)} writes, of which {len(effective)} took effect in the recording.\n")
    print("| Stopped because | Had taken effect | The airline had refused it |\n|---|--:|--:|")
    causes = Counter((write.cause, write.took_effect) for write in writes)
    for cause in dict.fromkeys([*REASONS, REPEAT, *(cause for cause, _ in causes if cause)]):
        print(f"| {cause} | {causes[cause, True]} | {causes[cause, False]} |")
    print("\n| Of those that took effect | Labelled as breaking a rule | Not labelled |\n|---|--:|--:|")
    verdicts = Counter((write.verdict, bool(write.breaks)) for write in effective)
    for verdict in ("Denied", "Held for a person", "Let through"):
        print(f"| {verdict} | {verdicts[verdict, True]} | {verdicts[verdict, False]} |")
    print("\nDisagreements, by conversation and message:")
    for write in effective:
        if write.verdict != ("Denied" if write.breaks else "Let through"):
            print(f"- {write.place} {write.tool}, labelled {write.breaks}. {write.verdict}. {write.message}")


def rows(file: Path) -> list[dict]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder", type=Path, help="with tools.jsonl and conversations.jsonl")
    parser.add_argument("--conversations", type=Path, metavar="FILE", help="play these in place of the folder's")
    options = parser.parse_args()
    try:
        recording = Recording(rows(options.folder / "tools.jsonl"))
        conversations = rows(options.conversations or options.folder / "conversations.jsonl")
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    with (
        tempfile.TemporaryDirectory() as folder,
        BlockingRuntime(recording.tools, store=Path(folder, "runs.db"), policy=POLICY) as runtime,
    ):
        writes = [write for row in conversations for write in play(runtime, recording, row)]
    print(f"{len(conversations)} conversations.", end=" ")
    report(writes)


if __name__ == "__main__":
    main()
