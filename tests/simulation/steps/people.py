"""People may be wrong in what they allow, but they do not lie about the world."""

from simulation.steps.ledger import content


async def answer(history, runtime):
    """Returns whether there was anything to answer."""
    random, run = history.random, await runtime.get(history.run)
    requests = [it for it in run.requests if it.kind != "event" or random.random() < history.trouble / 5]
    if requests:
        history.may_change_the_world(1)
    batch = [it for it in requests if it.kind == "approval" and not it.details.get("undo")]
    if len(batch) > 1 and random.random() < 0.7:
        history.drew("a batch is answered")
        approved = [it for it in batch if random.random() > history.trouble]
        for request in approved:  # first, since the process may die just after its commit
            history.judge.ledger.approvals[content(request.arguments)] += 1
        if approved:
            await runtime.approve([it.id for it in approved], by="ann")
        for request in batch:
            if request not in approved:
                await _answer_on_a_call(history, runtime, request, trouble=0.5)
    else:
        for request in random.sample(requests, min(random.choice([1, 3]), len(requests))):
            await _answer(history, runtime, request)
    return bool(requests)


async def _answer(history, runtime, request):
    random, ledger = history.random, history.judge.ledger
    if (request.kind == "unknown_outcome" or request.details.get("undo")) and random.random() < history.trouble / 2:
        history.drew("a person gives up on a call in doubt, or on an undo")
        ledger.was_given_up = True
        can_reject = request.kind != "unknown_outcome"
        await (runtime.reject(request.id, by="ann") if can_reject else runtime.cancel(history.run, by="ann"))
    elif request.kind == "unknown_outcome":
        receipt = _what_happened(history, request)
        history.drew(f"a person says it {'happened' if receipt else 'did not happen'}")
        await runtime.resolve(request.id, happened=bool(receipt), result=receipt, by="ann")
    elif request.details.get("undo"):
        await runtime.approve(request.id, by="ann")
    elif request.kind == "approval":
        await _answer_on_a_call(history, runtime, request, history.trouble / 2)
    elif request.kind == "event" or random.random() < history.trouble / 3:
        await runtime.reject(request.id, by="ann")
    elif request.details.get("topic") == "stale":
        shown = [call["arguments"] for call in request.details.get("calls", ())] or [request.arguments]
        tags = {arguments["tag"] for arguments in shown}
        if random.random() < 0.3:
            history.drew("stale calls are redone")
            ledger.to_redo |= tags
            await runtime.answer(request.id, "redo", by="ann")
        else:
            history.drew("stale calls are kept")
            ledger.kept |= tags
            await runtime.approve(request.id, by="ann")
    else:
        await runtime.approve(request.id, by="ann")


async def _answer_on_a_call(history, runtime, request, trouble):
    random, ledger = history.random, history.judge.ledger
    if random.random() < trouble:
        history.drew("a rejection")
        await runtime.reject(request.id, by="ann")
        ledger.rejections.add(content(request.arguments))
        return
    edits = {"amount": random.choice([7, 61])} if random.random() < trouble * 2 else None
    if edits:
        history.drew("an approver edits")
    ledger.approvals[content(request.arguments | (edits or {}))] += 1
    await runtime.approve(request.id, by="ann", edits=edits)


def _what_happened(history, request):
    judge = history.judge
    call = judge.state.calls.all[judge.state.requests.all[request.id].opened.call]
    if call.intent.undoes is None:
        return judge.has_happened(request.arguments["tag"])
    receipt = judge.state.calls.all[call.intent.undoes].result
    return None if any(it.receipt == receipt for it in judge.ledger.standing()) else "undone"
