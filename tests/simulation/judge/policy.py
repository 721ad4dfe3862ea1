"""Rule 6: what policy says of a call. It is worked out here again, with none of the product's code."""

from dataclasses import dataclass

from simulation import extras
from simulation.configuration import TOTAL
from simulation.judge.complaints import require
from simulation.tools import FORBIDDEN, MONEY, SENSITIVE, SPECS, UNTRUSTED, exactly


@dataclass
class Need:
    rule: str  # the one that is broken if the call has no approval
    people: int = 1
    role: str | None = None
    plan_will_do: bool = True


def approval_needed(judge, intent):
    spec, rules, inputs = SPECS[intent.tool], judge.configuration.rules, judge.ledger.inputs
    role = "finance" if "finance" in rules and spec.name in ("book", "send", "put") else None
    value = str(intent.arguments["value"])
    is_labelled = (spec.has_side_effects and UNTRUSTED in value) or (spec.outbound and SENSITIVE in value)
    is_allowed, accepted = extras.allowed(judge.configuration.extras, spec.name)
    if is_labelled and "value" in accepted:
        judge.drew("labelled data is accepted")
        is_labelled = False
    if spec.risk == "critical":
        return Need("a risky call is approved", people=2, plan_will_do=False)
    if is_labelled and intent.undoes is None:
        return Need("labelled data is approved", role=role, plan_will_do=False)
    if role:
        return Need("a risky call is approved", role=role)
    if spec.name == "send" and "limit" in rules:
        is_allowed |= intent.arguments["amount"] <= inputs.get("limit", -1)
        return None if is_allowed else Need("rules read only the caller's inputs")
    if spec.name == "mail" and "strict" in rules and inputs.get("strict") == "true":
        return Need("rules read only the caller's inputs")
    return Need("a risky call is approved") if spec.risk == "high" and not is_allowed else None


def is_not_denied(judge, intent):
    configuration = judge.configuration
    is_denied = intent.arguments["value"] == FORBIDDEN and "forbidden" in configuration.rules
    is_denied |= intent.tool == "debit" and "no_debit" in configuration.rules
    require(not is_denied, "a denied call never starts", intent)
    require(intent.tool != "ship" or configuration.may_ship, "a permission taken away is gone", intent)
    if "total" in configuration.rules and intent.tool in MONEY:
        judge.drew("a running total")
        spent = _spent_besides(judge, intent)
        require(spent + intent.arguments["amount"] <= TOTAL, "a total counts all that may have happened", intent)


def _spent_besides(judge, intent):
    """Equal idempotent calls pay once between them."""
    may_yet = [job.call.intent for job in judge.shell.jobs.stragglers]
    may_yet += [judge.ledger.calls[id] for id in judge.ledger.running]
    amounts = {}
    for other in (*(effect.intent for effect in judge.world.standing(judge.run)), *may_yet):
        if other.tool in MONEY and other.undoes is None:
            key = exactly(other) if other.idempotent else other.call
            amounts[key] = other.arguments["amount"]
    amounts.pop(exactly(intent), None)
    return sum(amounts.values())
