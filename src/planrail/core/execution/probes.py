"""Facts that a probe answers for are looked up afresh before anything is decided on them."""

from collections.abc import Iterable

from planrail.core.commands import Prepare
from planrail.core.events import FactsObserved, Prepared
from planrail.core.turn import Work
from planrail.plans.facts import Fact, parse_fact
from planrail.plans.references import build, join


def are_fresh(work: Work, facts: Iterable[Fact]) -> bool:
    """If not, the probes are on their way, and the caller tries again when they have answered."""
    wanted = [fact.atom for fact in facts if fact.atom[0] in work.setup.probed and fact.is_known]
    missing = [atom for atom in dict.fromkeys(wanted) if atom not in work.fresh_facts]
    if missing and work.fact_ticket is None and not work.waits_on({"probe"}):
        work.fact_ticket = work.new_ticket()
        work.commands.append(Prepare(work.fact_ticket, facts=missing))
    return not missing and not work.waits_on({"evidence"})


def unmet_now(work: Work, templates: Iterable[Fact]) -> list[Fact] | None:
    """Which of these facts, whose terms may be references, do not hold. None while probes are out."""
    facts = [fact.with_terms(lambda term: join([build(term, work.lookup_or_null)])) for fact in templates]
    return unmet(work, facts) if are_fresh(work, facts) else None


def unmet(work: Work, facts: list[Fact]) -> list[Fact]:
    return [fact for fact in facts if (fact.atom in work.state.facts) != fact.holds]


def take_run_probes(work: Work, event: Prepared) -> None:
    work.fact_ticket = None
    if event.error:
        ask_to_try_again(work, event.error)
    else:
        work.fresh_facts |= {parse_fact(text).atom for text in event.facts or ()}
        observe(work, event.facts or [])


def ask_to_try_again(work: Work, error: str) -> None:
    work.ask("review", "probe", f"{error} Approve to try again, or reject to stop.")


def observe(work: Work, texts: list[str]) -> None:
    """Believes the probes. Where one contradicts a step of this run, a person decides whether to go on."""
    state = work.state
    news = unmet(work, [parse_fact(text) for text in texts])
    if not news:
        return
    disputed = [(fact, source) for fact in news if (source := state.fact_sources.get(fact.atom))]
    work.emit(FactsObserved([str(fact) for fact in news]))
    if disputed and not state.stopping:
        claims = "; ".join(
            f'step "{source.key}" reported {fact.negated()}, and a probe finds {fact}' for fact, source in disputed
        )
        work.ask(
            "review", "evidence", f"The evidence conflicts: {claims}. Approve to go on by the probe, or reject to stop."
        )
