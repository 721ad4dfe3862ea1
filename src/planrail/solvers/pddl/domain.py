"""A PDDL domain: STRIPS, with types, constants, equality, negative preconditions and action costs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from planrail.errors import InputError
from planrail.plans.facts import Atom, Fact
from planrail.solvers.outcome import until
from planrail.solvers.pddl.syntax import Form, Word, fault, form, word
from planrail.text import count, suggest

Types = tuple[str, ...]  # several for (either a b)

_SUPPORTED = "Planrail reads STRIPS with types, constants, equality, negative preconditions and action costs."
NEEDS_DOWNWARD = "needs_fast_downward"  # the code of a refusal of what Fast Downward reads
_DOWNWARD_READS = ("or", "imply", "when", "exists", "forall", "not (and", ":derived")
AMOUNT = re.compile(r"\d{1,15}(\.\d+)?")
_NAME = re.compile(r"\??\w[\w-]*")
_REWRITES = {
    "or": "Write an action for each case.",
    "imply": "Write an action for each case.",
    "when": "Write an action for each case.",
    "not (and": "Write an action for each case.",
    "exists": "Make its variable a parameter.",
    "forall": "Write it out for each object.",
    "preference": "Make it a goal, or remove it.",
    **dict.fromkeys(["<", ">", "<=", ">=", "=", "increase", "decrease", "assign"], "Use facts in place of numbers."),
    **dict.fromkeys(["scale-up", "scale-down"], "Use facts in place of numbers."),
    **dict.fromkeys([":process", ":event"], "Write it as an :action."),
    ":durative-action": "Write it as an :action.",
    ":derived": "Put its condition into the actions.",
    ":constraints": "Put them into the actions.",
}


def unsupported(part: Word | Form, what: str) -> Exception:
    message = f"{part.place}: ({what} …{')' * what.count('(')}) is not supported here."
    hint = f"{_REWRITES.get(what, 'Remove it.')} {_SUPPORTED}"
    if what in _DOWNWARD_READS:
        return InputError(
            message, f"{hint} With the extra fast-downward, planrail solve takes this too.", code=NEEDS_DOWNWARD
        )
    return InputError(message, hint)


@dataclass
class ActionSchema:
    parameters: dict[str, Types]
    preconditions: list[Fact]
    effects: list[Fact]
    cost: float
    cost_functions: list[tuple[Atom, Form]] = field(default_factory=list)  # each adds to the cost; with its source


@dataclass
class Domain:
    name: str
    parents: dict[str, Types] = field(default_factory=lambda: {"object": ()})
    constants: dict[str, Types] = field(default_factory=dict)
    predicates: dict[str, int] = field(default_factory=dict)  # how many terms each takes
    functions: dict[str, int] = field(default_factory=dict)
    actions: dict[str, ActionSchema] = field(default_factory=dict)

    def is_a(self, kinds: Types, wanted: Types) -> bool:
        lineage = list(kinds)
        for kind in lineage:
            lineage += [parent for parent in self.parents[kind] if parent not in lineage]
        return "object" in wanted or any(kind in lineage for kind in wanted)

    def typed(self, parts: Sequence[Word | Form], *, variables: bool = False) -> dict[str, Types]:
        found: dict[str, Types] = {}
        for name, kinds in _typed_list(parts):
            if name.startswith("?") != variables:
                raise fault(name, f'"{name}" cannot stand here.', "Begin a parameter with ?, and nothing else.")
            if variables and name in found:
                raise fault(name, f"{name} is listed twice.", "Rename one.")
            for kind in kinds:
                if kind not in self.parents:
                    raise fault(
                        kind, f'There is no type "{kind}".', suggest(kind, self.parents, "Or add it to :types.")
                    )
            found[name] = (*found.get(name, ()), *(kinds or ("object",)))
        return found

    def literals(self, part: Word | Form, names: Mapping[str, Types]) -> list[Fact]:
        """Reads a conjunction of facts. `names` are the objects and parameters that it may mention."""
        return [self._literal(each, names) for each in _conjuncts(part)]

    def _literal(self, given: Form, names: Mapping[str, Types]) -> Fact:
        if given.head == "not" and len(given) == 2:
            if (inner := form(given[1], "a fact")).head == "and":
                raise unsupported(given, "not (and")
            return self._literal(inner, names).negated()
        if given.head in ("and", "not") or not given:
            raise fault(given, '"not" takes one fact.', "Write (not (predicate …)) for each.")
        predicate = word(given[0], "a predicate")
        terms = given[1:]
        is_equality = predicate == "=" and all(isinstance(term, Word) for term in terms)
        if predicate not in self.predicates and not is_equality:
            if predicate in _REWRITES:
                raise unsupported(given, predicate)
            hint = suggest(predicate, self.predicates, "Or add it to :predicates.")
            raise fault(given, f'There is no predicate "{predicate}".', hint)
        return Fact(_atom(given, self.predicates.get(predicate, 2), names))

    def function(self, given: Form, names: Mapping[str, Types]) -> Atom:
        """Reads a function with its terms, such as (distance ?from depot)."""
        if given.head not in self.functions:
            hint = suggest(given.head, self.functions, "Or add it to :functions.")
            raise fault(given, f'There is no function "{given.head}".', hint)
        return _atom(given, self.functions[given.head], names)


def _atom(given: Form, arity: int, names: Mapping[str, Types]) -> Atom:
    if len(given) - 1 != arity:
        raise fault(given, f"{given.head} takes {count(arity, 'term')}, not {len(given) - 1}.", "Correct it.")
    words = [word(term, "an object or a parameter") for term in given[1:]]
    for term in words:
        if term not in names:
            raise fault(term, f'"{term}" is not declared.', suggest(term, names, "Or declare it."))
    return (str(given.head), *(f"{{{term[1:]}}}" if term[0] == "?" else str(term) for term in words))


def definition(whole: Form, kind: str) -> tuple[str, list[Form]]:
    """Returns the name and the sections of (define (KIND name) …)."""
    shape = f"Write (define ({kind} NAME) …)."
    match whole:
        case [Form(["define", Form([Word() as found, Word() as name]), *sections])] if found == kind:
            return name, [form(section, "a section") for section in sections]
        case [Form(["define", Form(["domain" | "problem" as found, _]), *_])] if found != kind:
            raise fault(whole, f"This is a {found}, not a {kind}.", "Give the domain first, and then the problem.")
        case [Form(["define", *_]), extra, *_]:
            raise fault(extra, "This is outside (define …).", "Look for one ) too many above it.")
    raise fault(whole[0] if whole else whole, f"This is not a PDDL {kind}.", shape)


def unknown_section(section: Form, known: Sequence[str]) -> Exception:
    if section.head in _REWRITES:
        return unsupported(section, section.head)
    return fault(section, f'There is no section "{section.head}" here.', suggest(section.head, known))


def read_domain(whole: Form, deadline: float = math.inf) -> Domain:
    """Reads a domain. :requirements is ignored, since files often claim more than they use, or less."""
    name, sections = definition(whole, "domain")
    domain = Domain(name)
    order = (":requirements", ":types", ":constants", ":predicates", ":functions", ":action")
    for section in sections:
        if section.head not in order:
            raise unknown_section(section, order)
    for section in until(deadline, sorted(sections, key=lambda section: order.index(section.head))):
        if section.head == ":types":
            for kind, parents in _typed_list(section[1:]):
                domain.parents |= {parent: () for parent in parents if parent not in domain.parents}
                domain.parents[kind] = (*domain.parents.get(kind, ()), *parents)
        elif section.head == ":constants":
            domain.constants |= domain.typed(section[1:])
        elif section.head == ":predicates":
            for declared in (form(part, "a predicate") for part in section[1:]):
                arity = len(list(_typed_list(declared[1:])))
                domain.predicates[_name(declared[0] if declared else declared)] = arity
        elif section.head == ":functions":
            for declared in (part for part in section[1:] if isinstance(part, Form) and part.head):
                domain.functions[declared.head] = len(list(_typed_list(declared[1:])))
        elif section.head == ":action":
            _read_action(domain, section)
    return domain


def _read_action(domain: Domain, section: Form) -> None:
    name = _name(section[1] if len(section) > 1 else section)
    keys = (":parameters", ":precondition", ":effect")
    if name in domain.actions:
        raise fault(name, f'Two actions are named "{name}".', "Rename one.")
    parts: dict[str, Form] = {}
    for index in range(2, len(section), 2):
        key = word(section[index], ":parameters, :precondition or :effect")
        if key not in keys or key in parts or index + 1 == len(section):
            raise fault(key, f'"{key}" is unknown, repeated or has nothing after it.', suggest(key, keys))
        parts[key] = form(section[index + 1], f"the action's {key[1:]}")
    parameters = domain.typed(parts.get(":parameters", ()), variables=True)
    names = {**domain.constants, **parameters}
    schema = ActionSchema(parameters, domain.literals(parts.get(":precondition", Form()), names), [], 0)
    for effect in _conjuncts(parts.get(":effect", Form())):
        match effect:
            case ["increase", ["total-cost"], Word() as amount] if AMOUNT.fullmatch(amount):
                schema.cost += float(amount)
            case ["increase", ["total-cost"], Form() as call] if _NAME.fullmatch(call.head) and call != ["total-cost"]:
                schema.cost_functions.append((domain.function(call, names), call))
            case ["increase", ["total-cost"], *_]:
                hint = "Write a number, 0 or more, or one function whose values the problem gives."
                raise fault(effect, "This kind of cost is not supported here.", hint)
            case ["=", *_] | ["not", ["=", *_]]:
                raise fault(effect, "An effect cannot be an equality.", "Remove it.")
            case _:
                schema.effects += domain.literals(effect, names)
    domain.actions[str(name)] = schema


def _conjuncts(part: Word | Form) -> Iterator[Form]:
    given = form(part, "a fact")
    if given.head == "and":
        for inner in given[1:]:
            yield from _conjuncts(inner)
    elif given:
        yield given


def _name(part: Word | Form) -> Word:
    found = word(part, "a name")
    if not _NAME.fullmatch(found):
        raise fault(found, f'"{found}" is not a name.', "Use letters, digits, - and _, with spaces round a type's -.")
    return found


def _typed_list(parts: Sequence[Word | Form]) -> Iterator[tuple[Word, tuple[Word, ...]]]:
    """Reads `a b - box c`."""
    waiting: list[Word] = []
    rest = iter(parts)
    for part in rest:
        if part != "-":
            waiting.append(_name(part))
        elif (kind := next(rest, None)) is None:
            raise fault(part, "A type must follow -.", "Add it.")
        else:
            kinds = kind[1:] if isinstance(kind, Form) and kind.head == "either" else [kind]
            yield from ((name, tuple(map(_name, kinds))) for name in waiting)
            waiting = []
    yield from ((name, ()) for name in waiting)
