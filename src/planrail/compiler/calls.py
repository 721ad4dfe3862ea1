"""Resolves a call: of a tool, of one of Planrail's steps, of the source's own function or class, or of the library."""

import ast
import dataclasses
import enum
import sys
import types
import typing
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from typing_extensions import is_typeddict

from planrail import values
from planrail.compiler import nodes, subset
from planrail.compiler.annotations import UnusableType, last_name, schema_of
from planrail.compiler.modules import Definition, Imported, Live, Meaning, Written, tool_in
from planrail.compiler.nodes import Helper, StepCall
from planrail.compiler.resolution import Scope, defaults_of, parameters_of
from planrail.compiler.shapes import shape_of
from planrail.errors import InputError, class_names
from planrail.plans.python import stored
from planrail.plans.python.failures import EXCEPTIONS
from planrail.plans.python.functions import TESTABLE_TYPES
from planrail.plans.python.methods import METHODS, OF_TEXT
from planrail.plans.python.writing import call, dict_of, literal, name, rebuilt
from planrail.text import misspelling_of, suggest
from planrail.tools.schemas import Schema
from planrail.tools.spec import ToolSpec

if TYPE_CHECKING:
    from planrail.compiler.resolution import Resolver

_UNIONS = (typing.Union, types.UnionType)
_PLAIN = (str, int, float, bool, type(None), Decimal, date, datetime)
_LOGGING = {f"logging.{level}" for level in ("debug", "info", "warning", "error", "exception", "critical")}


class Calls:
    def __init__(self, resolver: "Resolver") -> None:
        self._resolver, self._refusal = resolver, resolver.refusal
        self._helpers: dict[Written, tuple[ast.FunctionDef, int] | None] = {}
        self._passed_on: set[ast.expr] = set()  # what a step is given as it stands

    def resolve(self, node: ast.Call, scope: Scope, *, is_awaited: bool = False) -> ast.expr:
        resolver = self._resolver
        meaning = resolver.meaning_of(node.func, scope)
        if spec := tool_in(resolver.program, meaning):
            if scope.is_async and not is_awaited and resolver.program.tools.is_async(spec):
                raise self._refusal(f"{spec.name} is async, and Python would not run it as it stands.", "Write await.")
            return self._tool(spec, node, scope)
        if isinstance(meaning, Written) and isinstance(meaning.node, Definition):
            if isinstance(meaning.node, ast.AsyncFunctionDef) and not is_awaited:
                raise self._refusal(
                    f"{meaning.name} is async, and Python would not run it as it stands.", "Write await."
                )
            return self._helper(meaning, node, scope)
        if names := self._exception_names(meaning):
            self._require_plain(node, keywords=False)
            return call("exception", literal(names), *resolver.expressions(node.args, scope))
        if isinstance(meaning, Imported):
            return self._imported(meaning.dotted, node, scope)
        if isinstance(meaning, Live) or (isinstance(meaning, Written) and isinstance(meaning.node, ast.ClassDef)):
            return self._instance(meaning, node, scope)
        if meaning is None and isinstance(node.func, ast.Attribute):
            return self._method(node, node.func, scope)
        if isinstance(node.func, ast.Name) and meaning is None and not scope.variable(node.func.id):
            raise self._no_such_tool(node.func.id, scope)
        raise self._refusal("A plan can call only what it names directly.", "Choose between the calls with if.")

    def _no_such_tool(self, dotted: str, scope: Scope) -> InputError:
        undefined = self._resolver.not_defined(dotted, scope)
        if undefined.hint.startswith("Add:"):
            return undefined
        tools = self._resolver.program.tools.names
        return self._refusal(f'There is no tool "{dotted}".', suggest(dotted, tools, "Or load the tool."))

    def _require_plain(self, node: ast.Call, *, keywords: bool = True) -> None:
        if any(isinstance(it, ast.Starred) for it in node.args) or any(it.arg is None for it in node.keywords):
            raise self._refusal("A plan cannot spread arguments into this call with * or **.", "Write each one out.")
        if node.keywords and not keywords:
            raise self._refusal(f"{last_name(node)} takes no keywords in a plan.", "Give its arguments by position.")

    def _bound(self, node: ast.Call, parameters: list[str], *, known: list[str] | None = None) -> dict[str, ast.expr]:
        """In the order that they are evaluated. `known` has all the names, where others are no fault here."""
        self._require_plain(node)
        if len(node.args) > len(parameters):
            problem = f"{last_name(node)} takes {len(parameters)} by position, and is given {len(node.args)}."
            raise self._refusal(problem, f"Its parameters: {', '.join(known or parameters) or 'none'}.")
        given = dict(zip(parameters, node.args, strict=False))
        for keyword in node.keywords:
            if (key := keyword.arg or "") in given:
                raise self._refusal(f'{last_name(node)} is given "{key}" twice.', "Give it once.")
            if known is not None and key not in known:
                raise self._refusal(f'{last_name(node)} has no parameter "{key}".', suggest(key, known, "Remove it."))
            given[key] = keyword.value
        return given

    def _require(self, node: ast.Call, given: dict[str, ast.expr], required: list[str]) -> None:
        if missing := [key for key in required if key not in given]:
            raise self._refusal(f'{last_name(node)} needs the argument "{missing[0]}".', "Add it.")

    # Steps

    def _step(self, kind: Any, own: str, given: dict[str, ast.expr], node: ast.Call, scope: Scope) -> StepCall:
        self._note_passed_on(given.values())
        resolved = self._resolver.expressions(list(given.values()), scope)
        return StepCall(kind, own, list(given), resolved, self._resolver.line_of(node, scope))

    def _note_passed_on(self, given: Iterable[ast.expr]) -> None:
        for part in given:
            self._passed_on.add(part)
            match part:
                case ast.List(items) | ast.Dict(_, items):
                    self._note_passed_on(items)
                case ast.ListComp(item):
                    self._note_passed_on([item])

    def _tool(self, spec: ToolSpec, node: ast.Call, scope: Scope) -> StepCall:
        tools = self._resolver.program.tools
        names = tools.parameters(spec)
        given = {names.get(key, key): value for key, value in self._bound(node, list(names)).items()}
        step = self._step("tool", spec.name, given, node, scope)
        step.has_effects, step.gives, step.shape = spec.has_side_effects, spec.gives, tools.result_shape(spec)
        return step

    def _with_result(self, step: StepCall, returns: ast.expr | None, scope: Scope) -> StepCall:
        if returns is not None:
            kind = self._resolver.type_named(returns, scope.module)
            try:
                step.settings["returns"] = schema_of(kind)
            except UnusableType as error:
                raise self._refusal(str(error), error.hint) from None
            step.gives, step.shape = Schema.of(step.settings["returns"]), shape_of(kind)
        return step

    def _ask(self, node: ast.Call, scope: Scope) -> StepCall:
        given = self._bound(node, ["prompt"], known=["prompt", "returns"])
        self._require(node, given, ["prompt"])
        returns = given.pop("returns", None)
        step = self._step("ask", "ask", given, node, scope)
        step.has_effects, step.gives = False, Schema.of({"type": "string"})
        return self._with_result(step, returns, scope)

    def _wait(self, node: ast.Call, scope: Scope) -> StepCall:
        given = self._bound(node, ["seconds"], known=["seconds", "event", "timeout", "returns", "trusted"])
        if given.keys() != {"seconds"} and ("seconds" in given or not {"event", "timeout"} <= given.keys()):
            hint = 'Write wait(seconds=30), or wait(event="name", timeout=600).'
            raise self._refusal("A wait has either seconds, or an event and a timeout.", hint)
        returns, trusted = given.pop("returns", None), given.pop("trusted", ast.Constant(False))
        if not (isinstance(trusted, ast.Constant) and type(trusted.value) is bool):
            raise self._refusal("trusted must be written out.", "Write True or False.")
        step = self._with_result(self._step("wait", "wait", given, node, scope), returns, scope)
        step.settings |= {"trusted": True} if trusted.value else {}
        return step

    def _logged(self, purpose: str, text: ast.expr, node: ast.Call, scope: Scope) -> StepCall:
        return StepCall("log", purpose, ["text"], [text], self._resolver.line_of(node, scope), has_effects=False)

    def _saved_plan(self, node: ast.Call, scope: Scope) -> StepCall:
        match node.args:
            case [ast.Constant(str(path))] if path:
                return self._step("plan", path, self._bound(rebuilt(node, args=[]), []), node, scope)
        hint = 'Write run_plan("release.yaml", source=…), with its inputs by name.'
        raise self._refusal("A saved plan is named by text that is written out, so that it can be checked.", hint)

    # The source's own

    def _helper(self, it: Written, node: ast.Call, scope: Scope) -> ast.expr:
        resolver, definition = self._resolver, it.node
        assert isinstance(definition, Definition)
        if any(last_name(decorator) != "plan_options" for decorator in definition.decorator_list):
            hint = "If it is a tool, load it. If not, remove the decorator."
            raise self._refusal(f"{it.name} has a decorator, and is not one of the tools.", hint)
        if definition.decorator_list:
            hint = f'Write run_plan("{it.module.file}:{it.name}", …).'
            raise self._refusal(f"{it.name} has options of its own, which a plain call would lose.", hint)
        names = [parameter.arg for parameter in parameters_of(definition)]
        given = self._bound(node, names[: len(names) - len(definition.args.kwonlyargs)], known=names)
        resolved = {key: resolver.expression(value, scope) for key, value in given.items()}
        has_an_order = any(nodes.makes_steps(it) or nodes.changes_something(it) for it in resolved.values())
        if has_an_order and list(given) != [key for key in names if key in given]:
            problem = "These arguments make calls or changes, and are not in the parameters' order."
            raise self._refusal(problem, "Put them so.")
        defaults = {key: value for key, value in defaults_of(definition).items() if key not in given}
        self._require(node, given | defaults, names)
        for key, default in defaults.items():
            if it in resolver.closures and nodes.read_in(default) & resolver.closures[it].variables.keys():
                raise self._refusal(f"The default of {key} reads a variable.", "Pass it in each call.")
            resolved[key] = resolver.expression(default, Scope(it.module))
            if nodes.makes_steps(resolved[key]) or isinstance(default, ast.List | ast.Dict | ast.Set):
                raise self._refusal(
                    f"The default of {key} is made once and shared, in Python.", "Use None, and test for it."
                )
        return ast.Call(
            Helper(self._definition(it, names), nodes.yields(definition.body)), [resolved[key] for key in names], []
        )

    def _definition(self, it: Written, names: list[str]) -> ast.FunctionDef:
        if it not in self._helpers:
            self._helpers[it] = None
            scope, body = self._resolver.function(it, may_yield=nodes.yields(getattr(it.node, "body", ())))
            parameters = nodes.parameter_list(scope.variables[key] for key in names)
            definition = ast.FunctionDef(name=it.name, args=parameters, body=body, decorator_list=[])
            self._helpers[it] = definition, nodes.size_of(definition)
        if (found := self._helpers[it]) is None:
            raise self._refusal(f"{it.name} calls itself, so its calls have no bound.", "Write a loop.")
        self._resolver.lines.spend(self._resolver.line, found[1] * 10)
        return found[0]

    def exception_names(self, node: ast.expr, scope: Scope) -> list[str]:
        meaning = self._resolver.meaning_of(node, scope)
        if names := self._exception_names(meaning, is_caught=True):
            return names
        if isinstance(meaning, Imported) and not meaning.dotted.startswith("builtins."):
            return [last_name(node)]
        raise self._refusal(f"{last_name(node) or 'This'} is not a class of exception.", "Write except Exception.")

    def _exception_names(self, meaning: Meaning, *, is_caught: bool = False, depth: int = 0) -> list[str]:
        """Of the class and its bases, or none if it is no exception."""
        if isinstance(meaning, Imported):
            kind = EXCEPTIONS.get(meaning.dotted.rpartition(".")[2])
            return [kind.__name__] if kind else []
        if isinstance(meaning, Live) and isinstance(kind := meaning.value, type) and issubclass(kind, BaseException):
            own = [base for base in kind.__mro__ if base.__module__ != "builtins"]
            is_plain = not any({"__init__", "__str__"} & vars(base).keys() for base in own)
            names = class_names(kind)
        elif isinstance(meaning, Written) and isinstance(node := meaning.node, ast.ClassDef) and depth < 10:
            bases = [self._resolver.meaning_of(base, Scope(meaning.module)) for base in node.bases[:1]]
            inherited = self._exception_names(bases[0], is_caught=is_caught, depth=depth + 1) if bases else []
            is_plain = not any(isinstance(part, Definition) for part in node.body)
            names = [meaning.name, *inherited] if inherited else []
        else:
            return []
        if names and not (is_plain or is_caught):
            raise self._refusal(f"{names[0]} has code of its own, which a plan cannot run.", "Raise ValueError.")
        return names

    def _instance(self, meaning: Live | Written, node: ast.Call, scope: Scope) -> ast.expr:
        kind = self._resolver.type_named(node.func, scope.module)
        if isinstance(kind, type) and issubclass(kind, enum.Enum) and len(node.args) == 1 and not node.keywords:
            return call("member", self._resolver.expression(node.args[0], scope), literal(shape_of(kind)))
        if (defaults := _fields_of(kind)) is None:
            hint = "If it is a tool, load it. " + subset.IN_A_TOOL.replace("Do that", "If not, do its work")
            raise self._refusal(f"A plan cannot call {last_name(node)}.", hint)
        given = self._bound(node, list(defaults), known=list(defaults))
        self._require(node, given, [key for key, default in defaults.items() if default is PydanticUndefined])
        self._note_passed_on(given.values() if node in self._passed_on else ())
        fields = {key: self._resolver.expression(value, scope) for key, value in given.items()}
        if issubclass(kind, BaseModel) and node not in self._passed_on:  # a tool's own type would validate it
            fields = self._as_validated(kind, fields)
        if node not in self._passed_on:  # a tool's own type adds them, and can tell that they were left out
            for key in (key for key, default in defaults.items() if key not in fields and default is not ...):
                fields[key] = literal(values.to_json(defaults[key], f"The default of {key}"))
        return dict_of(fields) if is_typeddict(kind) else call("record", dict_of(fields))

    def _as_validated(self, kind: type[BaseModel], fields: dict[str, ast.expr]) -> dict[str, ast.expr]:
        """A plan runs no validator, so each plain field must already have its type."""
        hooks, declared = kind.__pydantic_decorators__, {it.alias or key: it for key, it in kind.model_fields.items()}
        if hooks.field_validators or hooks.model_validators or any(it.metadata for it in declared.values()):
            hint = "Write it inside the call of the tool that takes it, or use a dict."
            raise self._refusal(f"{kind.__name__} validates its fields, and a plan cannot run that.", hint)
        for key, value in list(fields.items()):
            annotation = declared[key].annotation
            kinds = typing.get_args(annotation) if typing.get_origin(annotation) in _UNIONS else (annotation,)
            if all(it in _PLAIN for it in kinds):
                fields[key] = call("exactly", value, *(ast.Constant(it.__name__) for it in kinds))
        return fields

    # The library

    def _imported(self, dotted: str, node: ast.Call, scope: Scope) -> ast.expr:
        resolver = self._resolver
        match dotted, node.args, node.keywords:
            case "planrail.ask", _, _:
                return self._ask(node, scope)
            case (("planrail.wait" | "time.sleep" | "asyncio.sleep"), _, _):
                return self._wait(node, scope)
            case "planrail.run_plan", _, _:
                return self._saved_plan(node, scope)
            case ("datetime.datetime.now", [zone], []) | ("datetime.datetime.now", [], [ast.keyword("tz", zone)]):
                return nodes.method(name("now"), "astimezone", resolver.expression(zone, scope))
            case (("time.time" | "time.monotonic"), [], []):
                return nodes.method(name("now"), "timestamp")
            case "builtins.print", given, [] | [ast.keyword("sep")]:
                between = resolver.expression(node.keywords[0].value, scope) if node.keywords else ast.Constant(" ")
                self._require_plain(node)
                texts: list[ast.expr] = [call("printable", it) for it in resolver.expressions(given, scope)]
                return self._logged("print", nodes.method(between, "join", ast.List(texts, ast.Load())), node, scope)
            case _, [_, *_], [] if dotted in _LOGGING:
                self._require_plain(node)
                text = call("log_line", *resolver.expressions(node.args, scope))
                return self._logged(last_name(node), text, node, scope)
            case "typing.cast", [_, value], []:
                return resolver.expression(value, scope)
            case "collections.defaultdict", [ast.Name(factory)], [] if factory in stored.FACTORIES:
                return call("defaultdict", ast.Constant(factory))
            case "collections.defaultdict", _, _:
                raise self._refusal("A defaultdict takes only a type such as int or list here.", "Use setdefault().")
            case "builtins.isinstance", [value, kinds], []:
                return call("isinstance", resolver.expression(value, scope), *self._type_names(kinds, scope))
            case (("builtins.map" | "builtins.filter"), [function, items], []):
                return self._mapped(function, items, scope, is_a_filter=dotted.endswith("filter"))
        if function_name := subset.FUNCTIONS.get(dotted):
            return self._with_arguments(call(function_name), node, scope)
        if dotted.startswith("builtins.str.") and last_name(node) in OF_TEXT and node.args:
            on_its_first = rebuilt(
                node, func=ast.Attribute(node.args[0], last_name(node), ast.Load()), args=node.args[1:]
            )
            return self._method(on_its_first, on_its_first.func, scope)  # type: ignore[arg-type]
        if dotted.partition(".")[0] in sys.stdlib_module_names:
            raise self._refusal(
                f"A plan cannot call {dotted.removeprefix('builtins.')}() like this.", subset.for_name(dotted)
            )
        raise self._no_such_tool(ast.unparse(node.func), scope)

    def _type_names(self, node: ast.expr, scope: Scope) -> list[ast.expr]:
        if isinstance(node, ast.Tuple | ast.BinOp):
            parts = node.elts if isinstance(node, ast.Tuple) else [node.left, node.right]
            return [found for part in parts for found in self._type_names(part, scope)]
        meaning = self._resolver.meaning_of(node, scope)
        own = meaning.dotted.removeprefix("builtins.") if isinstance(meaning, Imported) else ""
        if own == "dict" and self._resolver.program.tools.have_classes:
            raise self._refusal("A plan cannot tell a dict from a tool's own class.", "Test for None, or for a field.")
        if own in TESTABLE_TYPES:
            return [ast.Constant(own)]
        if names := self._exception_names(meaning, is_caught=True):
            return [ast.Constant(names[0])]
        raise self._refusal("isinstance() tests only for Python's own types in a plan.", "Test one of its fields.")

    def _mapped(self, function: ast.expr, items: ast.expr, scope: Scope, *, is_a_filter: bool) -> ast.expr:
        source = self._resolver.expression(items, scope)
        is_plain = is_a_filter and isinstance(function, ast.Constant) and function.value is None
        applied = self._function(ast.Name("bool", ast.Load()) if is_plain else function, scope)
        each = applied.args.args[0].arg
        loop = ast.comprehension(ast.Name(each, ast.Store()), source, [applied.body] if is_a_filter else [], 0)
        return ast.GeneratorExp(name(each) if is_a_filter else applied.body, [loop])

    def _function(self, node: ast.expr, scope: Scope) -> ast.Lambda:
        """Of one argument."""
        each, getter = ast.Name("_each", ast.Load()), None
        if isinstance(node, ast.Call) and node.args and all(isinstance(it, ast.Constant) for it in node.args):
            getter = getattr(self._resolver.meaning_of(node.func, scope), "dotted", None)
        if isinstance(node, ast.Lambda):
            if len(parameters_of(node)) != 1 or len(node.args.args) != 1:  # type: ignore[arg-type]
                raise self._refusal("This lambda must take one argument.", "")
            own, body = node.args.args[0].arg, node.body
        elif isinstance(node, ast.Call) and getter in ("operator.itemgetter", "operator.attrgetter"):
            parts: list[ast.expr] = [ast.Subscript(each, key, ast.Load()) for key in node.args]
            own, body = each.id, parts[0] if len(parts) == 1 else ast.Tuple(parts, ast.Load())
        else:
            own, body = each.id, ast.Call(node, [each], [], lineno=getattr(node, "lineno", 1))
        inner = scope.inner({own})
        resolved = self._resolver.expression(body, inner)
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(body)):
            raise self._refusal("A plan cannot have := in a lambda.", "Write a def.")
        return nodes.function([inner.variables[own]], resolved)

    def _method(self, node: ast.Call, target: ast.Attribute, scope: Scope) -> ast.expr:
        root: ast.expr = target
        while isinstance(root, ast.Attribute):
            root = root.value
        own = root.id if isinstance(root, ast.Name) else ""
        is_undefined = own and not scope.variable(own) and scope.meaning(own) is None
        if is_undefined and self._resolver.not_defined(own, scope).hint.startswith("Make"):
            raise self._no_such_tool(ast.unparse(target), scope)
        owner = self._resolver.expression(target.value, scope)
        if target.attr not in METHODS:
            meant = misspelling_of(target.attr, METHODS)
            hint = f'Did you mean "{meant}"?' if meant else f"A result has only its fields. {subset.IN_A_TOOL}"
            raise self._refusal(f"A plan cannot call the method {target.attr}().", hint)
        return self._with_arguments(nodes.method(owner, target.attr), node, scope)

    def _with_arguments(self, made: ast.Call, node: ast.Call, scope: Scope) -> ast.Call:
        made.args = self._resolver.expressions(node.args, scope)
        takes_one = "default" if subset.called(made) == "json.dumps" else "key"
        is_a_dict = subset.called(made) in ("dict", "Counter", ".update", ".format")
        for keyword in node.keywords:
            if keyword.arg == takes_one and not is_a_dict and not isinstance(keyword.value, ast.Constant):
                value: ast.expr = self._function(keyword.value, scope)
                if nodes.makes_steps(value):
                    hint = "Make the calls first, in a comprehension, and then sort its pairs."
                    raise self._refusal("A key cannot make a call.", hint)
            else:
                value = self._resolver.expression(keyword.value, scope)
            made.keywords.append(ast.keyword(keyword.arg, value))
        return made


def _fields_of(kind: Any) -> dict[str, Any] | None:
    """Each field's default: undefined if it must be given, and `...` if it is left out. None for any other class."""
    factories: dict[Any, Any] = {list: [], dict: {}}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        return {
            it.alias or key: factories.get(it.default_factory, ...) if it.default_factory else it.default
            for key, it in fields
        }
    if is_typeddict(kind):
        return {key: PydanticUndefined if key in kind.__required_keys__ else ... for key in kind.__annotations__}
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)) or hasattr(kind, "__post_init__"):
        return None
    found = {}
    for it in dataclasses.fields(kind):
        default = PydanticUndefined if it.default is dataclasses.MISSING else it.default
        found[it.name] = (
            default if it.default_factory is dataclasses.MISSING else factories.get(it.default_factory, ...)
        )
    return found
