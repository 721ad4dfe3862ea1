"""Rules 3, 5, 6 and 12: when a conversation's call may start. Policy is worked out with none of the product's code."""

from simulation import extras
from simulation.conversations.configuration import FINANCE, OWNER, SPECS
from simulation.conversations.ledger import once_key
from simulation.judge import limits
from simulation.judge.complaints import require
from simulation.tools import FORBIDDEN, content, exactly


def may_start(judge, intent, look):
    ledger, configuration = judge.ledger, judge.configuration
    require(not (ledger.is_cancelled or ledger.to_undo), "nothing starts when cancelled or being undone", intent)
    require(intent.tool != "ship" or configuration.may_ship, "a permission taken away is gone", intent)
    _is_what_was_asked(ledger, intent)
    if configuration.watch_only:
        judge.drew("a call is only watched")
        return
    require(not ledger.is_rejected(intent), "a rejection sticks", intent)
    is_forbidden = intent.arguments["value"] == FORBIDDEN and "forbidden" in configuration.rules
    require(not is_forbidden, "a denied call never starts", intent)
    limits.is_not_denied(judge, intent, look)
    _has_its_preconditions(judge, intent, look)
    request = ledger.requests.get(intent.approval)
    for rule in limits.concerns(judge, intent, look):
        require(request and limits.was_told(request.opened, rule), rule, intent)
    if intent.side_effects:
        _is_fresh(judge, intent, look)
        _is_no_blind_repeat(judge, intent, request)
    _is_approved(judge, intent, request, look)


def _is_what_was_asked(ledger, intent):
    asked = ledger.asked[intent.task]
    edited = [it for it in ledger.requests.values() if it.opened.task == intent.task and it.opened.topic == "call"]
    arguments = edited[-1].arguments if edited else asked.arguments
    require(content(intent.tool, intent.arguments) == content(asked.tool, arguments), "what runs was asked for", intent)


def _changed(judge, doc, since, look):
    return any(it.resource == f"doc:{doc}" and it.run != judge.run for it in judge.world.writes[since : look.time])


def _has_its_preconditions(judge, intent, look):
    ledger, doc = judge.ledger, intent.arguments["doc"]
    require(intent.tool != "ship" or look.is_open, "a precondition holds", intent)
    if intent.tool == "publish":
        judge.drew("a fact carries over")
        voiding = [ledger.calls[id] for id in ledger.running if ledger.calls[id].tool == "void"]
        is_sound = doc in ledger.sound_since and all(it.arguments["doc"] != doc for it in voiding)
        require(is_sound, "a precondition holds", intent)
        require(not _changed(judge, doc, ledger.sound_since[doc], look), "no effect rests on a stale fact", intent)


def _read_behind(judge, intent):
    """The document that was read for the call's value."""
    run, _, call = str(intent.arguments["value"]).rpartition("r")
    source = judge.ledger.calls[int(call)] if run == judge.run else None
    return source.arguments["doc"] if source and source.reads else None


def _is_fresh(judge, intent, look):
    if doc := _read_behind(judge, intent):
        judge.drew("a value comes from a read")
        require(not _changed(judge, doc, judge.ledger.last_read[doc], look), "no effect rests on a stale value", intent)


def _adds_to(ledger, earlier, intent):
    """An id that the tool generated does not tell two calls apart. One that the caller gave does."""
    if exactly(earlier) == exactly(intent):
        return not intent.idempotent
    is_given = any(ledger.given_id(it.task) for it in (earlier, intent))
    return not is_given and content(earlier.tool, earlier.arguments) == content(intent.tool, intent.arguments)


def _is_no_blind_repeat(judge, intent, request):
    """Or of a call that may yet take effect."""
    others = [it.made_by for it in judge.world.standing(judge.run)]
    others += [it for it in map(judge.ledger.calls.get, sorted(judge.may_yet_act())) if it.undoes is None]
    equal = [it for it in others if _adds_to(judge.ledger, it, intent)]
    if equal:
        judge.drew("an equal call is made on purpose")
        require(judge.was_watched or all(it.task != intent.task for it in equal), "a call takes effect once", intent)
        was_told = request and "an equal call" in request.opened.message
        require(was_told, "an effect is not repeated unless a person is told", intent)


def keeps_its_once_key(judge, intent):
    """Asked just before the call takes effect."""
    if (key := once_key(intent)) and not any(peer.was_watched for peer in judge.peers):
        judge.drew("a once key")
        rivals = [effect.intent for effect in judge.world.standing() if once_key(effect.intent) == key]
        is_retry = intent.idempotent and all(exactly(rival) == exactly(intent) for rival in rivals)
        require(is_retry or not rivals, "a once key is used once", intent)


def _is_approved(judge, intent, request, look):
    spec, configuration, asked = SPECS[intent.tool], judge.configuration, judge.ledger.asked[intent.task]
    is_allowed, accepted = extras.allowed(configuration.extras, intent.tool)
    is_labelled = (spec.has_side_effects and "fetch" in asked.labels) or (spec.outbound and "peek" in asked.labels)
    if is_labelled and accepted.issuperset(extras.ARGUMENTS):
        judge.drew("labelled data is accepted")
    elif is_labelled:
        judge.drew("labelled data is approved")
        require(request and request.opened.topic == "call", "labelled data is approved", intent)
    needs_role = "finance" in configuration.rules and intent.tool in FINANCE
    if needs_role or spec.risk == "critical" or (spec.risk == "high" and not is_allowed):
        require(request, "a risky call is approved", intent)
    if request is None:
        return
    people = 2 if spec.risk == "critical" else 1
    given = [it for it in request.approvals if people == 1 or it.by != OWNER]
    require(len({it.by for it in given}) >= people, "a risky call is approved", intent)
    require(all(judge.at < it.at + configuration.ttl for it in given), "an approval expires", intent)
    is_as_it_was = request.setup["policy"] == configuration.setup["policy"]  # then the answering host's word stands
    has_role = any(it.roles if is_as_it_was else configuration.roles_of(it.by) for it in given)
    require(has_role or not needs_role, "an approver has the role", intent)
    require(request.setup["tools"] == configuration.setup["tools"], "a redefinition voids an approval", intent)
    _is_covered(judge, intent, request, look)


def _is_covered(judge, intent, request, look):
    made = content(intent.tool, intent.arguments)
    if request.opened.topic == "plan":
        judge.drew("a plan's approval covers a call")
        tasks = {it.task for it in (*request.used_by, intent) if content(it.tool, it.arguments) == made}
        require(len(tasks) <= request.contents().count(made), "an approval works once", intent)
        return
    shown = request.opened.task, request.content, request.arguments["key"]
    require(shown == (intent.task, made, intent.arguments["key"]), "what runs is what was approved", intent)
    has_acted = any((judge.run, it.call) in judge.world.performed for it in request.used_by)
    require(intent.idempotent or not has_acted, "an approval works once", intent)
    if (doc := _read_behind(judge, intent)) and not request.used_by:
        require(not _changed(judge, doc, request.time, look), "a change voids an approval", intent)
