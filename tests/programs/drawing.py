"""Draws a program from a seed. A variable's name gives its kind, so most programs make sense."""

import re
from random import Random

from programs import forms

INPUTS = {"int0": 2, "ints0": [3, 1, 2], "str0": "a,b"}
_KINDS = [*forms.LEAVES, *["int"] * 6, *["ints"] * 4, "str", "str", "dict", "item", "items"]
_TESTS = [*["bool"] * 8, "int", "str", "ints", "maybe", "dict", "float", "set", "money"]
_COPIES = dict.fromkeys(("ints", "strs", "dict", "table", "set", "counter"), "{}.copy()")
_CALL = re.compile(r"(save|send|keep|charge|count|reserve|risky|print|info)\(")
_SLOT = re.compile(r"(\$\$|\$|&|@)([a-z]+)")


def program_of(seed):
    return _Drawing(seed).program()


def expression_of(seed):
    """With no variable of a program's."""
    drawing = _Drawing(seed)
    drawing.calls, drawing.bound, drawing.seen = 0, [], set()
    return drawing._of("any", 3)


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Drawing:
    def __init__(self, seed):
        random = self.random = Random(seed)
        # Each program leans its own way, so that rare forms meet.
        self.calls, self.errors = random.choice([0.1, 0.25, 0.4]), random.choice([0, 0.01, 0.05])
        self.changes, self.depth = random.choice([0, 0, 0.08]), random.choice([1, 1, 1, 2, 2, 3])
        self.kinds = random.choice([_KINDS, ["int", "ints", *random.sample(_KINDS, 3)], ["int", "ints", "grid"]])
        self.shares = self.chance(0.25)  # a change to a list that two variables share is often refused
        self.bound, self.seen, self.helpers = list(INPUTS), set(INPUTS), []
        self.unsure, self.generators, self.yields = random.choice([0, 0.02, 0.2]), [], False
        self.left, self.names, self.returns = 0, 0, "any"
        self.loops = self.tries = self.in_text = self.in_a_comprehension = 0

    def chance(self, share):
        return self.random.random() < share

    def program(self):
        lines = [line for number in range(self.random.choice([0, 0, 0, 1, 2])) for line in self._helper(number)]
        self.bound, self.seen, self.returns = list(INPUTS), set(INPUTS), "any"
        self.left = self.random.randint(2, 9)
        body = [line for _ in range(self.random.randint(1, 3)) for line in self._assignment()]
        body += self._inner_function() if self.chance(0.15) else []
        while self.left > 0:
            body += self._statement(3)
        shown = [self._shown(it) for it in dict.fromkeys(self.bound) if self.chance(0.7)]
        body.append(f"return [{', '.join(shown)}]" if self.chance(0.8) else f"return {self._of('any', self.depth)}")
        head = "def plan(int0: int, ints0: list[int], str0: str):"
        text = "\n".join([*lines, head, *_indented(body), ""])
        if self.chance(0.15):
            for old, new in zip(
                sorted(self.seen - {*INPUTS}), self.random.sample(forms.AWKWARD_NAMES, 4), strict=False
            ):
                text = re.sub(rf"\b{old}\b", new, text)
        return forms.HEADER + text

    def _inner_function(self):
        """It reads the plan's variables as they are when it is called."""
        kind, outside, changes = self.random.choice(self.kinds), self.bound, self.changes
        self.bound, self.changes = [*outside, "int1"], 0
        lines = ["def inner(int1):", f"    return {self._of(kind, self.depth)}"]
        self.bound, self.changes = outside, changes
        self.helpers.append((kind, "inner($int)"))
        return lines

    def _helper(self, number):
        taken, self.returns = self.random.sample(self.kinds, 2), self.random.choice(self.kinds)
        self.bound = [f"{kind}{place}" for place, kind in enumerate(taken)]
        head, self.seen, self.left = f"def helper{number}({', '.join(self.bound)}):", set(self.bound), 3
        if self.chance(0.35):
            return [head, *_indented(self._generator(f"helper{number}(${taken[0]}, ${taken[1]})"))]
        body = [line for _ in range(self.random.randint(0, 2)) for line in self._statement(2)]
        body.append(f"return {self._of(self.returns, self.depth)}")
        self.helpers.append((self.returns, f"helper{number}(${taken[0]}, ${taken[1]})"))
        return [head, *_indented(body)]

    def _generator(self, call):
        self.yields, self.left = True, 4
        body = [*self.random.choice([self._for, self._while, self._if])(2), self._yield()]
        self.yields = False
        self.generators.append(call)
        kind, uses = self.random.choice([*forms.USES_OF_A_GENERATOR.items()])
        self.helpers.append((kind, self.random.choice(uses).format(call)))
        return body

    def _yield(self):
        return self._filled("yield $int" if self.chance(0.8) else "yield from $ints[:3]", self.depth)

    # Expressions

    def _shown(self, variable):
        return f"sorted({variable})" if variable.startswith("set") else variable

    def _variables(self, kind):
        among = sorted(self.seen) if self.chance(self.unsure) else self.bound
        return [it for it in among if it.rstrip("0123456789") == kind]

    def _of(self, kind, depth):
        random = self.random
        if kind == "any":
            kind = random.choice(self.kinds)
            return f"sorted({self._of(kind, depth)})" if kind == "set" else self._of(kind, depth)
        kind = random.choice(_TESTS) if kind == "test" else kind
        if depth <= 0 or self.chance(0.25):
            if (variables := self._variables(kind)) and self.chance(0.8):
                return random.choice(variables[-3:] if self.chance(0.5) else variables)
            if depth < 0 or kind not in forms.CALLS or not self.chance(self.calls):
                return random.choice(forms.LEAVES[kind])
            return self._filled(random.choice(forms.CALLS[kind]), depth)
        choices = [
            ([form for gives, form in self.helpers if gives == kind], 0.2),
            (forms.MAY_RAISE.get(kind), 0.3 if self.tries else self.errors),
            (forms.CHANGING.get(kind), 0 if self.in_a_comprehension else self.changes),
            (forms.CALLS.get(kind), self.calls),
            ([f"(${kind} if $test else ${kind})"], 0.08),
        ]
        among = next((some for some, share in choices if some and self.chance(share)), forms.PURE[kind])
        return self._filled(random.choice(among), depth) or self._of(kind, depth)

    def _filled(self, form, depth, own=None):
        """None if the form cannot stand here."""
        is_text, slots = form.startswith('f"'), _SLOT.findall(form)
        if (is_text and self.in_text) or any(mark == "&" and not self._has(kind) for mark, kind in slots):
            return None
        binds = (own is None and "@" in form) or " for " in form
        own = {} if own is None else own
        for mark, kind in slots:
            if mark == "@" and kind not in own:
                self.names += 1
                own[kind] = f"{kind}{self.random.randrange(3) if self.chance(0.2) else self.names + 2}"

        def fill(slot):
            mark, kind = slot.groups()
            if mark in "@&":
                return own[kind] if mark == "@" else self.random.choice(self._variables(kind))
            outside, self.bound = self.bound, self.bound + [*own.values()] * 2 * (mark == "$$")
            found, self.bound = self._of(kind, depth - 1), outside
            return f"({found})" if found[0].isdigit() and form[slot.end() :][:1] == "." else found

        self.in_text, self.in_a_comprehension = self.in_text + is_text, self.in_a_comprehension + binds
        text = _SLOT.sub(fill, form)
        self.in_text, self.in_a_comprehension = self.in_text - is_text, self.in_a_comprehension - binds
        return text

    def _has(self, kind):
        return any(it.rstrip("0123456789") == kind for it in self.bound)

    # Statements

    def _bind(self, *variables):
        self.bound = [*self.bound, *variables]
        self.seen.update(variables)

    def _assignment(self):
        kind = self.random.choice(self.kinds)
        value = self._of(kind, self.depth if self.chance(0.7) else 0)
        if value in self.seen and kind in _COPIES and not self.shares:
            value = _COPIES[kind].format(value)
        self._bind(variable := f"{kind}{self.random.randrange(3)}")
        return [f"{variable} = {value}"]

    def _statement(self, nesting):
        self.left -= 1
        if self.yields and self.chance(0.4):
            return [self._yield()]
        kinds = [self._assignment, self._simple, self._simple]
        if nesting and self.left > 0 and self.chance(0.45):
            kinds = [self._if, self._if, self._for, self._for, self._while, *[self._try] * (not self.yields)]
            calls, self.calls = self.calls, 0 if self.chance(0.2) else self.calls  # with none, it is one step
            lines, self.calls = self.random.choice(kinds)(nesting - 1), calls
            return lines
        return self.random.choice(kinds)()

    def _simple(self):
        may_raise = self.chance(0.4 if self.tries else self.errors * 2)
        among = forms.STATEMENTS_THAT_MAY_RAISE if may_raise else forms.STATEMENTS
        among = [form for _, form in self.helpers] if self.helpers and self.chance(0.15) else among
        line = self._filled(self.random.choice(among), self.depth + self.chance(0.5))
        line = line if self.calls or not _CALL.search(line or "") else None
        return [line] if line else self._simple()

    def _block(self, nesting, *own, leaves=0.0):
        outside = self.bound
        self._bind(*own)
        lines = [line for _ in range(self.random.choice([1, 1, 2, 3])) for line in self._statement(nesting)]
        if self.chance(leaves):
            ways = [
                "return" if self.yields else f"return ${self.returns}",
                *["break", "continue"] * 2 * bool(self.loops),
            ]
            ways += [self.random.choice(forms.RAISES)] * bool(self.tries or self.chance(self.errors * 10))
            lines = [*lines[: len(lines) * self.chance(0.6)], self._filled(self.random.choice(ways), self.depth)]
        self.bound = outside
        return _indented(lines)

    def _if(self, nesting):
        lines = []
        for word in ["if", *["elif"] * self.random.choice([0, 0, 0, 1, 2])]:
            lines += [f"{word} {self._of('test', self.depth)}:", *self._block(nesting, leaves=0.35)]
        return lines + (["else:", *self._block(nesting, leaves=0.15)] if self.chance(0.4) else [])

    def _rounds(self, nesting, *own, may_have_else=True):
        self.loops += 1
        lines = self._block(nesting, *own, leaves=0.04)
        self.loops -= 1
        return lines + (["else:", *self._block(nesting, leaves=0.2)] if may_have_else and self.chance(0.15) else [])

    def _for(self, nesting):
        among = [f"@int in {it}" for it in self.generators] if self.generators and self.chance(0.6) else forms.LOOPS
        head = self._filled(self.random.choice(among), self.depth, own := {})
        return [f"for {head}:", *self._rounds(nesting, *own.values(), may_have_else=among is forms.LOOPS)]

    def _while(self, nesting):
        self.names += 1
        turn, test = f"turn{self.names}", self._of("test", self.depth)
        lines = self.random.choice(
            [
                [f"{turn} = 0", f"while {turn} < 3:", f"    {turn} += 1"],
                [f"{turn} = 0", f"while {turn} < 3 and {test}:", f"    {turn} += 1"],
                [f"{turn} = 0", "while True:", f"    {turn} += 1", f"    if {turn} > 2 or {test}:", "        break"],
                [f"{turn} = 0", f"while {turn} is not None:", f"    {turn} = search({turn}).after"],
                [f"for {turn} in itertools.count(1):", f"    if {turn} > 2 or {test}:", "        break"],
                [f"{turn} = [1, 2]", f"while {turn}:", f"    save({turn}.pop())"],
            ]
        )
        return [*lines, *self._rounds(nesting)]

    def _try(self, nesting):
        self.tries += 1
        lines = ["try:", *self._block(nesting, leaves=0.15)]
        self.tries -= 1
        handlers = self.random.choice([0, 1, 1, 1, 1, 2])
        for _ in range(handlers):
            caught, self.names = self.random.choice(forms.CAUGHT), self.names + 1
            error = f"error{self.names}"
            uses = [f"send(str({error}))", f'send(f"{{type({error}).__name__}}: {{{error}}}")']
            uses = uses if self.calls else [f"str0 = str({error})"]
            lines += [f"except {caught} as {error}:", f"    {self.random.choice(uses)}"] if self.chance(0.4) else []
            lines += [] if error in lines[-1] else [f"except {caught}:"]
            lines += self._block(nesting, leaves=0.25) + ["    raise"] * self.chance(0.08)
        lines += ["else:", *self._block(nesting, leaves=0.15)] if handlers and self.chance(0.25) else []
        return lines + (["finally:", *self._block(nesting, leaves=0.08)] if not handlers or self.chance(0.2) else [])
