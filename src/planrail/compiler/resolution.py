"""Holds a function to the subset, and puts what each name means in its place.

What comes out has only variables, the functions of `plans.python`, and the nodes of `nodes`.
"""

import ast
import enum
import logging
import re
import sys
from dataclasses import dataclass, field
from typing import Any

from planrail import values
from planrail.compiler import nodes, subset
from planrail.compiler.annotations import Types, UnusableType, last_name
from planrail.compiler.modules import (
    Definition,
    Imported,
    Live,
    Meaning,
    Module,
    Program,
    Written,
    imports_in,
    meaning_of_import,
    tool_in,
)
from planrail.compiler.source import MAX_DEPTH, Lines
from planrail.errors import InputError
from planrail.plans.cel.functions import Work
from planrail.plans.conditions import ConditionError
from planrail.plans.python import stored, syntax
from planrail.plans.python.patterns import Pattern
from planrail.plans.python.writing import call, literal, name, rebuilt, with_children
from planrail.text import nearest


@dataclass
class Scope:
    module: Module
    outer: "Scope | None" = None
    variables: dict[str, str] = field(default_factory=dict)  # by the name in the source
    meanings: dict[str, Meaning] = field(default_factory=dict)  # of its own imports and functions
    caught: str | None = None  # the variable with the exception that is being handled
    is_async: bool = False
    loops: int = 0
    may_yield: bool = False

    def variable(self, name: str) -> str | None:
        return self.variables.get(name) or (self.outer.variable(name) if self.outer else None)

    def meaning(self, name: str) -> Meaning | None:
        return self.meanings.get(name) or (self.outer.meaning(name) if self.outer else self.module.find(name))

    def inner(self, names: set[str]) -> "Scope":
        inner = Scope(self.module, self, is_async=self.is_async)
        inner.declare(names)
        return inner

    def declare(self, names: set[str]) -> None:
        """No variable hides another, or takes a name that expressions have a use for."""
        for each in sorted(names):
            own = each
            while (
                own in nodes.RESERVED or own in nodes.COMPILERS_OWN or self._uses(own) or (own != each and own in names)
            ):
                own += "_"
            self.variables[each] = own

    def _uses(self, variable: str) -> bool:
        return variable in self.variables.values() or (self.outer is not None and self.outer._uses(variable))


class Resolver:
    def __init__(self, program: Program, lines: Lines) -> None:
        from planrail.compiler.calls import Calls

        self.program, self.lines, self.line = program, lines, 0
        self.types = Types(lambda node, module: self.meaning_of(node, Scope(module)))
        self.constants: list[ast.stmt] = []  # the assignments of those that are used, in order
        self.closures: dict[Written, Scope] = {}
        self._calls = Calls(self)
        self._constants: dict[Any, str | None] = {}
        self._text, self._depth = "", 0

    def refusal(self, problem: str, hint: str) -> InputError:
        return self.lines.refusal(self.line, problem, hint)

    def enter(self, statement: ast.stmt, module: Module) -> None:
        """Messages are now about this statement."""
        head = rebuilt(statement, decorator_list=[]) if isinstance(statement, Definition) else statement
        try:
            self._text = ast.unparse(head).partition("\n")[0]
        except ValueError:  # an f-string or a number that this version of Python cannot write back
            self._text = ""
        self.line = self.lines.add(module.file, statement, self._text)
        self.lines.spend(self.line, nodes.size_of(statement) // 4)

    def line_of(self, node: ast.expr, scope: Scope) -> int:
        return self.lines.add(scope.module.file, node, self.lines.places[self.line][1])

    def type_named(self, node: ast.expr, module: Module) -> Any:
        try:
            return self.types.named_by(node, module)
        except UnusableType as error:
            raise self.refusal(str(error), error.hint) from None

    def function(self, it: Written, *, may_yield: bool = False) -> tuple[Scope, list[ast.stmt]]:
        definition = it.node
        assert isinstance(definition, Definition)
        arguments = definition.args
        if arguments.vararg or arguments.kwarg:
            raise self.refusal(f"{it.name} takes *args or **kwargs.", "Name its parameters.")
        scope = Scope(it.module, self.closures.get(it), is_async=isinstance(definition, ast.AsyncFunctionDef))
        scope.declare({each.arg for each in parameters_of(definition)} | nodes.assigned_in(definition.body))
        scope.may_yield = may_yield
        return scope, self.statements(definition.body, scope)

    # Statements

    def statements(self, statements: list[ast.stmt], scope: Scope) -> list[ast.stmt]:
        line, found = self.line, []
        for statement in statements:
            self.enter(statement, scope.module)
            own_line = self.line
            for part in self._without_count(statement, scope):
                if resolved := self._nested(self._statement, part, scope):
                    found.append(rebuilt(resolved, lineno=own_line))
        self.line = line
        return found or [ast.Pass(lineno=line)]

    def _without_count(self, loop: ast.stmt, scope: Scope) -> list[ast.stmt]:
        """`for n in count()` has no list to go through, and so becomes a `while`."""
        if not (isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call)):
            return [loop]
        if self.meaning_of(loop.iter.func, scope) != Imported("itertools.count"):
            return [loop]
        given = dict(zip(("start", "step"), loop.iter.args, strict=False)) | {
            it.arg: it.value for it in loop.iter.keywords
        }
        step = given.get("step", ast.Constant(1))
        if not isinstance(step.operand if isinstance(step, ast.UnaryOp) else step, ast.Constant):
            raise self.refusal("The step of count() must be written out.", "Or write a while loop.")
        own = f"_next_{self._depth:04}"
        scope.variables[own] = own
        counting = [ast.Assign([loop.target], name(own)), nodes.assign(own, ast.BinOp(name(own), ast.Add(), step))]
        body = [*(ast.copy_location(it, loop) for it in counting), *loop.body]
        return [nodes.assign(own, given.get("start", ast.Constant(0))), ast.While(ast.Constant(True), body, [])]

    def _nested(self, resolve: Any, node: Any, scope: Scope) -> Any:
        """A function's depth adds to that of the call."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.refusal(
                f"With the functions that it calls, this is nested over {MAX_DEPTH} deep.", "Flatten it."
            )
        resolved = resolve(node, scope)
        self._depth -= 1
        if resolved and subset.keeps_an_iterator(resolved):
            raise self.refusal("A plan cannot keep an iterator or a view for later.", "Put list() round it.")
        return resolved

    def _statement(self, node: ast.stmt, scope: Scope) -> ast.stmt | None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef(own) | ast.AsyncFunctionDef(own):
                if scope.outer or own in scope.variables or own in scope.meanings or self._depth > 1:
                    raise self.refusal(f"{own} cannot be defined here.", "Define it once, at the top of the file.")
                scope.meanings[own] = written = Written(own, node, scope.module)
                self.closures[written] = scope
            case ast.Expr(ast.Constant()) | ast.Pass() | ast.AnnAssign(_, _, None):
                pass
            case ast.AnnAssign(target, _, value) if value:
                return ast.Assign([self.expression(target, scope)], self.expression(value, scope))
            case ast.Assert(test, message):
                error = call("exception", ast.Constant("AssertionError"), *self.expressions([message], scope))
                failed = ast.UnaryOp(ast.Not(), self.expression(test, scope))
                return ast.If(failed, [ast.Raise(error, None, lineno=self.line)], [])
            case ast.Expr(ast.Yield(value) | ast.YieldFrom(value) as given) if scope.may_yield:
                return ast.Expr(self._nested(self._yielded, given, scope))
            case ast.Return(ast.expr()) if scope.may_yield:
                raise self.refusal("A generator cannot return a value in a plan.", "Write return alone.")
            case ast.Raise(error):
                return ast.Raise(self._raised(error, scope), None)
            case ast.With([ast.withitem(ast.Call(target, [_, *_] as caught, []), None)], body) if self.meaning_of(
                target, scope
            ) == Imported("contextlib.suppress"):
                handler = ast.ExceptHandler(ast.Tuple(caught, ast.Load()), None, [ast.Pass(lineno=node.lineno)])
                return self._try(ast.Try(body, [ast.copy_location(handler, node)], [], []), scope)
            case ast.Try():
                return self._try(node, scope)
            case ast.If() | ast.For() | ast.While():
                return self._branching(node, scope)
            case ast.Break() | ast.Continue() if not scope.loops:
                raise self.refusal("This is not valid Python: it is not inside a loop.", "")
            case ast.Delete(targets) if not all(isinstance(it, ast.Subscript) for it in targets):
                raise self.refusal("A plan can delete only an item of a list or a dict.", "Leave this out.")
            case _:
                return self._part(node, scope)  # type: ignore[no-any-return]
        return None

    def _yielded(self, node: ast.Yield | ast.YieldFrom, scope: Scope) -> ast.expr:
        return rebuilt(node, value=node.value and self.expression(node.value, scope))

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for own, (module, member) in imports_in(node).items():
            meaning = scope.meanings[own] = meaning_of_import(self.program, module, member)
            is_known = not isinstance(meaning, Imported) or tool_in(self.program, meaning)
            if not is_known and module.partition(".")[0] not in subset.IMPORTABLE:
                raise self.refusal(f"A plan cannot use {module}.", subset.for_name(module))

    def _branching(self, node: ast.If | ast.For | ast.While, scope: Scope) -> ast.stmt:
        names = ("iter", "target") if isinstance(node, ast.For) else ("test",)
        head = {part: self.expression(getattr(node, part), scope) for part in names}
        scope.loops += not isinstance(node, ast.If)
        body = self.statements(node.body, scope)
        scope.loops -= not isinstance(node, ast.If)
        return rebuilt(node, **head, body=body, orelse=self.statements(node.orelse, scope) if node.orelse else [])

    def _try(self, node: ast.Try, scope: Scope) -> ast.Try:
        if scope.may_yield and (nodes.yields([node]) or any(isinstance(it, ast.Return) for it in ast.walk(node))):
            raise self.refusal("A generator cannot yield or return inside a try.", "Put only the call in the try.")
        body, handlers, outer = self.statements(node.body, scope), [], scope.caught
        for handler in node.handlers:
            self.line = line = self.lines.add(
                scope.module.file, handler, f"except {_text_of(handler.type)}".strip() + ":"
            )
            caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type] * bool(handler.type)
            names = [self._calls.exception_names(it, scope)[0] for it in caught if it]
            scope.caught = scope.variable(handler.name or "") or f"_caught_{self._depth}"
            kind = literal(names) if handler.type and not {"Exception", "BaseException"} & {*names} else None
            handlers.append(ast.ExceptHandler(kind, scope.caught, self.statements(handler.body, scope), lineno=line))
            scope.caught = outer
        rest = [self.statements(part, scope) if part else [] for part in (node.orelse, node.finalbody)]
        return ast.Try(body, handlers, *rest)

    def _raised(self, error: ast.expr | None, scope: Scope) -> ast.expr:
        if error is None and scope.caught is None:
            raise self.refusal("There is no exception to raise again here.", 'Write raise ValueError("why").')
        if error is None:
            return name(scope.caught or "")
        is_a_class = isinstance(error, ast.Name | ast.Attribute) and self.meaning_of(error, scope) is not None
        return self.expression(ast.copy_location(ast.Call(error, [], []), error) if is_a_class else error, scope)

    # Expressions

    def expressions(self, parts: list[Any], scope: Scope) -> list[ast.expr]:
        return [self.expression(part, scope) for part in parts if part]

    def expression(self, node: ast.expr, scope: Scope) -> ast.expr:
        return self._nested(self._expression, node, scope)  # type: ignore[no-any-return]

    def _part(self, node: Any, scope: Scope) -> Any:
        if type(node) not in syntax.NODES or isinstance(node, ast.Lambda):
            raise self.refusal(*subset.for_syntax(node))
        return with_children(
            node, lambda it: self.expression(it, scope) if isinstance(it, ast.expr) else self._part(it, scope)
        )

    def _expression(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(value) if not syntax.is_storable(value):
                raise self.refusal("A plan cannot store this value.", "Use text, a number, True, False or None.")
            case ast.Name(own) if variable := scope.variable(own):
                return rebuilt(node, id=variable)
            case ast.Attribute(ast.Call(ast.Name("type"), [error], []) | ast.Attribute(error, "__class__"), "__name__"):
                if isinstance(error, ast.Name) and scope.variable(error.id) == self._caught(scope):
                    return call("class_of", self.expression(error, scope))
                raise self.refusal("A plan has the name of a type only for a caught exception.", "Use isinstance().")
            case ast.Attribute(_, part) if part.startswith("__"):
                raise self.refusal(f"A plan cannot read {part}.", subset.IN_A_TOOL)
            case ast.Attribute(ast.Name(own), part) if self._caught(scope) and scope.variable(own) == self._caught(
                scope
            ):
                raise self.refusal(
                    f"A plan keeps only an exception's class and text, and not {part}.", f"Use str({own})."
                )
            case ast.Name() | ast.Attribute() if (outer := self._outer_value(node, scope)) is not None:
                return outer
            case ast.Await(ast.Call() as inner):
                return self._calls.resolve(inner, scope, is_awaited=True)
            case ast.Call():
                return self._calls.resolve(node, scope)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node, scope)
            case ast.Compare(left, operators, others):
                self._require_identity_is_known([left, *others], operators, scope)
            case ast.NamedExpr(target) if not scope.variable(target.id):
                raise self.refusal("A plan cannot have := here.", "Assign it on a line of its own.")
        return self._part(node, scope)

    def _caught(self, scope: Scope | None) -> str | None:
        return (scope.caught or self._caught(scope.outer)) if scope else None

    def _require_identity_is_known(self, parts: list[ast.expr], operators: list[ast.cmpop], scope: Scope) -> None:
        def is_unique(part: ast.expr) -> bool:
            is_a_member = isinstance(part, ast.Attribute) and self.meaning_of(part.value, scope) is not None
            return is_a_member or (isinstance(part, ast.Constant) and type(part.value) in (bool, type(None)))

        for number, operator in enumerate(operators):
            if isinstance(operator, ast.Is | ast.IsNot) and not any(map(is_unique, parts[number : number + 2])):
                raise self.refusal(
                    "In a plan, `is` compares only with None, True, False or an enum's member.", "Write ==."
                )

    def _comprehension(self, node: nodes.Comprehension, scope: Scope) -> ast.expr:
        if any(loop.is_async for loop in node.generators):
            raise self.refusal("A plan cannot have async for.", "Have the tool return a list, and write for.")
        first = self.expression(node.generators[0].iter, scope)
        loops = [rebuilt(node.generators[0], iter=ast.Constant(None)), *node.generators[1:]]
        resolved = self._part(rebuilt(node, generators=loops), scope.inner(nodes.own_names(node)))
        resolved.generators[0].iter = first
        return resolved  # type: ignore[no-any-return]

    # Names from outside the function

    def meaning_of(self, node: ast.expr, scope: Scope) -> Meaning | None:
        """None for a variable, or anything else that is worked out as the plan runs."""
        if isinstance(node, ast.Name):
            return None if scope.variable(node.id) else scope.meaning(node.id)
        owner = self.meaning_of(node.value, scope) if isinstance(node, ast.Attribute) else None
        if isinstance(owner, Written) and isinstance(owner.node, ast.ClassDef):
            owner = Live(self.type_named(node.value, scope.module))  # type: ignore[attr-defined]
        if self._is_a_logger(owner):
            return Imported(f"logging.{last_name(node)}")
        if owner is None or (isinstance(owner, Live) and self._as_literal(owner.value) is not None):
            return None
        if isinstance(owner, Imported) and (owner.dotted in subset.VALUES or owner.dotted in subset.NUMBERS):
            return None
        return self.program.member(owner, last_name(node))

    def _is_a_logger(self, meaning: Meaning) -> bool:
        if isinstance(meaning, Written) and isinstance(made := getattr(meaning.node, "value", None), ast.Call):
            return last_name(made) == "getLogger"
        return isinstance(meaning, Live) and isinstance(meaning.value, logging.Logger)

    def _outer_value(self, node: ast.Name | ast.Attribute, scope: Scope) -> ast.expr | None:
        meaning, text = self.meaning_of(node, scope), _text_of(node)
        if meaning is None:
            if isinstance(node, ast.Name):
                raise self.not_defined(node.id, scope)
            return None
        if not isinstance(node.ctx, ast.Load):
            raise self.refusal(f"A plan cannot assign to {text}.", "Use a variable of the function.")
        if isinstance(meaning, Imported) and meaning.dotted in subset.VALUES:
            return name(subset.VALUES[meaning.dotted])
        if isinstance(meaning, Imported) and meaning.dotted in subset.NUMBERS:
            return ast.Constant(subset.NUMBERS[meaning.dotted])
        if isinstance(meaning, Live) and (value := self._as_literal(meaning.value)) is not None:
            is_changeable = isinstance(meaning.value, list | dict | set)
            return self._constant(id(meaning.value), last_name(node), lambda: value) if is_changeable else value
        if isinstance(meaning, Written) and isinstance(meaning.node, ast.Assign | ast.AnnAssign):
            return self._constant(meaning, meaning.name, lambda: self._written_constant(meaning))
        if tool_in(self.program, meaning) or isinstance(meaning, Written):
            raise self.refusal(f"{text} can only be called, so that every call shows in the plan.", f"Write {text}(…).")
        hint = subset.for_name(meaning.dotted) if isinstance(meaning, Imported) else subset.IN_A_TOOL
        if isinstance(meaning, Imported) and meaning.dotted.partition(".")[0] not in sys.stdlib_module_names:
            hint = 'Its module cannot be read from here. Write the value out; for an enum, compare x.value == "…".'
        raise self.refusal(f"A plan cannot use {text} as a value.", hint)

    def not_defined(self, own: str, scope: Scope) -> InputError:
        home = next((it for it in (*subset.FUNCTIONS, *subset.VALUES) if own in it.split(".")[:2]), None)
        if home:
            module = home.partition(".")[0]
            is_a_module = module == own and own != "datetime"
            return self.refusal(
                f'"{own}" is not defined.', f"Add: import {own}" if is_a_module else f"Add: from {module} import {own}"
            )
        known, inner = list(self.program.tools.names), scope
        while inner:
            known, inner = [*known, *inner.variables], inner.outer  # type: ignore[assignment]
        meant = nearest(own, known[-2000:], 0.7)
        return self.refusal(
            f'"{own}" is not defined.',
            f'Did you mean "{meant}"?' if meant else "Make it a parameter, or assign it first.",
        )

    def _as_literal(self, value: Any) -> ast.expr | None:
        if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
            value = Pattern(value.pattern, value.flags & ~re.UNICODE.value)
        try:
            form, shape = stored.split(Work(), int(value) if isinstance(value, re.RegexFlag) else value)
        except (ConditionError, AttributeError):
            return None
        if isinstance(value, enum.Enum) and type(value.value) not in (str, int):
            return None
        return literal(form) if shape is None else call("typed", literal(form), literal(shape))

    def _constant(self, key: Any, own: str, value: Any) -> ast.expr:
        """It becomes a variable of the plan, since the function may change what it holds."""
        if key not in self._constants:
            self._constants[key], line = None, self.line
            found = value()
            mark = values.digest(ast.dump(found))[:4]
            taken = list(self._constants.values())
            self._constants[key] = next(
                it for n in range(len(taken) + 1) if (it := f"_{own}_{mark}{n or ''}") not in taken
            )
            self.constants.append(nodes.assign(self._constants[key] or "", found, self.line))
            self.line = line
        if self._constants[key] is None:
            raise self.refusal(f'"{own}" is defined by itself.', "Give it a value.")
        return name(self._constants[key] or "")

    def _written_constant(self, it: Written) -> ast.expr:
        self.enter(it.node, it.module)
        value = self.expression(it.node.value, Scope(it.module))  # type: ignore[attr-defined]
        if nodes.makes_steps(value) or subset.is_lazy(value):
            raise self.refusal("Only a constant can stand outside the function.", "Move this inside it.")
        return value


def parameters_of(definition: Definition) -> list[ast.arg]:
    arguments = definition.args
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]


def defaults_of(definition: Definition) -> dict[str, ast.expr]:
    arguments = definition.args
    placed = [*arguments.posonlyargs, *arguments.args][::-1]
    pairs = [
        *zip(placed, arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}


def _text_of(node: ast.expr | None) -> str:
    try:
        return ast.unparse(node)[:80] if node else ""
    except ValueError:
        return "this"
