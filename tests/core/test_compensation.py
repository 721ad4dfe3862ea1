"""Rule 8, for calls that broke off, files that hold secrets, and who may order a rollback."""

from pathlib import Path

import pytest
from support import POSTGRES, STORE, Host, cli_here, step

from planrail import Principal, Refused, ToolFailed, tool
from planrail.errors import StoreError
from planrail.journal.journal import Journal


def cut_off(host, monkeypatch, kit, *steps):
    """Runs until the first call has been made, and records nothing more."""
    commit = Journal.commit

    def commit_until_called(journal, batches):
        if kit.calls:
            raise StoreError("gone")
        return commit(journal, batches)

    with monkeypatch.context() as failing, pytest.raises(StoreError):
        failing.setattr(Journal, "commit", commit_until_called)
        host.steps(*steps)
    return host.resume(host.runs()[0].id)


@pytest.mark.sqlite
def test_a_repeated_write_rolls_back_to_what_its_first_attempt_found(kit, host, monkeypatch):
    kit.change("write", idempotent=True)
    run = cut_off(host, monkeypatch, kit, step("w", "write", path="app.txt", text="v2"))
    assert (run.state, kit.names, run.open_risks) == ("succeeded", ["write", "write"], [])
    run = host.rollback(run.id)
    assert "discards both" in run.requests[0].message  # someone may have edited it between the two attempts
    assert (host.approved(run).open_risks, Path("app.txt").read_text()) == ([], "v1")


def test_a_write_that_left_no_record_is_rolled_back_only_on_a_persons_word(kit, host, monkeypatch):
    run = cut_off(host, monkeypatch, kit, step("w", "write", path="app.txt", text="v2"))
    if not POSTGRES:  # there the result arrives late, though with no record of what it changed
        host.resolve(run.requests[0].id, happened=True)
        host.resume(run.id)
    Path("app.txt").write_text("v2, and more by hand")
    run = host.rollback(run.id)
    assert ("discards both" in run.requests[0].message, Path("app.txt").read_text()) == (True, "v2, and more by hand")
    host.approved(run)
    assert Path("app.txt").read_text() == "v1"


def test_an_idempotent_effect_that_broke_off_is_listed_and_offered_for_undoing(kit, host):
    @kit.add
    @tool(risk="medium", idempotent=True, compensate=lambda result: kit.calls.append(("undo", result)))
    def scale() -> int:
        raise ConnectionError("reset")

    assert host.steps(step("a", "scale")).open_risks == ['"a" (scale) may or may not have taken effect']
    run = host.steps(step("a", "scale"), on_failure="compensate")
    assert (run.requests[0].kind, kit.calls) == ("review", [])
    run = host.approved(run)
    assert (run.reason, run.open_risks, kit.calls) == ("step_failed", [], [("undo", None)])


def test_a_file_is_not_put_back_without_the_secret_that_it_held(kit):
    Path(".env").write_text("KEY=hunter2-secret")
    knowing = Host(kit, secrets={"KEY": "hunter2-secret"})
    run = knowing.steps(step("w", "write", path=".env", text="other"))
    run = Host(kit).rollback(run.id)
    assert ("held a secret" in run.requests[0].message, Path(".env").read_text()) == (True, "other")
    knowing.approved(run)
    assert Path(".env").read_text() == "KEY=hunter2-secret"


def test_a_rollback_takes_the_tools_permissions_and_the_approvers_role(kit):
    kit.change("book", permissions=["rooms"])
    host = Host(kit, policy={"rules": [{"tool": "book", "effect": "require_approval", "role": "desk"}]})
    clerk, manager = Principal("bo", permissions=["rooms"]), Principal("ann", roles=["desk"])
    run = host.approved(host.run(plan={"steps": [step("a", "book", room="a")]}, principal=clerk), by=manager)
    assert (len(host.rollback(run.id, by="intern").open_risks), kit.names) == (1, ["book"])
    run = host.rollback(run.id, by=clerk)
    assert (run.requests[0].roles, kit.names) == (["desk"], ["book"])
    assert (host.approved(run, by=manager).open_risks, kit.names) == ([], ["book", "unbook"])


def test_lists_and_archives_tell_a_run_that_was_rolled_back_from_one_that_stands(host):
    undone, _ = (host.steps(step("a", "book", room=room)) for room in "ab")
    host.rollback(undone.id)
    cli_here("archive", "old.db", "--store", STORE)
    for store in (STORE, "old.db"):
        assert [repr(run.rolled_back) for run in Host(store=store).runs()] == ["False", "True"]
        lines = cli_here("list", "--store", store).out.splitlines()
        assert ["rollback requested" in line for line in lines] == [False, True]


def test_undoing_a_critical_call_takes_two_approvers(kit, host):
    kit.change("book", risk="critical")
    run = host.approved(host.approved(host.steps(step("a", "book", room="a")), by="ann"), by="bo")
    assert (host.rollback(run.id).requests[0].approvers, kit.names) == (2, ["book"])


def test_settling_a_call_takes_the_role_that_its_approval_took(kit):
    kit.add(tool(name="wire")(lambda: 1 / 0))
    host = Host(kit, policy={"rules": [{"tool": "wire", "effect": "require_approval", "role": "finance"}]})
    run = host.approved(host.steps(step("a", "wire")), by=Principal("ann", roles=["finance"]))
    with pytest.raises(Refused, match="lacks the role finance"):
        host.resolve(run.requests[0].id, happened=False, by="intern")


def test_a_failed_undo_is_settled_only_by_the_role_that_approved_the_call(kit):
    def refuse(result, amount):
        raise ToolFailed("The bank is closed.")

    kit.change("refund", compensate=refuse)
    rules = [{"tool": "refund", "effect": "require_approval", "role": "finance"}]
    host, fay = Host(kit, policy={"rules": rules}), Principal("fay", roles=["finance"])
    run = host.rollback(host.approved(host.steps(step("pay", "refund", amount=1)), by=fay).id, by=fay)
    assert run.requests[0].details == {"topic": "undo", "undo": True}
    with pytest.raises(Refused, match="lacks the role finance"):
        host.resolve(run.requests[0].id, happened=True, by="zed")
