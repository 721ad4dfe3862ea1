"""Writes a random function, and as a planner puts a statement into it. Each call's tag is its number and its place."""

from itertools import count
from typing import NamedTuple

from planrail import Plan
from simulation.steps.tools import CATALOG, DOCS
from simulation.turns.loop import PROCESS

_EFFECTS = ["put", "note", "book", "book", "debit", "credit", "ship", "ship"]
_SIMPLE = {"effect": 8, "read": 2, "fetch": 0.7, "ask": 0.7, "timer": 0.3, "event": 0.5, "assign": 2, "add": 2}
_COMPOUND = {"if": 3, "exit": 2, "for": 3.5, "while": 1, "try": 3}
THEMES = {"anything": {}, "batches": {"for": 12, "assign": 4}, "stale work": {"read": 5, "if": 7}, "errors": {"try": 9}}
_DEEPEST, _MOST_VERSIONS = 3, 4
_MOST_STATEMENTS = 14  # after these, only simple ones
_START = ['last = "first"', "seen = []", "total = 0"]


class Scope(NamedTuple):
    place: str = ""  # as part of an f-string
    values: tuple[str, ...] = ()  # the variables that surely hold text
    depth: int = 0
    loops: int = 0
    in_finally: bool = False


def _indented(lines):
    return [f"    {line}" for line in lines]


class Author:
    def __init__(self, history):
        self._history, self._random, self._numbers = history, history.random, count(1)
        random = self._random
        kinds = {name: weight for name, weight in (_SIMPLE | _COMPOUND).items() if random.random() < 0.85}
        self._kinds = kinds | {"effect": _SIMPLE["effect"]} | THEMES[history.theme]
        self._effects = random.sample(_EFFECTS, random.choice([2, 4, 8]))
        self._effects += ["ship", "credit"] * 2 * (history.theme == "batches")
        self._options = ['@plan_options(on_failure="compensate")'] * (random.random() < 0.3)
        self._carries = random.random() < (0.15 if history.theme == "batches" else 0.6)  # a loop reads what it adds to
        self._written, self.in_finally = 0, set()  # statements; the numbers of calls
        self.sources, self._statements = {}, {}  # by the plan's goal, which is the function's name

    def plan(self):
        scope, first = Scope(), []
        if self._history.theme == "stale work":
            first, scope = self._read(scope)
        return self._compiled([first, *self._block(scope, self._random.choice([2, 3, 4]))])

    def _compiled(self, statements, previous=None):
        name = f"version{len(self.sources) + 1}"
        body = [*_START, *(line for lines in statements for line in lines), "return [last, seen, total]"]
        self.sources[name] = source = "\n".join([*self._options, f"def {name}():", *_indented(body), ""])
        self._statements[name] = statements
        self._history.note("world", f"the source is\n{source}")
        return Plan.from_python(source, CATALOG, previous=previous).to_dict()

    def _block(self, scope, how_many):
        self._written += how_many
        deepest = _DEEPEST if self._written <= _MOST_STATEMENTS else 0
        kinds = {name: it for name, it in self._kinds.items() if name in _SIMPLE or scope.depth < deepest}
        kinds = {name: it / (1 + scope.depth * (name in _COMPOUND)) for name, it in kinds.items()}
        if scope.loops > 1:
            kinds |= {"for": 0, "while": 0}
        if scope.in_finally:
            kinds |= {"try": 0, "exit": 0}
        statements = []
        for kind in self._random.choices(list(kinds), list(kinds.values()), k=how_many):
            self._history.drew(kind)
            lines, scope = getattr(self, f"_{kind}")(scope)
            statements.append(lines)
        return statements

    def _body(self, scope, sizes=(1, 1, 2, 3)):
        statements = self._block(scope._replace(depth=scope.depth + 1), self._random.choice(sizes))
        return _indented([line for lines in statements for line in lines])

    # Expressions

    def _value(self, scope):
        names = [*scope.values[-2:] * 2, '"plain"', *["last", '"+".join(seen[-2:])'] * self._carries]
        return self._random.choice(names)

    def _test(self, scope):
        tests = ["len(seen) % 2", "total > 1"] if self._carries or not scope.values else []
        for name in scope.values[-2:]:
            tests += [f'{name}.endswith(("y", "0>", "1"))', f'"0>" not in {name}', f"{name}[-1:] != 'x'"]
        return self._random.choice(tests)

    def _tag(self, scope):
        id = f"s{next(self._numbers)}"
        self.in_finally |= {id} if scope.in_finally else set()
        return f"{id}@{scope.place}"

    def _call(self, tool, scope):
        return f'{tool}(f"{self._tag(scope)}", {self._value(scope)}, doc="{self._random.choice(DOCS)}")'

    def _kept(self, expression, scope):
        name = "last" if self._random.random() < 0.2 else f"v{next(self._numbers)}"
        return [f"{name} = {expression}"], scope._replace(
            values=(*scope.values, name) if name != "last" else scope.values
        )

    # Statements

    def _effect(self, scope):
        call = self._call(self._random.choice(self._effects), scope)
        return self._kept(call, scope) if self._random.random() < 0.4 else ([call], scope)

    def _read(self, scope):
        return self._kept(self._call("read", scope), scope)

    def _fetch(self, scope):
        return self._kept(self._call("fetch", scope), scope)

    def _ask(self, scope):
        return self._kept(f'ask("Shorten " + {self._value(scope)} + f" for {self._tag(scope)}")', scope)

    def _timer(self, scope):
        return ["wait(0.2)"], scope

    def _event(self, scope):
        return self._kept(f'wait(event=f"{self._tag(scope)}", timeout={self._random.choice([25, 5000])})', scope)

    def _assign(self, scope):
        return self._kept(f'"of " + {self._value(scope)}', scope)

    def _add(self, scope):
        return [self._random.choice([f"seen.append({self._value(scope)})", "total += 1"])], scope

    def _if(self, scope):
        lines = [f"if {self._test(scope)}:", *self._body(scope)]
        return lines + (["else:", *self._body(scope)] if self._random.random() < 0.5 else []), scope

    def _way_out(self, scope):
        ways = ["return [last, list(seen), total]", 'raise ValueError("no")', *["continue"] * 5 * bool(scope.loops)]
        way = self._random.choice(ways + ["break"] * 2 * bool(scope.loops))
        self._history.drew(way.split()[0])
        return f"    {way}"

    def _exit(self, scope):
        return [f"if {self._test(scope)}:", self._way_out(scope)], scope

    def _for(self, scope):
        item, random = f"i{next(self._numbers)}", self._random
        if random.random() < (0.6 if self._history.theme == "stale work" else 0.3):
            items = f'names(f"{self._tag(scope)}", doc="{random.choice(DOCS)}")'
        else:
            items = f"""[{", ".join(f'f"{scope.place}.{name}"' for name in "xyz"[: 3 - scope.loops])}]"""
        inner = scope._replace(place=f"{{{item}}}", values=(*scope.values, item), loops=scope.loops + 1)
        first = []
        if self._history.theme == "batches":
            first, inner = self._assign(inner)
            first = _indented([f"if {self._test(inner)}:", "    continue"] * random.randint(0, 1) + first)
        return [f"for {item} in {items}:", *first, *self._body(inner, (1, 2, 3, 4))], scope

    def _while(self, scope):
        number = f"n{next(self._numbers)}"
        inner = scope._replace(place=f"{scope.place}.{{{number}}}", loops=scope.loops + 1)
        start = ["while True:", f"    if {number} == 2:", "        break"]
        start = self._random.choice([start, [f"while {number} < 2:"]])
        return [f"{number} = 0", *start, f"    {number} += 1", *self._body(inner)], scope

    def _try(self, scope):
        random, (call, inner) = self._random, self._random.choice([self._effect, self._effect, self._read])(scope)
        before, after = self._body(scope, (0, 0, 1)), self._body(inner, (0, 1, 1, 2))
        lines = ["try:", *before, *_indented(call), *after]
        if has_handler := random.random() < 0.8:
            lines += [f"except {random.choice(['Exception', 'Exception', 'ToolFailed'])}:", *self._body(scope, (1,))]
            lines += [random.choice([self._way_out(scope), "    raise"])] * (random.random() < 0.3)
            lines += ["else:", *self._body(scope, (1,))] if random.random() < 0.2 else []
        if not has_handler or random.random() < 0.2:
            self._history.drew("finally")
            lines += ["finally:", *self._body(scope._replace(in_finally=True), (1,))]
        return lines, scope

    # As a planner

    async def next_step(self, context):
        history, random = self._history, self._random
        PROCESS.get().may_die("while planning")
        if context.refusals or (context.failed_steps and (random.random() < 0.2 or len(self.sources) > _MOST_VERSIONS)):
            return {"decision": "give_up", "reason": "It is too hard."}
        if context.plan is None:
            return {"decision": "plan", "plan": history.plan}
        if not context.failed_steps:
            return {"decision": "finish"}
        history.drew("a planner tries a step again")
        statements = list(self._statements[context.plan.goal])
        tag, tool = self._tag(Scope()), random.choice(self._effects)
        statements.insert(random.randint(0, len(statements)), [f'{tool}("{tag}")'])
        return {"decision": "plan", "plan": self._compiled(statements, context.plan)}
