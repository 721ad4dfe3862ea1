"""A set of tools with every kind of risk, and a record of what they were asked to do."""

import copy
import functools
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from planrail import ToolFailed, tool


class Artifact(BaseModel):
    digest: str
    size: int
    files: list[str] = []


class Kit:
    def __init__(self):
        self.calls = calls = []

        @tool(risk="low")
        def echo(value: Any = None) -> Any:
            calls.append(("echo", value))
            return value

        @tool(risk="low")
        def fail(message: str = "no") -> str:
            calls.append(("fail", message))
            raise ToolFailed(message)

        @tool(risk="low", reads=["file:{source}"])
        def build(source: str) -> Artifact:
            """Build the source."""
            calls.append(("build", source))
            text = Path(source).read_text()
            return Artifact(digest=f"d-{text}", size=len(text))

        @tool(risk="low", effects=["tested({digest})"], success_criteria=["result"])
        def run_tests(digest: str) -> bool:
            calls.append(("run_tests", digest))
            return "broken" not in digest

        @tool(preconditions=["tested({digest})"], effects=["deployed({service})"], writes=["service:{service}"])
        def deploy(service: str, digest: str) -> str:
            """Put a tested artifact into production."""
            calls.append(("deploy", digest))
            return f"https://{service}.example"

        @tool(risk="high", outbound=True)
        def mail(to: str, body: str = "") -> str:
            calls.append(("mail", to))
            return f"sent to {to}"

        @tool(risk="high")
        def refund(amount: float) -> float:
            calls.append(("refund", amount))
            return amount

        @tool(risk="critical")
        def drop(table: str) -> None:
            calls.append(("drop", table))

        @tool(risk="medium", writes=["file:{path}"])
        def write(path: str, text: str) -> str:
            calls.append(("write", path))
            Path(path).write_text(text)
            return path

        def unbook(result, room):
            calls.append(("unbook", room))

        @tool(risk="medium", effects=["booked({room})"], compensate=unbook)
        def book(room: str) -> str:
            calls.append(("book", room))
            return f"booking-{room}"

        @tool(risk="medium")
        def note(text: Any) -> None:
            calls.append(("note", text))

        self.by_name = {
            t.name: t for t in (echo, fail, build, run_tests, deploy, mail, refund, drop, write, book, note)
        }

    @property
    def tools(self):
        return list(self.by_name.values())

    def change(self, name, **options):
        self.by_name[name] = self.by_name[name].with_options(**options)

    def add(self, made):
        self.by_name[made.name] = made
        return made

    def __iter__(self):
        return iter(self.tools)

    @property
    def names(self):
        return [name for name, _ in self.calls]

    def of(self, name):
        return [value for called, value in self.calls if called == name]


_first_kit = functools.cache(Kit)


def reused_kit():
    """A kit as new, without the cost of making its tools. All of these share one record, so use one at a time."""
    kit = copy.copy(_first_kit())
    kit.by_name = dict(kit.by_name)
    kit.calls.clear()
    return kit


RELEASE = [
    {"id": "build", "tool": "build", "arguments": {"source": "app.txt"}},
    {"id": "test", "tool": "run_tests", "arguments": {"digest": "${build.digest}"}},
    {
        "id": "deploy",
        "tool": "deploy",
        "arguments": {"service": "api", "digest": "${build.digest}"},
        "depends_on": ["test"],
    },
]
