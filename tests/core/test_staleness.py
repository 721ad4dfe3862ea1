"""Rule 4, where it meets reuse, the run's own writes and people's answers."""

from pathlib import Path

import pytest
from kit import RELEASE
from support import FINISH, Host, Script, call, patch, propose, states, step

from planrail import resource, tool


@pytest.mark.parametrize(("answer", "shipped"), [("redo", ["v1", "v2"]), ("keep", ["v1"])])
def test_an_equal_effect_on_a_changed_source_goes_to_a_person(kit, answer, shipped):
    @kit.add
    @tool(risk="medium", reads=["file:{path}"])
    def ship(path: str) -> None:
        kit.calls.append(("ship", Path(path).read_text()))

    again = call("ship", path="app.txt")
    host = Host(kit, planner=Script(again, call("write", path="app.txt", text="v2"), again, FINISH))
    run = host.run("Ship it")
    assert "file:app.txt has changed" in run.requests[0].message
    host.answer(run.requests[0].id, answer)
    assert (host.resume(run.id).state, kit.of("ship")) == ("succeeded", shipped)


def test_an_equal_read_under_a_new_id_is_made_again_if_its_file_changed(kit):
    def after_a_change(context):
        Path("app.txt").write_text("v2")
        return patch(step("second", "build", source="app.txt"))

    run = Host(kit, planner=Script(propose(step("first", "build", source="app.txt")), after_a_change, FINISH)).run("Go")
    assert run.steps["second"].result["digest"] == "d-v2"


@pytest.mark.parametrize("meddles", [False, True])
def test_only_a_change_under_the_declared_path_is_the_runs_own(kit, host, meddles):
    Path("repo").mkdir()
    kit.add(tool(name="scan", risk="low", reads=["file:repo"])(lambda: kit.calls.append(("scan", None))))

    @kit.add
    @tool(risk="medium", idempotent=True, writes=["file:repo/dist/app.zip"])
    def package() -> None:
        Path("repo/dist").mkdir(exist_ok=True)
        Path("repo/dist/app.zip").write_text("zip")
        if meddles:
            Path("repo/app.py").write_text("edited by someone else meanwhile")

    host.steps(step("a", "scan"), step("b", "package", depends_on="a"), step("c", "note", text="x", depends_on="b"))
    assert kit.names == ["scan"] * (1 + meddles) + ["note"]


def test_a_plan_approval_does_not_come_back_when_a_stale_step_is_revised(kit):
    kit.add(tool(name="meddle", risk="low")(lambda: Path("app.txt").write_text("broken")))
    steps = [*RELEASE[:2], step("m", "meddle", depends_on="test"), step("pay", "refund", amount=5, depends_on="m")]
    script = Script(propose(*steps), patch(step("test", "echo", value="${build}")), FINISH)
    host = Host(kit, planner=script, policy={"approve_plans": True})
    run = host.approved(host.run("Go"))
    assert ([request.kind for request in run.requests], kit.of("refund")) == (["approval"], [])


@pytest.mark.parametrize("each", [{}, {"for_each": [1]}])
def test_a_kept_effect_stays_even_if_its_condition_no_longer_holds(kit, host, each):
    booking = step("book", "book", room="a", when="steps.build.digest == 'd-v1'", **each)
    run = host.steps(RELEASE[0], booking, step("tell", "mail", to="ann", depends_on="book"))
    Path("app.txt").write_text("v2")
    run = host.approved(host.approved(host.approved(run)))
    assert (set(states(run).values()), kit.of("book"), kit.of("mail")) == ({"succeeded"}, ["a"], ["ann"])


def test_the_review_of_a_list_shows_each_call_and_a_dropped_one_is_an_open_risk(kit, host):
    kit.add(tool(name="rooms", risk="low", reads=["file:app.txt"])(lambda: list(Path("app.txt").read_text())))
    booking = step("book", "book", room="${item}", for_each="${rooms}")
    run = host.steps(step("rooms", "rooms"), booking, step("tell", "mail", to="ann", depends_on="book"))
    Path("app.txt").write_text("v2")
    run = host.approved(run)
    assert sorted(made["arguments"]["room"] for made in run.requests[0].details["calls"]) == ["1", "v"]
    run = host.approved(host.approved(run))
    assert (run.state, sorted(kit.of("book"))) == ("succeeded", ["1", "2", "v"])
    assert [risk for risk in run.open_risks if '{"room": "1"}' in risk] == run.open_risks != []


def test_a_passing_fault_of_a_probe_undoes_nothing(kit):
    faults = []

    @resource("order")
    def version(name):
        if faults:
            raise faults.pop()

    kit.change("echo", reads=["order:1"])
    host = Host([*kit, version])
    steps = [step("a", "echo"), step("b", "book", room="a", depends_on="a"), step("c", "mail", to="x", depends_on="b")]
    run = host.steps(*steps, on_failure="compensate")
    faults.append(ConnectionError("reset"))
    run = host.approved(run)
    assert ("reset" in run.requests[0].message, kit.names) == (True, ["echo", "book"])
    assert (host.approved(run).state, kit.names) == ("succeeded", ["echo", "book", "mail"])


@pytest.mark.parametrize(
    ("text", "now", "asks"),
    [
        ("size is 2", "longer", True),
        ("size is 2", "v9", False),
        ("${size_1}", "longer", False),
        ("size", "longer", False),
        (True, "longer", True),
    ],
    ids=["copied", "the same result", "referred to", "from the goal", "a boolean"],
)
def test_a_value_that_a_planner_took_from_a_stale_result_goes_to_a_person(kit, text, now, asks):
    kit.add(tool(lambda: str(len(Path("app.txt").read_text())), name="size", risk="low", reads=["file:app.txt"]))

    def after_a_change(context):
        Path("app.txt").write_text(now)
        return call("note", text=text)

    run = Host(kit, planner=Script(call("size"), after_a_change, FINISH)).run("Note the size")
    messages = ['note needs approval: it was planned from a result of step "size_1" that has since changed.']
    assert ([request.message for request in run.requests], kit.of("note") == []) == (messages * asks, asks)
