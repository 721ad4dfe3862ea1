"""Facts that a probe answers for are looked up afresh before anything is decided on them."""

from collections.abc import Iterable
from functools import partial

from planrail.core.commands import Prepare
from planrail.core.events import FactsObserved, Prepared
from planrail.core.state import Task
from planrail.core.turn import TurnContext
from planrail.plans.facts import Fact, parse_fact
from planrail.plans.references import build, join


def are_fresh(turn: TurnContext, facts: Iterable[Fact]) -> bool:
    """If not, the probes are on their way, and the caller tries again when they have answered."""
    wanted = [fact.atom for fact in facts if fact.atom[0] in turn.config.probed and fact.is_known]
    missing = [atom for atom in dict.fromkeys(wanted) if atom not in turn.outstanding.fresh_facts]
    if missing and turn.outstanding.fact_ticket is None and not turn.waits_on({"probe"}):
        turn.outstanding.fact_ticket = turn.outstanding.new_ticket()
        turn.commands.append(Prepare(turn.outstanding.fact_ticket, facts=missing))
    return not missing and not turn.waits_on({"evidence"})


def unmet_now(turn: TurnContext, templates: Iterable[Fact], at: Task | None = None) -> list[Fact] | None:
    """Which of these facts, whose terms may be references, do not hold. None while probes are out."""
    facts = [
        fact.with_terms(lambda term: join([build(term, partial(turn.lookup_or_null, at=at))])) for fact in templates
    ]
    return unmet(turn, facts) if are_fresh(turn, facts) else None


def unmet(turn: TurnContext, facts: list[Fact]) -> list[Fact]:
    return [fact for fact in facts if (fact.atom in turn.state.facts.true) != fact.holds]


def take_run_probes(turn: TurnContext, event: Prepared) -> None:
    turn.outstanding.fact_ticket = None
    if event.error:
        ask_to_try_again(turn, event.error)
    else:
        turn.outstanding.fresh_facts |= {parse_fact(text).atom for text in event.facts or ()}
        observe(turn, event.facts or [])


def ask_to_try_again(turn: TurnContext, error: str) -> None:
    turn.open_request("probe", f"{error} Approve to try again, or reject to stop.")


def observe(turn: TurnContext, texts: list[str]) -> bool:
    """Believes the probes. Where one contradicts a plan's step, asks a person whether to go on and returns True."""
    state = turn.state
    news = unmet(turn, [parse_fact(text) for text in texts])
    if not news:
        return False
    disputed = [(fact, source) for fact in news if (source := state.facts.sources.get(fact.atom))]
    turn.emit(FactsObserved([str(fact) for fact in news]))
    if disputed and not (state.stopping or state.conversation):
        claims = "; ".join(
            f'step "{source.key}" reported {fact.negated()}, and a probe finds {fact}' for fact, source in disputed
        )
        turn.open_request(
            "evidence", f"The evidence conflicts: {claims}. Approve to go on by the probe, or reject to stop."
        )
        return True
    return False
