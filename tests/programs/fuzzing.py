"""Seeded input that is broken or too large. The compiler and the interpreter must refuse it in their own words."""

import ast
import contextlib
import re
import warnings
from functools import cache
from pathlib import Path
from random import Random

import planrail
from planrail import InputError, Plan, check
from planrail.plans.conditions import NEXT, ConditionError, compile_expression
from planrail.plans.python.functions import FUNCTIONS
from planrail.plans.python.methods import METHODS
from programs.drawing import INPUTS, expression_of, program_of
from programs.forms import HEADER, parted
from programs.running import as_a_plan
from programs.tools import CATALOG

_TOKEN = re.compile(r"\w+|\s+|.")
_WORDS = parted("""
    ( ; ) ; [ ; ] ; { ; } ; , ; : ; . ; * ; ** ; = ; := ; @ ; -> ; ' ; " ; \\ ; # ; \0 ; \ud800 ; ... ; lambda ; yield
    await ; async ; del ; global ; nonlocal ; class ; def ; return ; raise ; break ; continue ; try ; except ; finally
    with ; match ; import ; from ; not ; is ; in ; if ; else ; for ; while ; None ; steps ; inputs ; item ; result
    errors ; states ; now ; dump ; load ; typed ; copy ; _result ; __class__ ; ask ; wait ; run_plan ; plan ; type
    1e999 ; 1j ; b'' ; 0x10 ; -0.0 ; ﬁ ; é ; f'{x!r:{y}}' ; isinstance ; map ; filter ; print ; sorted ; Color
    Decimal ; datetime ; re
""")
_NESTINGS = ["({})", "[{}]", "-{}", "not {}", "count({})", "({} + 1)", "(1 if {} else 0)", "({} or count(1))"]
_NESTINGS += ["[{} for x in ints0]", "[count(x) for x in {}]", "{{'a': {}}}", "{}.a", "{}[0]", "str({})", "({},)"]
_BLOCKS = ["if count(1):", "for x in numbers(1):", "while exists('a'):", "for x in ints0:", "if int0:"]
_OPERANDS = parted("""
    0 ; -1 ; 2 ; 10**6 ; 10**18 ; 10**1000 ; -10**1000 ; 1e308 ; float('nan') ; float('inf') ; None ; True ; ''
    'a' ; 'a' * 10**6 ; '9' * 10**5 ; '{:999999999}' ; '%999999999d' ; '%c' * 10**5 ; '[' * 10**5 ; '\\ud800'
    'a' * 999 + 'b'
    [] ; [0] * 10**5 ; [[0] * 1000] * 1000 ; [['a' * 10**4] * 999] * 999 ; (((0,) * 999,) * 999,) * 999 ; range(10**6)
    range(10**30, 10**31, 10**29) ; {} ; {'a': [1]} ; set(range(10**4)) ; dict.fromkeys(range(10**4)) ; iter([1, 2])
    Counter(a=10**18) ; Decimal('1e999') ; Decimal('1e-999') ; Decimal('NaN') ; Decimal('sNaN') ; Decimal('9' * 999)
    datetime(9999, 12, 31, tzinfo=UTC) ; date(1, 1, 1) ; timedelta(999999999) ; UTC ; exception('KeyError', 1)
    (lambda x: x) ; unset() ; {'$python': 'range', 'value': [0, 10**18]} ; ['enum', 'a', 'Enum', {'b': 1}] ; item
    typed(1, 'opaque') ; defaultdict('list') ; {1: 2}.items() ; 'error' ; '(a*)*b' ; '(a|aa)+$' ; ['list', 'decimal']
""")
_OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "|", "&", "^", "<", "==", "in", "is", "and"]


def try_the_compiler(seed):
    """Says what became of the source. Any exception is a fault."""
    try:
        with warnings.catch_warnings(action="ignore"):
            plan = Plan.from_python(source_of(seed), CATALOG)
    except InputError:
        return "source refused"
    inputs = {name: value for name, value in INPUTS.items() if name in plan.inputs}
    check(plan, CATALOG, inputs=inputs)
    as_a_plan(plan, inputs, seed, most_turns=100)
    return "source compiled"


def try_the_interpreter(seed):
    variables = {"item": {"a": [1, 2]}, "inputs": INPUTS, "steps": {}, "states": {}, "result": None}
    try:
        with warnings.catch_warnings(action="ignore"):
            compile_expression(f"py: {text_of(seed)}", NEXT).json(variables)
    except ConditionError:
        return "expression refused"
    return "expression evaluated"


def source_of(seed):
    random = Random(seed)
    if random.random() < 0.1:
        return HEADER + _too_large(random)
    text = program_of(seed)[len(HEADER) :] if random.random() < 0.8 else _own_function(random)
    return HEADER + _mutated(text, random)


def text_of(seed):
    random = Random(seed)
    if random.random() < 0.3:
        return _mutated(expression_of(seed), random)

    def operand():
        return f"({random.choice(_OPERANDS)})"

    given = ", ".join(operand() for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3])))
    texts = [
        f"{random.choice(sorted(FUNCTIONS))}({given})",
        f"{operand()}.{random.choice(sorted(METHODS))}({given})",
        f"({random.choice(['chr(97) * 10**6', '[0] * 10**5'])}).{random.choice(sorted(METHODS))}({given})",
        f"{operand()} {random.choice(_OPERATORS)} {operand()}",
        f"{operand()}[{operand()}]",
    ]
    [text] = random.choices(texts, [5, 4, 1, 4, 1])
    again = f"x = {operand()}\nwhile True:\n    x = x {random.choice(_OPERATORS)} x"
    caught = f"while True:\n    try:\n        {text}\n    except:\n        pass"
    return random.choices([text, f"str({text})", f"dump({text})", caught, again], [30, 10, 10, 1, 1])[0]


def _mutated(text, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        with contextlib.suppress(SyntaxError, ValueError, IndexError), warnings.catch_warnings(action="ignore"):
            text = (_with_a_token_changed if random.random() < 0.3 else _with_a_node_changed)(text, random)
    return text


def _with_a_token_changed(text, random):
    tokens = _TOKEN.findall(text)
    place, other = random.randrange(len(tokens)), random.choice(random.choice([tokens, _WORDS]))
    tokens[place] = random.choice(["", other, other, f"{other} {tokens[place]}"])
    return "".join(tokens)


def _with_a_node_changed(text, random):
    """Puts another expression, statement or name in the place of one, so that the syntax mostly holds."""
    tree, kind = ast.parse(text), random.choice([ast.expr, ast.expr, ast.stmt, ast.Name])
    old = random.choice([it for it in ast.walk(tree) if isinstance(it, kind)])
    donor = text if random.random() < 0.7 else _own_function(random)
    new = random.choice([it for it in ast.walk(ast.parse(donor)) if isinstance(it, kind)])
    if kind is ast.Name and random.random() < 0.5:
        word = random.choice([it for it in _WORDS if it.isidentifier()])
        return re.sub(rf"\b{old.id}\b", word, text)

    class Change(ast.NodeTransformer):
        def visit(self, node):
            return new if node is old else self.generic_visit(node)

    return ast.unparse(Change().visit(tree)) + "\n"


@cache
def _own_files():
    return sorted(Path(planrail.__file__).parent.glob("[cp]*/*.py"))


@cache
def _functions_in(file):
    return [ast.unparse(it) for it in ast.walk(ast.parse(file.read_text())) if isinstance(it, ast.FunctionDef)]


def _own_function(random):
    return random.choice(_functions_in(random.choice(_own_files())) or ["def plan(): pass"]) + "\n"


def _too_large(random):
    size, value, before, body = random.choice([5, 15, 30, 58, 200, 3000]), "int0", [], []
    match random.randrange(7):
        case 0:
            forms = random.sample(_NESTINGS, 2)
            for _ in range(size):
                value = random.choice(forms).format(value)
        case 1:
            body = [f"{' ' * depth}{random.choice(_BLOCKS)}" for depth in range(min(size, 120))]
            body.append(f"{' ' * len(body)}int0 += save(1)")
        case 2:  # each function calls the one before it twice
            before = [f"def f0(x): return {random.choice(['x', 'count(x)', '[x, x]'])}"]
            before += [f"def f{n + 1}(x): return f{n}(f{n}(x))" for n in range(size)]
            value = f"f{size}(1)"
        case 3:
            forms = ["x = [x, x]", "x = (x, x)", "x = x + x", "x = x if count(1) else [x]", "x = {'a': x, 'b': x}"]
            body, value = ["x = ints0", *[random.choice(forms)] * size], "x"
        case 4:  # each way out has its own copy of a `finally`
            for depth in range(min(size, 40)):
                body += [" " * depth + it for it in ("try:", " if risky(1): return", "finally:")]
            body.append(f"{' ' * min(size, 40)}save(1)")
        case 5:
            before = ["C0 = [1]", *(f"C{n + 1} = [C{n}, C{n}]" for n in range(size))]
            value = f"C{size}"
        case _:
            part = random.choice(["9", "count(1), ", "int0 < ", "'a' ", "count(1) and ", "1 + ", "[], "])
            value = f"({part * size * 3}{'' if part[0] == chr(39) else 1})"
    lines = [*before, "def plan(int0: int, ints0: list[int]):", *(f" {it}" for it in (*body, f"return {value}"))]
    return "\n".join(lines) + "\n"
