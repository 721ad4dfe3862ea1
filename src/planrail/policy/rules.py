"""The policy as it is written. `verdicts` applies it to a call."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer, model_validator

from planrail.documents.shapes import Shape
from planrail.errors import InputError
from planrail.plans.conditions import RULE, Condition, ConditionError, compile_condition
from planrail.plans.document import Expression, Names, Seconds
from planrail.policy.defaults import APPROVAL_TTL
from planrail.policy.limits import Limit
from planrail.text import misspelling_of
from planrail.tools.context import Principal
from planrail.tools.spec import Risk


def _compiles(text: str) -> str:
    try:
        compile_condition(text, RULE)
    except ConditionError as error:
        raise ValueError(f"`{text}` cannot be used: {error}. Write CEL over {', '.join(RULE)}.") from None
    return text


def _names_a_function(value: Any) -> Any:
    if not (value is None or callable(value) or (isinstance(value, str) and ":" in value)):
        raise ValueError('check must be a function. Name it as "module:name".')
    return value


class Rule(Shape):
    tool: str
    when: Annotated[Expression, AfterValidator(_compiles)] | None = None
    effect: Literal["deny", "require_approval", "allow"]
    role: str | None = None
    reason: str | None = None
    # Only the shell imports and calls it. A journal holds its name.
    check: Annotated[str | Callable[..., Any] | None, BeforeValidator(_names_a_function)] = None
    accept_untrusted: Names | None = None

    @model_validator(mode="after")
    def _role_needs_approval(self) -> Self:
        if self.role and self.effect != "require_approval":
            raise ValueError('"role" says who approves. Use it with effect: require_approval.')
        if self.accept_untrusted is not None and self.effect != "allow":
            raise ValueError('"accept_untrusted" waives an approval. Use it with effect: allow.')
        return self

    @field_serializer("check")
    def _check_by_name(self, check: object) -> str | None:
        return self._check_name if check else None

    @property
    def _check_name(self) -> str:
        if isinstance(self.check, str):
            return self.check
        function: Any = getattr(self.check, "func", self.check)  # a partial's repr would hold what it binds
        return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__qualname__)}"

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
    limits: list[Limit] = Field(default_factory=list)
    watch_only: bool = False

    @model_validator(mode="after")
    def _watching_holds_nothing(self) -> Self:
        if self.watch_only and self.approve_plans:
            raise ValueError('"watch_only" holds nothing for approval, not even a plan. Remove "approve_plans".')
        return self

    @property
    def _conditions(self) -> list[tuple[str, str | None]]:
        """Each expression over a call's arguments, with the pattern of its tools."""
        of_limits = [(limit.tool, text) for limit in self.limits for text in (limit.when, limit.sum)]
        return [*((rule.tool, rule.when) for rule in self.rules), *of_limits]

    def _reads(self, variable: str, tool: str | None = None) -> bool:
        rules = (rule for rule in self.rules if rule.when and (tool is None or fnmatchcase(tool, rule.tool)))
        return any(rule.condition and rule.condition.uses(variable) for rule in rules)

    def _idle_rules(self, tools: Collection[str]) -> list[str]:
        """Lists the rules that match no tool. One that looks like a typo is an error, since it would guard nothing."""
        idle = []
        numbered: list[tuple[str, Rule | Limit]] = [(f"rule {n}", rule) for n, rule in enumerate(self.rules, 1)]
        numbered += [(f"limit {n}", limit) for n, limit in enumerate(self.limits, 1)]
        for which, rule in numbered:
            if not any(fnmatchcase(name, rule.tool) for name in tools):
                idle.append(f'Policy {which} names "{rule.tool}", and no tool matches.')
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
