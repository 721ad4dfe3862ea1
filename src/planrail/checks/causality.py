"""Preconditions and goals in every order that the graph allows, without enumerating orders.

A fact holds before a step in every order exactly when it is true at the start or an ancestor gives it, and each step
that could take it away beforehand is itself followed by such an ancestor. Sets of steps are bit masks over ranks.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from planrail.checks.dependencies import opposite
from planrail.checks.facts_across_items import FactsAcrossItems
from planrail.checks.report import Diagnostic
from planrail.checks.situation import Situation, at
from planrail.checks.structure import Structure
from planrail.plans.definitions import is_part_of
from planrail.plans.facts import Atom, Fact, match_placeholders, may_equal, parse_fact
from planrail.plans.graph import Graph, Node


class Causality:
    def __init__(
        self, structure: Structure, flat: Graph, situation: Situation, to_start: list[int], to_succeed: list[int]
    ) -> None:
        self.graph = flat
        self.structure = structure
        self.situation = situation
        self.to_start = to_start
        self.to_succeed = to_succeed
        self.achievers: dict[Fact, int] = defaultdict(int)
        self.made: dict[tuple[str, bool], list[Fact]] = defaultdict(list)
        effects = [
            (flat.nodes[call.node.path], call.spec.makes(call.arguments))
            for call in structure.calls
            if call.spec.effects
        ]
        for node, facts in (*effects, *((flat.nodes[path], facts) for path, facts in structure.promises.items())):
            for fact in facts:
                if fact not in self.achievers:
                    self.made[fact.atom[0], fact.holds].append(fact)
                self.achievers[fact] |= 1 << node.rank

    def diagnostics(self) -> Iterator[Diagnostic]:
        across_items = FactsAcrossItems(self.structure.calls)
        for call in self.structure.calls:
            if call.node.root.id in self.situation.begun:
                continue
            for fact in call.spec.needs(call.arguments):
                if problem := self._problem(fact, self.graph.nodes[call.node.path]) or across_items.problem(fact, call):
                    yield at(
                        call.node, "unmet_precondition", f"{call.spec.name} needs {fact}; {problem[0]}.", problem[1]
                    )
        for node, fact in dict.fromkeys(self.structure.inner_goals):
            if node.root.id not in self.situation.begun and (
                problem := self._problem(fact, self.graph.nodes[node.path])
            ):
                yield at(node, "goal_not_reached", f"Its plan's goal needs {fact}; {problem[0]}.", problem[1])
        if not self.graph.plan.partial:
            for fact in dict.fromkeys([*self.situation.goals, *self.structure.goals]):
                if problem := self._problem(fact, None):
                    yield Diagnostic("goal_not_reached", f"The goal needs {fact}; {problem[0]}.", problem[1])

    @cached_property
    def descendants(self) -> list[int]:
        masks = [0] * len(self.graph.order)
        for node in reversed(self.graph.order):
            for follower in node.followers:
                masks[node.rank] |= masks[follower.rank] | 1 << follower.rank
        return masks

    @cached_property
    def starting_atoms(self) -> dict[str, list[Atom]]:
        atoms = defaultdict(list)
        for atom in self.situation.facts:
            atoms[atom[0]].append(atom)
        return atoms

    def _problem(self, fact: Fact, node: Node | None) -> tuple[str, str] | None:
        """Returns what is wrong and how to fix it, or None. `node` is None for a goal, which comes after every step."""
        before = self.graph.ancestors[node.rank] if node else (1 << len(self.graph.order)) - 1
        skip_mask = self.to_start[node.rank] if node else 0
        at_start = (fact.atom in self.situation.facts) == fact.holds
        if fact.atom[0] in self.situation.probed and not (self.situation.about_to_run and fact.is_known):
            at_start = True  # no probe has been asked yet
        deleters = self.achievers.get(fact.negated(), 0)
        if deleters and node:
            deleters &= ~(self.descendants[node.rank] | 1 << node.rank | self._in_other_branches(node, deleters))
        # A fact with terms that are not yet known may be about just those items that succeeded.
        sure = before & ~self._may_fail_unheeded(node) if fact.is_known else before
        given, threats = self._support(self.achievers.get(fact, 0) & sure, deleters, skip_mask)
        if (given or at_start) and not threats:
            return None
        # Terms that are not yet known may turn out equal. Then it is for the gate to say.
        possible = 0
        for other in self.made[fact.atom[0], fact.holds]:
            if may_equal(fact.atom, other.atom):
                possible |= self.achievers[other]
        at_start = at_start or any(may_equal(fact.atom, atom) for atom in self._starting(fact))
        given, threats = self._support(possible & sure, deleters, skip_mask)
        if (given or at_start) and not threats:
            return None
        if node:
            possible &= ~(1 << node.rank)
        return (
            self._threatened(threats, before, node)
            if given or at_start
            else self._lacking(fact, possible, before, node)
        )

    @cached_property
    def _lenient_loops(self) -> dict[str, int]:
        """By the path of each step with `on_item_failure: continue`: it and the steps inside it."""
        paths = [it.id for it in self.graph.order if it.step.on_item_failure == "continue" and not it.id.endswith("/")]
        return {path: sum(1 << it.rank for it in self.graph.order if is_part_of(it.id, path)) for path in paths}

    def _may_fail_unheeded(self, node: Node | None) -> int:
        mask = 0
        for path, steps in self._lenient_loops.items():
            mask |= 0 if node and is_part_of(node.id, path) else steps
        return mask

    def _starting(self, fact: Fact) -> list[Atom]:
        return self.starting_atoms.get(fact.atom[0], []) if fact.holds and not fact.is_known else []

    def _support(self, achievers: int, deleters: int, skip_mask: int) -> tuple[bool, int]:
        """Returns whether one of `achievers` is sure to have run, and the `deleters` that none is sure to follow."""
        given = False
        in_branches: dict[int, int] = {}  # by the causes that may skip one: the steps that it follows
        while achievers and (deleters or not given):
            rank = achievers.bit_length() - 1
            achievers ^= 1 << rank
            causes, before = self.to_succeed[rank] & ~skip_mask, self.graph.ancestors[rank]
            # The two branches of an `if` count as one step outside it. The innermost test has the highest bit.
            while causes and (other := causes ^ (last := 1 << causes.bit_length() - 1) | opposite(last)) in in_branches:
                causes, before = causes ^ last, self._followed_in_both(before, in_branches[other], last, deleters)
            if causes:
                in_branches.setdefault(causes, before)
            else:
                given = True
                deleters &= ~before
                achievers &= ~before
        return given, deleters

    def _followed_in_both(self, one: int, other: int, cause: int, deleters: int) -> int:
        """Of the steps that the one in each branch follows. A deleter inside a branch need only precede its own."""
        in_one = {rank for rank in _ranks(deleters) if self.to_start[rank] & cause}
        in_the_other = {rank for rank in _ranks(deleters) if self.to_start[rank] & opposite(cause)}
        ones, others = (sum(1 << rank for rank in ranks) for ranks in (in_one, in_the_other))
        return one & other & ~(ones | others) | one & ones | other & others

    def _in_other_branches(self, node: Node, steps: int) -> int:
        """Of these steps. What another round of a loop does is for `FactsAcrossItems`."""
        excluded = opposite(self.to_start[node.rank]) if self.structure.graph.plan.source_lines else 0
        others = (self.graph.order[rank] for rank in (_ranks(steps) if excluded else ()))
        return sum(1 << it.rank for it in others if self.to_start[it.rank] & excluded)

    def _last(self, mask: int) -> str:
        return self.graph.order[mask.bit_length() - 1].id

    def _threatened(self, threats: int, before: int, node: Node | None) -> tuple[str, str]:
        if node and threats & ~before:
            deleter = self._last(threats & ~before)
            return f'"{deleter}" undoes it, and may run first', f'Add depends_on: [{node.id}] to "{deleter}".'
        deleter = self._last(threats)
        return f'"{deleter}" undoes it', f'Add a step that gives it again, ordered after "{deleter}".'

    def _lacking(self, fact: Fact, achievers: int, before: int, node: Node | None) -> tuple[str, str]:
        if achievers & before:
            achiever = self._last(achievers & before)
            if self._may_fail_unheeded(node) >> self.graph.nodes[achiever].rank & 1:
                return f'"{achiever}" gives it, but the run goes on if that fails', "Remove on_item_failure: continue."
            hint = (
                f"Add depends_on: [{achiever}], so that both are skipped together."
                if node
                else "Make that step certain."
            )
            return f'"{achiever}" gives it, but may be skipped or is optional', hint
        if node and achievers & ~self.descendants[node.rank]:
            achiever = self._last(achievers & ~self.descendants[node.rank])
            return f'"{achiever}" gives it, but may run later', f"Add depends_on: [{achiever}]."
        if achievers:
            return f'"{self._last(achievers)}" gives it, but runs later', "Put that step first."
        tools = [
            spec.name
            for spec in self.situation.specs.values()
            for effect in map(parse_fact, spec.effects)
            if effect.holds == fact.holds and match_placeholders(effect.atom, fact.atom) is not None
        ]
        hint = f"Add a step that calls {' or '.join(tools[:3])} first." if tools else "No tool has that effect."
        if fact.atom[0] in self.situation.probed:
            return "no step gives it, and a probe finds that it does not hold", hint
        return "no step gives it, and it does not hold at the start", f"{hint} If it does hold, state it with --fact."


def _ranks(mask: int) -> Iterator[int]:
    while mask:
        mask ^= 1 << (rank := mask.bit_length() - 1)
        yield rank
