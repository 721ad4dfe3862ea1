"""Decides whether a call is denied, needs approval or may run. The check and the gate use the same code."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from planrail.plans.conditions import Condition, ConditionError
from planrail.plans.references import is_known
from planrail.policy.labels import Label, label_concerns
from planrail.policy.rules import Policy, Rule
from planrail.tools.context import Principal
from planrail.tools.spec import RISKS, ToolSpec

# By a rule's number, what its `check` gave: {"reason": …} if it applies, {"error": …} if it raised, or else {}.
CheckAnswers = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str
    denied: bool = False
    approvers: int = 0
    roles: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()  # rules that wait for values not yet known
    faulty: bool = False  # denied only because a rule could not be evaluated
    unchecked: tuple[int, ...] = ()  # the numbers of those that wait only for their `check`
    concerns: tuple[str, ...] = ()  # reasons that can arise after an approval, which then does not cover the call
    lacks_permission: bool = False
    waived: str | None = None  # what a watch-only policy would have done


_BY_RISK = {risk: Verdict(f"its risk is {risk}", approvers=n) for risk, n in zip(RISKS, (0, 0, 1, 2), strict=True)}


def judge(
    policy: Policy,
    spec: ToolSpec,
    principal: Principal,
    known: Mapping[str, Any],
    labels: Iterable[Label] = (),
    labelled: Collection[str] | None = None,
    checks: CheckAnswers | None = None,
) -> Verdict:
    """Evaluates the policy for a call. A rule that reads a variable missing from `known` is left undecided.

    `labelled` names the arguments that carry the labels, where that is known.
    """
    if not (policy.rules or labels or spec.permissions) and policy.max_risk == "critical" and policy.default != "deny":
        return _BY_RISK[spec.risk]
    if lacking := [name for name in spec.permissions if name not in principal.permissions]:
        reason = f"{principal.name} lacks the permission {', '.join(lacking)}"
        return Verdict(reason, denied=True, lacks_permission=True)
    if RISKS.index(spec.risk) > RISKS.index(policy.max_risk):
        return Verdict(f"its risk is {spec.risk}, and policy.max_risk is {policy.max_risk}", denied=True)
    found = _Findings()
    for number, rule in enumerate(policy.rules, 1):
        if fnmatchcase(spec.name, rule.tool) and (denial := found.add(number, rule, known, checks or {})):
            return denial
    if policy.default == "deny" and not found.may_permit():
        return Verdict("policy.default is deny, and no rule allows it", denied=True)
    reasons = [name for name, _ in found.asking]
    if labels and not found.accepts(labelled):
        reasons += label_concerns(spec, labels)
    if spec.risk == "critical" or (spec.risk == "high" and not found.allowing):
        reasons.insert(0, f"its risk is {spec.risk}")
    undecided, unchecked = tuple(found.undecided), tuple(found.unchecked)
    if not reasons:
        reason = found.allowing[0][0] if found.allowing else f"its risk is {spec.risk}"
        return Verdict(reason, undecided=undecided, unchecked=unchecked)
    return Verdict(
        "; ".join(reasons),
        approvers=2 if spec.risk == "critical" else 1,
        roles=tuple(dict.fromkeys(rule.role for _, rule in found.asking if rule.role)),
        undecided=undecided,
        unchecked=unchecked,
        concerns=tuple(_name(number, rule) for number, rule in found.asking_by_check),
    )


class _Findings:
    """The rules that apply to a call, each with its words, and those that may yet."""

    def __init__(self) -> None:
        self.asking: list[tuple[str, Rule]] = []
        self.allowing: list[tuple[str, Rule]] = []
        self.asking_by_check: list[tuple[int, Rule]] = []
        self.undecided: dict[str, Rule] = {}
        self.unchecked: list[int] = []

    def add(self, number: int, rule: Rule, known: Mapping[str, Any], checks: CheckAnswers) -> Verdict | None:
        """Returns a denial, if the rule is one."""
        name, answer = _name(number, rule), checks.get(str(number))
        try:
            applies = _applies(rule.condition, known)
            if answer and "error" in answer:
                raise ConditionError(answer["error"])
        except ConditionError as error:
            return Verdict(f"{name} cannot be evaluated: {error}", denied=True, faulty=True)
        if applies and rule.check and answer is None:
            self.unchecked.append(number)
            applies = None
        if applies is None:
            self.undecided[name] = rule
        if not applies or (rule.check and not answer):
            return None
        if given := [text.rstrip(".") for text in (rule.reason, answer and answer["reason"]) if text]:
            name = ": ".join([f"rule {number}", *given])
        if rule.effect == "deny":
            return Verdict(name, denied=True)
        (self.allowing if rule.effect == "allow" else self.asking).append((name, rule))
        if rule.check and rule.effect == "require_approval":
            self.asking_by_check.append((number, rule))
        return None

    def may_permit(self) -> bool:
        return bool(self.asking or self.allowing) or any(rule.effect != "deny" for rule in self.undecided.values())

    def accepts(self, labelled: Collection[str] | None) -> bool:
        """Whether the `allow` rules that apply tolerate labelled data in all these arguments."""
        lists = [rule.accept_untrusted for _, rule in self.allowing if rule.accept_untrusted is not None]
        accepted = {name for names in lists for name in names}
        return bool(lists) and labelled is not None and ("*" in accepted or accepted.issuperset(labelled))


def _name(number: int, rule: Rule) -> str:
    when = f" when {rule.when}" if rule.when else ""
    check = f" by the check {rule._check_name}" if rule.check else ""
    return f"rule {number} ({rule.effect} {rule.tool}{when}{check})"


def stricter(first: Verdict, second: Verdict) -> Verdict:
    """Combines two verdicts into one that asks for all that either does."""
    if first.denied or second.denied:
        return first if first.denied else second
    roles = tuple(dict.fromkeys([*first.roles, *second.roles]))
    asks_more = second.approvers > first.approvers or len(roles) > len(first.roles)
    return replace(
        second if asks_more else first,
        approvers=max(first.approvers, second.approvers),
        roles=roles,
        unchecked=tuple(dict.fromkeys([*first.unchecked, *second.unchecked])),
        concerns=tuple(dict.fromkeys([*first.concerns, *second.concerns])),
    )


def also_asking(verdict: Verdict, why: str, *, concern: str | None = None, role: str | None = None) -> Verdict:
    """The verdict, with one more reason to ask a person."""
    return replace(
        verdict,
        reason=f"{verdict.reason}, and {why}" if verdict.approvers else why,
        approvers=verdict.approvers or 1,
        roles=tuple(dict.fromkeys([*verdict.roles, role])) if role else verdict.roles,
        concerns=(*verdict.concerns, concern) if concern else verdict.concerns,
    )


def as_enforced(policy: Policy, verdict: Verdict) -> Verdict:
    """A watch-only policy notes what it would do, and lets the call through. A principal's permissions still hold."""
    if not policy.watch_only or verdict.lacks_permission or not (verdict.denied or verdict.approvers):
        return verdict
    waived = f"{'denied' if verdict.denied else 'held for approval'}: {verdict.reason}"
    return Verdict(f"the policy only watches; it would be {waived}", unchecked=verdict.unchecked, waived=waived)


def _applies(condition: Condition | None, known: Mapping[str, Any]) -> bool | None:
    if condition is None:
        return True
    for root in {path.root for path in condition.reads}:
        if root not in known:
            return None
        if root in ("arguments", "inputs"):
            names = condition.names(root)
            if not is_known(known[root] if names is None else [known[root].get(name) for name in names]):
                return None
    return condition.holds(known)
