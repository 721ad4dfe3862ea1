"""Gives Fast Downward a ground task. Everything is numbered, so no name of the user's reaches its files."""

from collections.abc import Iterator

from planrail.solvers.classical import downward
from planrail.solvers.classical.task import Action, StripsTask, bits
from planrail.solvers.outcome import OutOfTime, Status, until

# The translator simplifies a task, which helps the search, but takes about a second for each thousand actions.
_WORTH_TRANSLATING = 2_000


def search(task: StripsTask, optimal: bool, deadline: float) -> tuple[Status, list[Action]]:
    with downward.workspace() as engine:
        for config in (downward.LANDMARKS, downward.PATTERNS) if optimal else (downward.ANY_PLAN,):
            try:
                if config == downward.PATTERNS:  # only these need the mutexes that the translator finds
                    engine.translate(*_pddl(task, deadline), deadline, "--invariant-generation-max-time", "3")
                elif len(task.actions) <= _WORTH_TRANSLATING:
                    engine.translate(*_pddl(task, deadline), deadline, "--invariant-generation-max-candidates", "0")
                else:
                    with engine.task_file.open("w", encoding="ascii") as file:
                        file.writelines(f"{part}\n" for part in until(deadline, _sas(task)))
            except OutOfTime:
                break
            found = engine.search(config, downward.share(deadline, config))
            if found.status != "unknown":
                return found.status, [task.actions[int(action[2:-1])] for action in found.actions]
    return "unknown", []


def _sas(task: StripsTask) -> Iterator[str]:
    """Yields the task in the search's own format, version 3. Each proposition is a variable, and 0 means true."""
    size = len(task.propositions)
    yield f"begin_version\n3\nend_version\nbegin_metric\n1\nend_metric\n{size}"
    for n in range(size):
        yield f"begin_variable\nvar{n}\n-1\n2\nAtom p{n}()\nNegatedAtom p{n}()\nend_variable"
    yield "0\nbegin_state"  # no mutex groups
    yield from ("0" if task.start >> n & 1 else "1" for n in range(size))
    yield f"end_state\nbegin_goal\n{task.goal.bit_count()}"
    yield from (f"{n} 0" for n in bits(task.goal))
    useful = [(number, action) for number, action in enumerate(task.actions) if action.adds & ~action.needs]
    yield f"end_goal\n{len(useful)}"
    for number, action in useful:
        kept = [f"{n} 0" for n in bits(action.needs & ~action.deletes)]
        changed = [f"0 {n} -1 0" for n in bits(action.adds & ~action.needs)]
        changed += [f"0 {n} {0 if action.needs >> n & 1 else -1} 1" for n in bits(action.deletes)]
        lines = ["begin_operator", f"a{number}", len(kept), *kept, len(changed), *changed, action.cost, "end_operator"]
        yield "\n".join(map(str, lines))
    yield "0"  # no axioms


def _pddl(task: StripsTask, deadline: float) -> tuple[str, str]:
    """Returns a domain and a problem. Facts keep their terms, since mutexes are found by them."""
    objects: dict[str, str] = {}
    predicates: dict[tuple[bool, str, int], str] = {}
    atoms = []
    for fact in until(deadline, task.propositions):
        name = predicates.setdefault((fact.holds, fact.atom[0], len(fact.atom) - 1), f"p{len(predicates)}")
        atoms.append(f"({name} {' '.join(objects.setdefault(term, f'o{len(objects)}') for term in fact.atom[1:])})")

    def facts(mask: int, shape: str = "{}") -> str:
        return " ".join(shape.format(atoms[n]) for n in bits(mask))

    declared = [f"({name} {' '.join(f'?x{n}' for n in range(arity))})" for (*_, arity), name in predicates.items()]
    actions = [
        f"(:action a{number} :parameters () :precondition (and {facts(action.needs)}) :effect (and"
        f" {facts(action.adds)} {facts(action.deletes, '(not {})')} (increase (total-cost) {action.cost})))\n"
        for number, action in until(deadline, enumerate(task.actions))
    ]
    return (
        f"(define (domain d) (:requirements :strips :action-costs) (:constants {' '.join(objects.values())})"
        f" (:predicates {' '.join(declared)}) (:functions (total-cost))\n{''.join(actions)})",
        f"(define (problem p) (:domain d) (:init {facts(task.start)} (= (total-cost) 0))"
        f" (:goal (and {facts(task.goal)})) (:metric minimize (total-cost)))",
    )
