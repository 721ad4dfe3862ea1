"""An answer or a look reads only what is new, and the Run that it gives is a true snapshot."""

import copy
import dataclasses
import pickle

import pytest
from support import STORE, cli_here, history, plan, step

from planrail import BlockingRuntime, InputError, Refused, StoreError
from planrail.core.view import view
from planrail.journal import histories, journal, records

pytestmark = pytest.mark.any_store


@pytest.fixture
def runtime(kit):
    with BlockingRuntime(kit, store=STORE) as runtime:
        yield runtime


def waiting_for(runtime, number):
    run = runtime.run(plan=plan(step("r", "refund", amount="${item}", for_each=list(range(number)))))
    return run.id, [request.id for request in run.requests]


def read_afresh(id):
    return view(history(id).state())


def test_approving_one_request_decodes_one_message_and_folds_nothing(runtime, monkeypatch):
    id, requests = waiting_for(runtime, 30)
    runtime.get(id)
    decoded, decode = [], histories.decode
    with monkeypatch.context() as patched:
        patched.setattr(histories, "decode", lambda data: decoded.append(data["request"]) or decode(data))
        patched.setattr(records, "fold", None)
        left = [len(runtime.approve(request, by="ann").requests) for request in requests]
        assert runtime.get(id).state == "pending"
    assert (decoded, left) == (requests, list(range(29, -1, -1)))
    assert runtime.resume(id).steps["r"].result == list(range(30))


def test_a_run_stays_as_it_was_however_late_it_is_read(runtime, host):
    id, requests = waiting_for(runtime, 4)
    pairs = []
    for act in (
        lambda: runtime.approve(requests[0], by="ann", edits={"amount": 9}),
        lambda: host.approve(requests[1], by="bo"),
        lambda: host.resume(id),
        lambda: runtime.approve(requests[2], by="ann"),
        lambda: runtime.resume(id),
        lambda: runtime.reject(requests[3], by="ann"),
        lambda: runtime.resume(id),
    ):
        act()
        pairs.append((runtime.get(id), read_afresh(id)))
    runtime.close()
    assert [len(run.requests) for run, _ in pairs] == [3, 2, 2, 1, 1, 0, 0]
    assert [run for run, _ in pairs] == [expected for _, expected in pairs]


def test_changing_a_run_changes_no_later_one(runtime):
    document = plan(step("a", "echo", value={"n": [1]}), step("m", "mail", to="ann", depends_on=["a"]))
    id = runtime.run(plan=document).id
    run = runtime.get(id)
    for part in (run.steps["a"].result["n"], run.steps["a"].arguments, run.plan["steps"][0], run.usage):
        part.clear()
    for part in (run.requests[0].arguments, run.requests[0].sources, run.requests):
        part.clear()
    assert runtime.get(id) == read_afresh(id)


@pytest.mark.parametrize(
    "convert", [vars, dataclasses.asdict, dataclasses.replace, copy.copy, copy.deepcopy, pickle.dumps, repr]
)
def test_a_run_is_a_plain_dataclass_before_any_field_is_read(runtime, convert):
    id, _ = waiting_for(runtime, 2)
    found, expected = convert(runtime.get(id)), convert(read_afresh(id))
    if convert is pickle.dumps:
        found, expected = pickle.loads(found), pickle.loads(expected)
    assert found == expected


def test_answers_that_were_not_recorded_leave_no_trace(runtime, host, monkeypatch):
    id, requests = waiting_for(runtime, 3)
    with pytest.raises(Refused, match="already approved"):
        runtime.approve([requests[0], requests[0]], by="ann")
    host.reject(requests[2], by="bo")  # its message may get the number of the one that was rolled back
    assert [request.id for request in runtime.get(id).requests] == requests[:2]

    def fail(*_):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setattr(journal.Journal, "enqueue", fail)
        runtime.approve(requests[0], by="ann")
    assert runtime.get(id) == read_afresh(id)
    with pytest.raises(Refused, match="rejected by bo"):
        runtime.approve(requests[2], by="ann")


def test_a_pruned_run_is_gone_and_its_key_starts_another(runtime):
    def run_and_prune(value):
        id = runtime.run(plan=plan(step("a", "echo", value=value), output="${a}"), key="k").id
        assert runtime.get(id).output == value
        assert cli_here("prune", id, "--store", STORE).status == 0
        return id

    id = run_and_prune(1)
    assert run_and_prune(2) == id
    with pytest.raises(InputError, match="There is no run"):
        runtime.get(id)
