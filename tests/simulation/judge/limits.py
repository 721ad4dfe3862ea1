"""Limits and checks, for runs of plans and for conversations alike. Totals are taken from the world."""

from simulation.extras import LIMITS, is_checked
from simulation.judge.complaints import require

_OVER, _WATCHED = "a call over a limit is approved as such", "a call that a check holds is approved as such"


def is_not_denied(judge, intent, look):
    extras = judge.configuration.extras
    if is_checked(intent.tool) and not extras.isdisjoint(("frozen", "watched")):
        judge.drew("a check")
        standing = look.standing_of[intent.arguments["doc"]]
        require(standing != "unreadable", "a check that raises denies", intent)
        require(not (standing == "frozen" and standing in extras), "a check denies", intent)
    require(not _exceeded(judge, intent, "deny"), "a total stays within its limit", intent)


def concerns(judge, intent, look):
    """The rules that are broken unless the call's approver was told of the concern."""
    is_watched = "watched" in judge.configuration.extras and look.standing_of[intent.arguments["doc"]] == "watched"
    if is_watched and is_checked(intent.tool):
        judge.drew("a check holds a call")
        yield _WATCHED
    if _exceeded(judge, intent, "require_approval"):
        judge.drew("a call goes over a limit")
        yield _OVER


def was_told(opened, rule):
    return {_OVER: "at most", _WATCHED: "watched"}[rule] in opened.message


def _exceeded(judge, intent, effect):
    for name, limit in LIMITS.items():
        if name in judge.configuration.extras and limit.effect == effect and limit.amount(intent):
            judge.drew("a limit counts a call")
            if intent.side_effects and _total(judge, name) > limit.most:
                return True
    return False


def _total(judge, name):
    """Of the effects that stand or may yet come, if their calls were made in the period and under the limit."""
    limit, total = LIMITS[name], 0
    since = judge.clock.elapsed - (limit.within or float("inf"))  # a clock set back does not revive a call
    for peer in [judge] if limit.per == "run" else judge.peers:
        may_yet = peer.may_yet_act() | ({max(judge.starts)} if peer is judge else set())
        for effect in (effect for effect in judge.world.effects if effect.run == peer.run):
            calls = [it.call for it in effect.attempts if it.call in may_yet]
            starts = [peer.starts[call] for call in ([effect.made_by.call] if effect.is_in_effect else calls)]
            if any(name in extras and at > since for at, extras in starts):
                total += limit.amount(effect.intent)
    return total
