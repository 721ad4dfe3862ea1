"""People may be wrong in what they allow, but they do not lie about the world."""

from simulation.turns.tools import FORBIDDEN


async def answer(history, runtime):
    """Returns whether there was anything to answer."""
    random, requests = history.random, (await runtime.get(history.run)).requests
    for request in random.sample(requests, min(random.choice([1, 1, 3]), len(requests))):
        if request.id in history.judge.state.requests.open or not history.judge.state.conversation:
            await _answer(history, runtime, request)
    return bool(requests)


async def _answer(history, runtime, request):
    random, ledger = history.random, history.judge.ledger
    if request.kind == "unknown_outcome":
        receipt = _what_happened(history, request)
        history.drew(f"a person says it {'happened' if receipt else 'did not happen'}")
        await runtime.resolve(request.id, happened=bool(receipt), result=random.choice([receipt, None]), by="ann")
    elif request.kind == "clarification":
        await runtime.answer(request.id, "That one.", by="ann")
    elif random.random() < history.trouble * 0.7:
        history.drew("a rejection")
        history.rejected.append(request.id)
        await runtime.reject(request.id, by="ann")
    else:
        edits = None
        if request.kind == "approval" and "undo" not in request.message.lower() and random.random() < history.trouble:
            history.drew("an approver edits")
            edits = random.choice([{"amount": 11}, {"amount": 61}, {"value": FORBIDDEN}])
        history.drew(f"an answer to a request for {request.kind}")
        ledger.approved(request, edits)  # first, since the process may die just after its commit
        await runtime.approve(request.id, by="ann", edits=edits)


def _what_happened(history, request):
    ledger, opened = history.judge.ledger, history.judge.state.requests.all[request.id].opened
    if opened.topic == "once":
        made = (it for it in ledger.standing() if f"{it.tool}:{it.arguments['doc']}" == opened.details["key"])
        return next((effect.receipt for effect in made), None)
    call = history.judge.state.calls.all[opened.call]
    receipt = ledger.receipt_of(call.task.key)
    return receipt if call.intent.undoes is None else None if receipt else "undone"
