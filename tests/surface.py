"""Lists all that programs and stores may rely on. To accept an addition: python tests/surface.py"""

import argparse
import ast
import dataclasses
import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

from outputs import of_outputs
from pydantic import BaseModel
from support import ROOT

from planrail import Plan, PlanrailError, Runtime, Tool
from planrail.checks.report import CallPreview, Estimate
from planrail.cli.parser import build_parser
from planrail.core import events
from planrail.core.planner_api import Meter, Refusal
from planrail.core.view import Reason, RunStatus, StepState
from planrail.evaluation.case_file import CaseFile
from planrail.journal.db.sqlite_schema import TABLES
from planrail.journal.memories import Memory
from planrail.journal.records import RunSummary
from planrail.planners.builtin.state_machine import Machine
from planrail.planners.registry import BUILT_IN
from planrail.planners.settings import ModelChoice
from planrail.project.config import Config
from planrail.project.server_settings import ServerSettings
from planrail.rollout.bundle import Bundle
from planrail.rollout.state import RolloutState
from planrail.runtime.run_request import RunRequest
from planrail.search.tree import Node
from planrail.server.app import build_app
from planrail.server.service import Service
from planrail.tools.spec import ToolSpec
from planrail.tools.tool import ToolOptions

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
MODULES = [
    "planrail",
    *(f"planrail.{name}" for name in ("evaluation", "learning", "search", "server", "solvers", "testing")),
    *(f"planrail.integrations.{name}" for name in ("langchain", "openai_agents", "pydantic_ai")),
]
# Programs read these, and never import them.
HANDED_OUT = [CallPreview, Estimate, Memory, Meter, Refusal, Node, RunSummary]
BUILT_BY_USERS = {
    "BlockingRuntime",
    "Case",
    "Catalog",
    "Fault",
    "Guard",
    "Guess",
    "Happened",
    "PlannerContext",
    "Principal",
    "RecordedModel",
    "Runtime",
    "ScriptedModel",
    "StepContext",
}


def signature(function):
    def shown(parameter):
        is_plain = parameter.default is parameter.empty or isinstance(parameter.default, str | int | float | None)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_plain else ...)

    kept = [shown(p) for p in inspect.signature(function).parameters.values() if p.name != "self" and p.name[0] != "_"]
    return str(inspect.Signature(kept)).replace("Ellipsis", "…")


def fields_of(kind):
    return [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]


def of_class(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("planrail")]
    yield f"class {name}({', '.join(base.__name__ for base in own[1:] if issubclass(base, Exception))})"
    fields = fields_of(kind) if dataclasses.is_dataclass(kind) else list(getattr(kind, "model_fields", ()))
    yield from (f"{name}.{field}" for field in fields if not is_a_frameworks_hook(kind, field))
    if kind.__name__ in BUILT_BY_USERS or issubclass(kind, Exception):
        yield f"{name}{signature(kind.__init__)}"
    for member in {member for base in own for member in vars(base) if not member.startswith(("_", "model_"))}:
        if member not in fields and kind is not ToolSpec and not is_a_frameworks_hook(kind, member):
            found = getattr(kind, member)
            yield f"{name}.{member}{signature(found) if inspect.isroutine(found) and callable(found) else ''}"


def is_a_frameworks_hook(kind, member):
    """Only the framework calls it, and may change it."""
    frameworks = ("pydantic_ai", "langchain")
    return any(base.__module__.startswith(frameworks) and hasattr(base, member) for base in kind.__mro__)


def of_python():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            found, name = getattr(module, name), f"{module.__name__}.{name}"
            yield from of_class(name, found) if inspect.isclass(found) else [f"{name}{signature(found)}"]
    yield from (f"{kind.__name__}.{field}" for kind in HANDED_OUT for field in fields_of(kind))
    yield f"Meter.charge{signature(Meter.charge)}"
    yield from (f"tool option {name}" for name in ToolOptions.__annotations__)
    for made in (Tool.from_schema(print, {"type": "object"}), PlanrailError("")):
        yield from (f"planrail.{type(made).__name__}.{name}" for name in vars(made) if name[0] != "_")
    kinds = {"reason": Reason, "step state": StepState, "request kind": events.RequestKind}
    names = {
        "run state": RunStatus,
        "planner": BUILT_IN,
        **{name: typing.get_args(kind) for name, kind in kinds.items()},
    }
    yield from (f"{name} {value}" for name, values in names.items() for value in values)


def of_commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from (command.prog, *of_commands(command))
        elif not isinstance(action, argparse._HelpAction) and action.help != argparse.SUPPRESS:
            choices = "|".join(action.choices or ())
            name = " ".join(action.option_strings) or action.metavar or ("" if choices else action.dest.upper())
            yield " ".join(filter(None, [parser.prog, name, choices]))


def of_document(prefix, kind, trail=()):
    for name, field in kind.model_fields.items():
        yield (key := f"{prefix}{field.alias or name}")
        for inner in shapes_in(field.annotation):
            if inner not in trail:
                yield from of_document(f"{key}.", inner, (*trail, kind))


def shapes_in(annotation):
    if inspect.isclass(annotation) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [shape for part in typing.get_args(annotation) for shape in shapes_in(part)]


def of_codes():
    """Those that the manual lists, as long as the source still has them."""
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    return [f"diagnostic {code}" for code in documented_codes() if f'"{code}"' in source]


def documented_codes():
    table = (ROOT / "docs/check.md").read_text(encoding="utf-8").partition("## Codes")[2]
    return [code for cell in re.findall(r"^\|([^|]*)", table, re.MULTILINE) for code in re.findall(r"`(\w+)`", cell)]


def of_routes():
    described = build_app(Service(Runtime(), "serve", ServerSettings(), RunRequest()), None).openapi()
    schemas = described["components"]["schemas"]
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} ?{it['name']}" for it in operation.get("parameters", ()) if it["in"] == "query")
            for name in re.findall(r"schemas/([\w-]+)", str(operation.get("requestBody"))):
                yield from (f"{route} .{field}" for field in schemas[name]["properties"])
            replies = [reply for status, reply in operation["responses"].items() if status.startswith("2")]
            yield from (f"{route} gives {name}" for name in re.findall(r"schemas/([\w-]+)", str(replies)))
    yield from (f"schema {name}.{field}" for name, schema in schemas.items() for field in schema.get("properties", ()))


def of_storage():
    yield from (f"table {table}" for table in TABLES)
    kinds = {name: kind for name, kind in events._KINDS.items() if issubclass(kind, events.Event)}
    yield from (f"event {name}" for name in kinds)
    yield from (f"event {name}.{field}" for name, kind in kinds.items() for field in fields_of(kind))
    yield from (f"bundle {field}" for field in fields_of(Bundle))


def surface():
    documents = {
        "planrail.yaml ": Config,
        "plan ": Plan,
        "case ": CaseFile,
        "rollout ": RolloutState,
        "model ": ModelChoice,
        "machine ": Machine,
    }
    keys = [key for prefix, kind in documents.items() for key in of_document(prefix, kind)]
    parts = [of_python(), of_commands(build_parser()), of_outputs(), of_codes(), keys, of_routes(), of_storage()]
    return sorted({line for part in parts for line in part})


def parameters_of(line):
    """A signature's positional and keyword-only parameters, each with its default or None, and its * and ** ones."""
    given = ast.parse(f"def f({line.partition('(')[2].replace('…', '...')}: pass").body[0].args
    names = [(it.arg, it in given.posonlyargs) for it in (*given.posonlyargs, *given.args)]
    defaults = [None] * (len(names) - len(given.defaults)) + [*map(ast.unparse, given.defaults)]
    keywords = {it.arg: d and ast.unparse(d) for it, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
    return list(zip(names, defaults, strict=True)), keywords, (bool(given.vararg), bool(given.kwarg))


def only_adds_options(new, old):
    """Whether both are signatures of one name, and every call that fitted the old one means the same in the new."""
    if not (re.fullmatch(r"[\w.]+\(.*\)", old) and new.startswith(old.partition("(")[0] + "(")):
        return False
    (positional, keywords, stars), (old_positional, old_keywords, old_stars) = parameters_of(new), parameters_of(old)
    added = [*positional[len(old_positional) :], *(keywords.items() - old_keywords.items())]
    return (
        positional[: len(old_positional)] == old_positional
        and keywords.items() >= old_keywords.items()
        and stars == old_stars
        and not (old_stars[0] and len(positional) > len(old_positional))
        and all(default is not None for _, default in added)
    )


def broken_promises(promised, now):
    return sorted(old for old in promised - now if not any(only_adds_options(new, old) for new in now))


if __name__ == "__main__":  # it only ever adds lines
    lines = {*SNAPSHOT.read_text(encoding="utf-8").splitlines(), *surface()}
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
