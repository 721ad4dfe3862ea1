"""What a plan has of Python's library, and for what it lacks, a way to write it."""

import ast
import math
from collections.abc import Iterable

from planrail.compiler import nodes
from planrail.compiler.nodes import Helper
from planrail.plans.python.functions import CONSTANTS, LIBRARY
from planrail.plans.python.patterns import FLAGS
from planrail.plans.python.standard_library import LAZY
from planrail.plans.python.syntax import function_name

_HOMES = {
    "datetime": ("datetime", "date", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "collections": ("Counter",),
    "": ("math", "statistics", "json", "re", "itertools", "textwrap", "fnmatch"),
}


def _dotted(name: str) -> str:
    home = next((home for home, names in _HOMES.items() if name.partition(".")[0] in names), "builtins")
    return f"{home}.{name}".lstrip(".")


FUNCTIONS = {_dotted(name): name for name in LIBRARY} | {"itertools.chain.from_iterable": "itertools.from_iterable"}
VALUES = {f"decimal.{name}": name for name in CONSTANTS} | {"datetime.UTC": "UTC", "datetime.timezone.utc": "UTC"}
NUMBERS = {"math.inf": float("inf"), "math.pi": math.pi} | {f"re.{name}": it for name, it in FLAGS.items()}
IMPORTABLE = {
    "datetime",
    "decimal",
    "collections",
    "math",
    "statistics",
    "json",
    "time",
    "operator",
    "typing",
    "planrail",
    "re",
    "itertools",
    "logging",
    "textwrap",
    "fnmatch",
    "contextlib",
}

IN_A_TOOL = "Do that in a tool, and call the tool here."
_AWARE = "It would depend on the machine's time zone. Write datetime.now(UTC), or datetime.now(UTC).date()."
_FOR_NAMES = {
    "builtins.print": "Give it only the values, and sep if you want one.",
    "itertools.count": "It can stand only as `for n in count(start)`.",
    "itertools.cycle": "Pick by position: items[n % len(items)], with n from enumerate() or a counter.",
    "itertools.islice": "Take a slice of a list.",
    "builtins.input": "Take it as a parameter, or wait for it with wait(event=…, timeout=…).",
    "builtins.getattr": 'Write value.field, or value.get("field") for a dict.',
    "builtins.hasattr": 'Write "field" in value.',
    "builtins.type": "Use isinstance(), or for an exception's name type(error).__name__.",
    "builtins.frozenset": "Use set() or tuple().",
    "builtins.pow": "Write a ** b.",
    "datetime.datetime.now": _AWARE,
    "datetime.datetime.today": _AWARE,
    "datetime.datetime.utcnow": _AWARE,
    "datetime.date.today": _AWARE,
    "collections.deque": "Use a list, with pop(0).",
    "collections.OrderedDict": "Use a dict, which keeps its order.",
    "asyncio": "Write a plain loop. Reads that do not depend on each other run in parallel by themselves.",
    "itertools": "Write a loop or a comprehension: [xs[i : i + n] for i in range(0, len(xs), n)] makes batches.",
    "io": "Build a list of lines, and join them.",
    "csv": "Join each row's fields yourself. Or: do that in a tool.",
    "graphlib": "Write a loop that takes those whose needs are done. Or: do that in a tool.",
    "functools": "Write a loop.",
    "re": "A plan has search, match, fullmatch, findall, finditer, split, sub, compile and escape.",
    "logging": "A plan has info(), warning() and the like, with no keywords. They go to the run's own log.",
    "random": "A plan must go the same way when it is resumed. Draw the value in a tool.",
    "uuid": "A plan must go the same way when it is resumed. Make the id in a tool.",
}
_FOR_SYNTAX: dict[type, tuple[str, str]] = {
    ast.With: ("with", "Write try and finally."),
    ast.AsyncWith: ("async with", "Write try and finally."),
    ast.AsyncFor: ("async for", "Have the tool return a list, and write for."),
    ast.Match: ("match", "Write if and elif."),
    ast.Global: ("global", "Return the value, and assign it where it is needed."),
    ast.Nonlocal: ("nonlocal", "Return the value, and assign it where it is needed."),
    ast.ClassDef: ("a class inside a function", "Move it to the top of the file."),
    ast.Yield: ("yield here", "Put it on a line of its own, outside any try, in a function that the plan calls."),
    ast.YieldFrom: ("yield here", "Put it on a line of its own, outside any try, in a function that the plan calls."),
    ast.Lambda: ("a lambda here", "Write a def. A lambda can be a key, or go to map() or filter()."),
    ast.TryStar: ("except*", "Write except."),
    ast.LShift: ("<<", "Multiply by a power of 2."),
    ast.RShift: (">>", "Divide by a power of 2, with //."),
}
_LAZY = {"zip", "enumerate", "reversed", "iter", ".items", ".keys", ".values", "re.finditer", ".finditer", *LAZY}
TAKE_ALL_ITEMS = {"list", "tuple", "set", "sorted", "min", "max", "dict", "Counter", ".join", ".extend", ".update"}
TAKE_ALL_ITEMS |= {f"statistics.{it}" for it in ("mean", "fmean", "median")}
_KEEP_WHAT_THEY_GET = {
    ".append",
    ".add",
    ".insert",
    ".setdefault",
    ".get",
    "str",
    "repr",
    "format",
    ".format",
    "record",
}


def for_name(dotted: str) -> str:
    return _FOR_NAMES.get(dotted) or _FOR_NAMES.get(dotted.partition(".")[0]) or IN_A_TOOL


def for_syntax(node: ast.AST) -> tuple[str, str]:
    what, hint = _FOR_SYNTAX.get(type(node), (f"this ({type(node).__name__})", IN_A_TOOL))
    return f"A plan cannot have {what}.", hint


def called(node: ast.AST) -> str:
    """The name of the library function that it calls, or a dot and the method's. Otherwise nothing."""
    if not isinstance(node, ast.Call):
        return ""
    return function_name(node) or (f".{node.func.attr}" if isinstance(node.func, ast.Attribute) else "")


def is_lazy(node: ast.AST) -> bool:
    """Whether it gives an iterator or a view, and not a value that could be stored."""
    return isinstance(node, ast.GeneratorExp) or nodes.calls_a_generator(node) or called(node) in _LAZY


def keeps_an_iterator(node: ast.AST) -> bool:
    """Whether one of its own parts is lazy, and is not used up there and then."""
    used: Iterable[ast.AST] = ()
    match node:
        case ast.For(_, source) | ast.comprehension(_, source) | ast.Starred(source) | ast.YieldFrom(source):
            used = [source]
        case ast.Assign([ast.Tuple() | ast.List()], source) | ast.AugAssign(_, _, source):
            used = [source]
        case ast.Call(target, given) if not isinstance(target, Helper) and called(node) not in _KEEP_WHAT_THEY_GET:
            takes_all = called(node) in (*TAKE_ALL_ITEMS, "sum")
            used = [it for it in given if takes_all or not nodes.calls_a_generator(it)]
        case ast.BinOp() | ast.Compare() | ast.Attribute():
            return any(map(nodes.calls_a_generator, ast.iter_child_nodes(node)))
    return any(is_lazy(part) and part not in used for part in ast.iter_child_nodes(node))
