"""Decides whether a call is denied, needs approval or may run. The check and the gate use the same code."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from planrail.documents.shapes import Shape
from planrail.errors import InputError
from planrail.plans.conditions import RULE, Condition, ConditionError, compile_condition
from planrail.plans.document import Expression, Names, Seconds
from planrail.plans.references import is_known
from planrail.policy.defaults import APPROVAL_TTL
from planrail.text import misspelling_of
from planrail.tools.context import Principal
from planrail.tools.spec import RISKS, Risk, ToolSpec

# For taint tracking: a label, "untrusted" or "sensitive", and the step whose result first carried it.
Label = tuple[str, str]


def _compiles(text: str) -> str:
    try:
        compile_condition(text, RULE)
    except ConditionError as error:
        raise ValueError(f"`{text}` cannot be used: {error}. Write CEL over {', '.join(RULE)}.") from None
    return text


class Rule(Shape):
    tool: str
    when: Annotated[Expression, AfterValidator(_compiles)] | None = None
    effect: Literal["deny", "require_approval", "allow"]
    role: str | None = None

    @model_validator(mode="after")
    def _role_needs_approval(self) -> Self:
        if self.role and self.effect != "require_approval":
            raise ValueError('"role" says who approves. Use it with effect: require_approval.')
        return self

    @property
    def condition(self) -> Condition | None:
        return None if self.when is None else compile_condition(self.when, RULE)


class Person(Shape):
    roles: Names = Field(default_factory=list)
    permissions: Names = Field(default_factory=list)


class Policy(Shape):
    """What may run, and on whose say. It lives outside the prompt: no planner can read or change it."""

    max_risk: Risk = "critical"
    default: Literal["by_risk", "deny"] = "by_risk"
    approve_plans: bool = False
    approval_ttl: Seconds = APPROVAL_TTL
    rules: list[Rule] = Field(default_factory=list)
    people: dict[str, Person] = Field(default_factory=dict)

    def _reads(self, variable: str) -> bool:
        return any(rule.condition and rule.condition.uses(variable) for rule in self.rules)

    def _idle_rules(self, tools: Collection[str]) -> list[str]:
        """Lists the rules that match no tool. One that looks like a typo is an error, since it would guard nothing."""
        idle = []
        for number, rule in enumerate(self.rules, 1):
            if not any(fnmatchcase(name, rule.tool) for name in tools):
                idle.append(f'Policy rule {number} names "{rule.tool}", and no tool matches.')
                stem = rule.tool.rstrip("*")
                starts = sorted({name[: len(stem)] + rule.tool[len(stem) :] for name in tools})
                if meant := misspelling_of(rule.tool, tools if stem == rule.tool else starts):
                    raise InputError(idle[-1], f'Did you mean "{meant}"? If not, remove the rule.')
        return idle

    def _principal(self, who: str | Principal) -> Principal:
        """Gives a bare name the roles and permissions that `people` lists for it."""
        if isinstance(who, Principal):
            return who
        person = self.people.get(who.strip(), Person())
        return Principal(who.strip(), tuple(person.roles), tuple(person.permissions))


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str
    denied: bool = False
    approvers: int = 0
    roles: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()  # rules that wait for values not yet known
    faulty: bool = False  # denied only because a rule could not be evaluated


_BY_RISK = {risk: Verdict(f"its risk is {risk}", approvers=n) for risk, n in zip(RISKS, (0, 0, 1, 2), strict=True)}


def judge(
    policy: Policy, spec: ToolSpec, principal: Principal, known: Mapping[str, Any], labels: Iterable[Label] = ()
) -> Verdict:
    """Evaluates the policy for a call. A rule that reads a variable missing from `known` is left undecided."""
    if not (policy.rules or labels or spec.permissions) and policy.max_risk == "critical" and policy.default != "deny":
        return _BY_RISK[spec.risk]
    if lacking := [name for name in spec.permissions if name not in principal.permissions]:
        return Verdict(f"{principal.name} lacks the permission {', '.join(lacking)}", denied=True)
    if RISKS.index(spec.risk) > RISKS.index(policy.max_risk):
        return Verdict(f"its risk is {spec.risk}, and policy.max_risk is {policy.max_risk}", denied=True)
    applying: dict[str, list[tuple[str, Rule]]] = {"require_approval": [], "allow": []}
    undecided: dict[str, Rule] = {}
    for number, rule in enumerate(policy.rules, 1):
        if not fnmatchcase(spec.name, rule.tool):
            continue
        name = f"rule {number} ({rule.effect} {rule.tool}{f' when {rule.when}' if rule.when else ''})"
        try:
            applies = _applies(rule.condition, known)
        except ConditionError as error:
            return Verdict(f"{name} cannot be evaluated: {error}", denied=True, faulty=True)
        if applies is None:
            undecided[name] = rule
        elif applies and rule.effect == "deny":
            return Verdict(name, denied=True)
        elif applies:
            applying[rule.effect].append((name, rule))
    asking = applying["require_approval"]
    allowing = applying["allow"]
    if policy.default == "deny" and not (asking or allowing or any(r.effect != "deny" for r in undecided.values())):
        return Verdict("policy.default is deny, and no rule allows it", denied=True)
    reasons = [name for name, _ in asking] + label_concerns(spec, labels)
    if spec.risk == "critical" or (spec.risk == "high" and not allowing):
        reasons.insert(0, f"its risk is {spec.risk}")
    if not reasons:
        return Verdict(allowing[0][0] if allowing else f"its risk is {spec.risk}", undecided=tuple(undecided))
    roles = tuple(dict.fromkeys(rule.role for _, rule in asking if rule.role))
    approvers = 2 if spec.risk == "critical" else 1
    return Verdict("; ".join(reasons), approvers=approvers, roles=roles, undecided=tuple(undecided))


def stricter(first: Verdict, second: Verdict) -> Verdict:
    """Combines two verdicts into one that asks for all that either does."""
    if first.denied or second.denied:
        return first if first.denied else second
    roles = tuple(dict.fromkeys([*first.roles, *second.roles]))
    asks_more = second.approvers > first.approvers or len(roles) > len(first.roles)
    return replace(second if asks_more else first, approvers=max(first.approvers, second.approvers), roles=roles)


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


def label_concerns(spec: ToolSpec, labels: Iterable[Label]) -> list[str]:
    return [
        f'it {"uses" if label == "untrusted" else "sends out"} {label} data from "{origin}"'
        for label, origin in labels
        if (spec.has_side_effects if label == "untrusted" else spec.outbound)
    ]


def result_labels(spec: ToolSpec, step: str, inherited: list[Label]) -> list[Label]:
    if not (spec.untrusted or spec.sensitive):
        return inherited
    return merge_labels(inherited, [(label, step) for label in ("untrusted", "sensitive") if getattr(spec, label)])


def merge_labels(*groups: Iterable[Label]) -> list[Label]:
    """Keeps the first few origins of each label: enough to show an approver, and bounded on a long chain."""
    origins: dict[str, dict[str, None]] = {}
    for group in groups:
        for label, origin in group:
            if len(origins.setdefault(label, {})) < 5:
                origins[label][origin] = None
    return [(label, origin) for label, steps in origins.items() for origin in steps]
