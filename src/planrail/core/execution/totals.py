"""`policy.limits`: what a call adds to each total, and whether there is room for it.

The totals are in the store, since they may span runs. The shell reads them under a lock, which it keeps until the
call's own amount has been committed with its intent.
"""

from decimal import Decimal
from fnmatch import fnmatchcase

from planrail.core.commands import Count, total_key
from planrail.core.execution.resolved_call import ResolvedCall, Share
from planrail.core.fold.effects import is_repeat
from planrail.core.turn import TurnContext
from planrail.plans.conditions import ConditionError
from planrail.policy.limits import Limit
from planrail.policy.verdicts import Verdict, also_asking


def within_limits(turn: TurnContext, call: ResolvedCall, verdict: Verdict, totals: dict[str, str] | None) -> Verdict:
    """Sets `call.shares`. With no `totals` yet, only a limit that cannot be evaluated changes the verdict."""
    config, name, shares = turn.config, call.spec.name, list[Share]()
    call.shares = shares
    arguments = config.for_conditions(name, call.requested, call.arguments)
    variables = {"arguments": arguments, "principal": config.principal.to_dict()}
    first_run = (*turn.state.earlier_runs, turn.state.id)[0]  # a retry adds to the totals of the run that it took over
    for number, limit in enumerate(config.policy.limits, 1):
        try:
            amount = limit._amount(variables) if fnmatchcase(name, limit.tool) else None
        except ConditionError as error:
            verdict = (
                verdict if verdict.denied else Verdict(f"limit {number} cannot be evaluated: {error}", denied=True)
            )
            continue
        if amount is None:
            continue
        share = Share(limit._series(first_run, config.principal), limit.within, amount)
        shares.append(share)
        if verdict.denied or (stored := (totals or {}).get(total_key(share.series, share.within))) is None:
            continue
        used = Decimal(stored) - _own_attempts(turn, call, share)
        if used + amount > Decimal(str(limit.max)):
            why = _exceeded(number, limit, used, amount)
            if limit.effect == "deny":
                verdict = Verdict(why, denied=True)
            else:
                verdict = also_asking(verdict, why, concern=f"it is over limit {number}", role=limit.role)
    return verdict


def _own_attempts(turn: TurnContext, call: ResolvedCall, share: Share) -> Decimal:
    """An idempotent call that broke off and its repeat have one effect between them."""
    own = Decimal(0)
    for other in turn.state.calls.doubtful_by_digest.get(call.digest, {}).values() if call.spec.idempotent else ():
        is_own = other.task is call.task and is_repeat(turn.state, other, call.task.key, len(turn.state.calls.all))
        if is_own and (share.within is None or turn.now - other.at < share.within):
            own += Decimal((other.intent.counts or {}).get(share.series, 0))
    return own


def _exceeded(number: int, limit: Limit, used: Decimal, amount: Decimal) -> str:
    what = f"calls of {limit.tool}" if limit.sum is None else f"for the sum of {limit.sum}"
    period = f" in {limit.within:g} s" if limit.within else ""
    most = f"at most {_plain(Decimal(str(limit.max)))} {what} per {limit.per}{period}"
    reason = f"{limit.reason.rstrip('.')}: " if limit.reason else ""
    return f"limit {number}: {reason}{most}; {_plain(used)} is used, and this would add {_plain(amount)}"


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"


def recount(turn: TurnContext) -> None:
    """Tells the store of each call that has come to count, or no longer does."""
    for call in dict.fromkeys(turn.state.calls.to_recount):
        turn.commands.insert(0, Count(call.id, call.at, call.intent.counts or {}, call.counts_towards_totals, call.run))
