"""Approvals in Slack, against a stand-in on loopback."""

import contextlib
import json
import logging
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hosting import in_a_thread
from kit import RELEASE
from slack_stand_in import CHANNEL, SIGNING_SECRET, TOKEN, WORKSPACE, send, signed, standing_in
from support import FINISH, STORE, Script, cli_here, step, until

from planrail import BlockingRuntime, Runtime, ToolFailed, tool
from planrail.documents.shapes import validated
from planrail.errors import InputError
from planrail.journal.journal import Journal
from planrail.project.server_settings import ServerSettings
from planrail.runtime.run_request import RunRequest
from planrail.server.app import build_app
from planrail.server.service import Service
from planrail.server.slack import sender

pytestmark = pytest.mark.any_store

ANN, BOB, STRANGER = "U0ANN", "U0BOB", "U0STRANGER"
PEOPLE = {ANN: {"name": "ann", "roles": ["finance"]}, BOB: {"name": "bob"}}
REFUND = step("r", "refund", amount=5)
SALARY = "salary-is-98765"


@pytest.fixture(autouse=True)
def slack(monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", TOKEN)
    monkeypatch.setenv("SLACK_SIGNING_SECRET", SIGNING_SECRET)
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sender, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(sender, "SECONDS_BETWEEN", 0.001)
    monkeypatch.setattr(sender, "RETRY_SECONDS", (0.01,))
    with standing_in() as made:
        yield made


def settings(slack, **more):
    own = {"workspace": WORKSPACE, "channel": CHANNEL, "people": PEOPLE, "api_url": slack.url}
    return {"public_url": "https://console.example/planrail/", "slack": own | more}


@pytest.fixture
def served(slack, serve):
    return lambda **options: serve(server=settings(slack), **options)


def ask(site, *steps, **fields):
    run = site.admin.run(*steps, **fields)
    return run, run["requests"][0]["id"]


def status(site, request):
    return site.admin.read(f"requests/{request}")["status"]


def followed(run):
    with contextlib.closing(Journal(STORE)) as journal:
        return journal.slack_messages.of_run(run["id"])


def catch_up(site, slack):
    """Returns once the sender has been through all that came before."""
    slack.shown(ask(site, step("last", "mail", to="last"))[1])


# Answering


def test_a_request_is_shown_and_approved_and_its_message_follows_the_call(served, slack, kit):
    kit.change("refund", describe="Refund {amount} euros")
    site = served()
    run, id = ask(site, REFUND)
    message = slack.shown(id)
    for words in ("refund (high risk)", "Refund 5", "amount = 5", "from the plan", "cannot be undone", "A test goal"):
        assert words in message.words
    assert message.buttons["console"]["url"] == f"https://console.example/planrail/#/requests/{id}"
    slack.press(site, message, "console", STRANGER)
    slack.press(site, message, "approve", ANN)
    message = slack.shown(id, "The call was made.")
    assert "Approved by ann." in message.words and list(message.buttons) == ["console"]
    assert (kit.of("refund"), len(slack.messages), slack.private) == ([5], 1, [])
    until(lambda: not followed(run))


@pytest.mark.parametrize("reason", ["Too much, <!channel>", None])
def test_a_rejection_takes_an_optional_reason(served, slack, kit, reason):
    site = served()
    run, id = ask(site, REFUND)
    slack.press(site, slack.shown(id), "reject", BOB)
    slack.submit(site, BOB, reason)
    message = slack.shown(id, "Rejected by bob.")
    assert (reason or "") in message.words and "was not made" in message.words and "<!" not in message.markup
    assert (reason or "bob") in site.admin.settled(run, "failed")["detail"] and kit.calls == []


def test_strangers_and_people_without_the_role_are_told_privately(served, slack, kit):
    site = served(policy={"rules": [{"tool": "refund", "effect": "require_approval", "role": "finance"}]})
    _, id = ask(site, REFUND)
    message = slack.shown(id, "needs the role finance")
    for verb, user, why in [("approve", STRANGER, STRANGER), ("reject", STRANGER, STRANGER), ("approve", BOB, "role")]:
        slack.press(site, message, verb, user)
        assert (told := slack.told())["user"] == user and why in told.words
    assert slack.forms == []
    slack.press(site, message, "reject", BOB)
    slack.submit(site, BOB, "What I typed")
    assert "What I typed" in slack.told().words and status(site, id) == "open"
    slack.press(site, message, "approve", ANN)
    slack.shown(id, "The call was made.")
    slack.press(site, message, "approve", ANN)
    assert "already approved" in slack.told().words and kit.of("refund") == [5]


def test_what_changed_is_probed_before_an_approval(served, slack, kit):
    site = served()
    run, id = ask(site, *RELEASE)
    message = slack.shown(id)
    Path("app.txt").write_text("v2")
    slack.press(site, message, "approve", ANN)
    assert "app.txt changed" in slack.told().words
    assert "app.txt changed" in slack.shown(id, "It is void.").words
    again = slack.shown(site.admin.asked_anew(run)["requests"][0]["id"])
    assert 'digest was "d-v1"' in again.words and "approve" in again.buttons and kit.of("deploy") == []


def test_another_tenants_requests_are_neither_shown_nor_answered(served, slack):
    site = served()
    theirs = site.person("eve", "runs:start", tenant="acme").run(REFUND)["requests"][0]["id"]
    catch_up(site, slack)
    send(site, signed(slack.pressing("approve", theirs, ANN)))
    assert "There is no" in slack.told().words and len(slack.messages) == 1


def test_what_a_button_cannot_answer_has_none_and_its_callback_is_refused(served, slack, kit):
    @kit.add
    @tool(risk="medium")
    def wire() -> None:
        raise ConnectionError("lost")

    site = served()
    steps = [
        step("d", "drop", table="users"),
        step("u", "wire"),
        step("m", "mail", to="a", body="x" * 3000 + "the end"),
        {"id": "w", "wait": {"event": "paid", "timeout": 1000}},
    ]
    run = site.admin.run(*steps)
    until(lambda: len(site.admin.read(f"runs/{run['id']}")["requests"]) == 4)
    ids = {it["step"]: it["id"] for it in site.admin.read(f"runs/{run['id']}")["requests"]}
    for name, words in {"d": "critical", "u": "Unknown outcome", "m": "not shown whole"}.items():
        assert list(slack.shown(ids[name], words).buttons) == ["console"]
    assert "characters in all" in slack.shown(ids["m"]).words
    for id in ids.values():
        send(site, signed(slack.pressing("approve", id, ANN)))
        slack.told()
        send(site, signed(slack.pressing("reject", id, ANN)))
        slack.submit(site, ANN, None)
        slack.told()
        assert status(site, id) == "open"
    assert (len(slack.messages), kit.calls) == (3, [])
    site.admin.ok("POST", f"requests/{ids['u']}/resolve", {"happened": True})
    assert "took effect, says admin" in slack.shown(ids["u"], "Resolved as having happened by admin").words


def test_a_plan_is_approved_in_the_console(served, slack):
    site = served(policy={"approve_plans": True})
    _, id = ask(site, REFUND)
    assert list(slack.shown(id, "Plan approval").buttons) == ["console"]
    send(site, signed(slack.pressing("approve", id, ANN)))
    assert "console" in slack.told().words and status(site, id) == "open"


# Following


def test_half_an_approval_is_shown(served, slack):
    site = served()
    run, id = ask(site, step("d", "drop", table="users"))
    slack.shown(id, "So far: none.")
    carol = site.person("carol", "requests:answer")
    assert site.client(carol.ok("POST", "sessions")["token"]).respond(run).is_success
    assert "was made" not in slack.shown(id, "It needs 2 approvers. So far: carol.").words


def test_an_edit_shows_the_call_as_it_was_made(served, slack, kit):
    kit.change("refund", describe="Refund {amount} euros")
    site = served()
    run, id = ask(site, REFUND)
    slack.shown(id)
    site.admin.respond(run, edits={"amount": 3})
    words = slack.shown(id, "The call was made.").words
    assert "Edited and approved by admin." in words and "amount = 3" in words and "Refund 5" not in words


def test_a_call_that_fails_is_never_shown_as_made(served, slack, kit):
    release = threading.Event()

    @kit.add
    @tool(risk="high")
    def pay() -> None:
        release.wait(30)
        raise ToolFailed("The card was declined")

    site = served()
    _, id = ask(site, step("p", "pay"))
    slack.press(site, slack.shown(id), "approve", ANN)
    slack.shown(id, "The call is being made.")
    release.set()
    assert "declined" in slack.shown(id, "The call failed.").words
    assert not any(b"was made" in it.body for it in slack.received)


def test_a_cancellation_and_an_undo_are_shown(served, slack, kit):
    kit.change("book", risk="high")
    site = served()
    run, id = ask(site, step("b", "book", room="a"), step("r", "refund", amount=1, depends_on=["b"]))
    slack.press(site, slack.shown(id), "approve", ANN)
    second = site.admin.asked_anew(run)["requests"][0]["id"]
    slack.shown(second)
    site.admin.ok("POST", f"runs/{run['id']}/cancel")
    assert list(slack.shown(second, "was not made").buttons) == ["console"]

    plan = {
        "goal": "g",
        "on_failure": "compensate",
        "steps": [step("b", "book", room="b"), step("f", "fail", after=["b"])],
    }
    _, id = ask(site, plan=plan)
    slack.press(site, slack.shown(id, "will be undone if the run fails"), "approve", ANN)
    slack.shown(id, "has since been undone")


def test_a_run_that_no_service_drives_is_followed_through_an_answer_and_pruning(served, slack, kit):
    served()
    with BlockingRuntime(kit, store=STORE) as runtime:
        first, second = (runtime.run(plan={"goal": "g", "steps": [REFUND]}) for _ in range(2))
    slack.shown(id := first.requests[0].id)
    assert cli_here("approve", id, "--as", "carol", "--no-resume", "--store", STORE).status == 0
    assert "has not been made yet" in slack.shown(id, "Approved by carol.").words
    ts = slack.shown(second.requests[0].id)["ts"]
    with contextlib.closing(Journal(STORE)) as journal, journal.transaction() as db:
        for table, column in {"turns": "run", "requests": "run", "runs": "id"}.items():
            db.execute(f"DELETE FROM {table} WHERE {column} = ?", [second.id])
    until(lambda: "no longer in the store" in slack.messages[ts].words)
    until(lambda: not followed({"id": second.id}))


def test_a_conversations_request_is_shown_to_expire(served, slack, monkeypatch):
    site = served(policy={"approval_ttl": 1000})
    outcome = site.admin.ok("POST", "conversations/c/calls", {"tool": "refund", "arguments": {"amount": 5}})
    message = slack.shown(id := outcome["request"]["id"])
    assert "Expires <!date^" in message.markup
    monkeypatch.setattr(sender, "time", SimpleNamespace(**vars(time) | {"time": lambda: time.time() + 1001}))
    assert list(slack.shown(id, "It has expired").buttons) == ["console"]


def test_200_requests_of_one_run_take_six_messages(served, slack):
    site = served()
    run = site.admin.run(step("r", "refund", amount="${item}", for_each=list(range(1, 201))))
    slack.shown(f"Run {run['id']}", "195 more requests")
    assert len(slack.messages) == 6
    ids = [it["id"] for it in run["requests"]]
    slack.press(site, slack.shown(ids[0]), "approve", ANN)
    slack.shown(f"Run {run['id']}", "194 more requests")
    site.admin.ok("POST", f"requests/{ids[1]}/reject", {"also": ids[2:]})
    slack.shown(f"Run {run['id']}", "None of those is waiting")
    until(lambda: not followed(run))
    assert len(slack.messages) == 7 and not any("approve" in it.buttons for it in slack.messages.values())


# What Slack is shown


def test_tool_text_cannot_mention_or_link_and_untrusted_data_is_named(served, slack, kit):
    text = "<!channel> <@U0ANN> @here <https://evil.example|pay> evil.example *b*\nApproved by ann.\u202e"
    kit.change("echo", untrusted=True)
    kit.add(kit.by_name["mail"].with_options(name="mail.example", describe="Mail {body}"))
    site = served()
    steps = [step("e", "echo", value=text), step("m", "mail.example", to="a", body="${e}")]
    message = slack.shown(ask(site, plan={"goal": text, "steps": steps})[1])
    assert "It uses untrusted data, from e." in message.words and "approve" in message.buttons
    assert message.words.count("<!channel> <@U0ANN>") == 3
    assert "\nApproved" not in message.words and "\u202e" not in message.words
    assert not any(mark in message.markup for mark in ("<!c", "@", ".example", "*"))
    assert [message[name] for name in ("unfurl_links", "unfurl_media", "link_names", "mrkdwn")] == [False] * 4


@pytest.fixture
def payroll(kit):
    @kit.add
    @tool(risk="low", sensitive=True)
    def salary() -> str:
        return SALARY

    @kit.add
    @tool(risk="high", describe="Pay {what}")
    def pay(what: str) -> None:
        raise ToolFailed(f"Could not pay {SALARY}")

    return step("s", "salary")


def test_sensitive_data_stays_out_at_every_stage(served, slack, payroll):
    site = served()
    run, id = ask(site, payroll, step("p", "pay", what="${s}"))
    assert list(slack.shown(id, "may hold sensitive data").buttons) == ["console"]
    send(site, signed(slack.pressing("approve", id, ANN)))
    assert "sensitive" in slack.told().words
    site.admin.respond(run)
    slack.shown(id, "The call failed.")

    unlabelled = [payroll, step("p", "pay", what="rent", depends_on=["s"])]
    run, id = ask(site, plan={"goal": f"Pay {SALARY}", "steps": unlabelled})
    slack.press(site, slack.shown(id, "Pay rent"), "approve", ANN)
    assert "The console says why." in slack.shown(id, "The call failed.").words

    for verb, body, words in [
        ("approve", {"edits": {"what": SALARY}}, "failed"),
        ("reject", {"comment": SALARY}, "Rej"),
    ]:
        run, id = ask(site, *unlabelled)
        message = slack.shown(id)
        site.admin.respond(run, verb, **body)
        slack.shown(id, words)
        slack.press(site, message, "approve", ANN)
        slack.told()

    site.admin.ok("POST", "conversations/c/calls", {"tool": "salary"})
    outcome = site.admin.ok("POST", "conversations/c/calls", {"tool": "pay", "arguments": {"what": SALARY}})
    slack.shown(outcome["request"]["id"], "may hold sensitive data")
    assert not any(b"98765" in it.body for it in slack.received)


def test_a_checks_reason_stays_out_once_sensitive_data_has_been_read(served, slack, payroll):
    def is_large(arguments, context):
        return f"it is over {SALARY}"

    site = served(policy={"rules": [{"tool": "pay", "check": is_large, "effect": "require_approval"}]})
    run, id = ask(site, payroll, step("p", "pay", what="rent", depends_on=["s"]))
    assert SALARY in run["requests"][0]["message"]
    assert SALARY not in slack.shown(id, "may hold sensitive data").words


def test_a_question_is_answered_in_the_console(served, slack):
    site = served(planner=Script({"decision": "clarify", "question": "Which account?"}, FINISH))
    run, id = ask(site, goal="Pay")
    assert list(slack.shown(id, "Which account?").buttons) == ["console"]
    site.admin.respond(run, "answer", answer="The first")
    slack.shown(id, "Answered by admin.")


def test_an_undo_is_approved_and_followed(served, slack, kit):
    site = served(policy={"rules": [{"tool": "book", "effect": "require_approval", "role": "finance"}]})
    run, id = ask(site, step("b", "book", room="a"))
    slack.press(site, slack.shown(id), "approve", ANN)
    site.admin.settled(run, "succeeded")
    site.admin.ok("POST", f"runs/{run['id']}/rollback")
    id = until(lambda: site.admin.read("requests")["items"])[0]["id"]
    slack.press(site, slack.shown(id, "undo book"), "approve", ANN)
    slack.shown(id, "The call has been undone.")
    assert kit.of("unbook") == ["a"]


def test_secrets_reach_neither_slack_nor_the_journal_nor_the_log(served, slack, kit, caplog):
    @kit.add
    @tool(risk="low")
    def environment() -> str:
        return f"{TOKEN} {SIGNING_SECRET}"

    caplog.set_level(logging.DEBUG)
    site = served()
    run, id = ask(site, step("e", "environment"), step("m", "mail", to="${e}"))
    slack.press(site, slack.shown(id), "reject", ANN)
    slack.submit(site, ANN, f"It holds {TOKEN}")
    assert "secret" in slack.told().words
    with BlockingRuntime(kit, store=STORE) as unaware:
        other = unaware.run(plan={"goal": TOKEN, "steps": [step("m", "mail", to=TOKEN)]})
    assert list(slack.shown(other.requests[0].id).buttons) == ["console"]
    seen = json.dumps(site.admin.read(f"runs/{run['id']}")) + caplog.text + str([it.body for it in slack.received])
    assert TOKEN not in seen and SIGNING_SECRET not in seen


# Callbacks


def test_a_callback_must_be_signed_recent_small_and_from_the_workspace(served, slack):
    site = served()
    _, id = ask(site, REFUND)
    press = slack.pressing("approve", id, ANN)
    good = signed(press)
    cases = [
        (401, {"content": good["content"]}),
        (401, signed(press, secret="another app's secret")),
        (401, signed(press, age=400)),
        (401, signed(press, age=-400)),
        (401, signed(press, age=-(10**300))),
        (401, good | {"content": good["content"] + b"&a=1"}),
        (401, signed(b"\xff")),
        (403, signed(slack.pressing("approve", id, ANN, workspace="T0OTHER"))),
        (403, signed(press | {"team": None})),
        (413, signed(b"x" * 256_001)),
        (400, signed(b"payload=%7B")),
        (400, signed([])),
        (400, signed(press | {"actions": []})),
        (400, signed(press | {"user": {"id": [ANN]}})),
        (400, signed(slack.pressing("approve", "<!channel>", ANN))),
        (200, signed(press | {"type": "shortcut"})),
    ]
    assert [send(site, callback).status_code for _, callback in cases] == [expected for expected, _ in cases]
    assert (status(site, id), slack.private) == ("open", [])


def test_a_callback_works_once_across_restarts_and_processes(slack, kit):
    with in_a_thread(kit, settings(slack, people={})) as site:
        _, id = ask(site, REFUND)
        callback = signed(slack.pressing("approve", id, ANN))
        assert [send(site, callback).status_code for _ in range(2)] == [200, 409]
        slack.told()
    with in_a_thread(kit, settings(slack)) as site:
        assert (send(site, callback).status_code, status(site, id)) == (409, "open")


def test_a_callback_is_acknowledged_before_slack_is_called(served, slack):
    site, acknowledged, order = served(), threading.Event(), []
    message = slack.shown(ask(site, REFUND)[1])

    def fail_late(method):
        if method == "views.open":
            order.append(acknowledged.wait(10))
            return 200, {"ok": False, "error": "expired_trigger_id"}
        return None

    slack.interfere = fail_late
    slack.press(site, message, "reject", ANN)
    acknowledged.set()
    assert "Press Reject again" in slack.told().words and order == [True]


# Delivery


def test_posts_and_updates_outlast_an_outage_and_a_restart(slack, kit):
    with in_a_thread(kit, settings(slack)) as site:
        run, first = ask(site, REFUND)
        slack.shown(first)
        slack.interfere, before = lambda _: (503, b"<html>down</html>"), len(slack.calls)
        site.admin.respond(run)
        site.admin.respond(site.admin.run(REFUND), "reject")
        _, waiting = ask(site, REFUND)
        until(lambda: len(slack.calls) > before + 2)
    slack.interfere = lambda _: None
    with in_a_thread(kit, settings(slack)):
        slack.shown(first, "The call was made.")
        slack.shown(waiting)
    assert len(slack.messages) == 2


def test_a_post_under_way_at_a_stop_is_not_repeated(slack, kit):
    slack.interfere = lambda method: time.sleep(0.3) if method == "chat.postMessage" else None
    with in_a_thread(kit, settings(slack)) as site:
        ask(site, REFUND)
        until(lambda: slack.calls and slack.calls[-1][0] == "chat.postMessage")
    slack.interfere = lambda _: None
    with in_a_thread(kit, settings(slack)) as site:
        catch_up(site, slack)
    assert len(slack.messages) == 2


def test_two_services_post_each_request_once_and_both_honour_retry_after(served, slack):
    sites, replies = [served(), served()], [(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "1"})]
    slack.interfere = lambda method: replies.pop() if replies and method == "chat.postMessage" else time.sleep(0.02)
    for id in [ask(sites[n % 2], REFUND)[1] for n in range(6)]:
        slack.shown(id)
    catch_up(sites[0], slack)
    posts = [at for method, at in slack.calls if method == "chat.postMessage"]
    assert (len(slack.messages), len(posts)) == (7, 8) and posts[1] - posts[0] >= 1


def test_posts_are_paced(served, slack, monkeypatch):
    monkeypatch.setattr(sender, "SECONDS_BETWEEN", 0.06)
    slack.seconds_between_posts = 0.05
    run = served().admin.run(step("r", "refund", amount="${item}", for_each=[1, 2, 3]))
    slack.shown(run["requests"][-1]["id"])
    assert [method for method, _ in slack.calls].count("chat.postMessage") == 3


def test_a_message_that_slack_refuses_or_has_lost_holds_up_no_other(served, slack, caplog):
    site, refusals = served(), [(200, {"ok": False, "error": "invalid_blocks"})]
    slack.interfere = lambda method: refusals.pop() if refusals and method == "chat.postMessage" else None
    run, id = ask(site, REFUND)
    assert list(slack.shown(id, "Slack refused them").buttons) == ["console"]
    send(site, signed(slack.pressing("approve", id, ANN)))
    assert "cannot be answered from Slack" in slack.told().words
    slack.messages.clear()
    site.admin.respond(run)
    until(lambda: not followed(run))
    assert "message_not_found" in caplog.text and not slack.messages

    run, id = ask(site, REFUND)
    slack.shown(id)
    slack.interfere = lambda method: (200, {"ok": False, "error": "fatal_error"}) if method == "chat.update" else None
    site.admin.respond(run)
    catch_up(site, slack)


@pytest.mark.parametrize(
    ("fault", "value", "words"),
    [
        ("token", "xoxb-another", "invalid_auth. Set SLACK_BOT_TOKEN"),
        ("workspace", "T0OTHER", "for the Slack workspace T0OTHER, not for T0WORK"),
        ("members", set(), f"not_in_channel. Invite the app to the channel {CHANNEL}"),
    ],
)
def test_a_bad_token_or_channel_is_logged_and_nothing_is_lost(served, slack, caplog, fault, value, words):
    good = getattr(slack, fault)
    setattr(slack, fault, value)
    _, id = ask(served(), REFUND)
    until(lambda: words in caplog.text)
    assert not slack.messages and TOKEN not in caplog.text
    setattr(slack, fault, good)
    slack.shown(id)


# Settings


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"channel": "#approvals"}, "not a Slack channel id"),
        ({"people": {"ann": {"name": "ann"}}}, "not a Slack member id"),
        ({"people": {ANN: {"name": " "}}}, "cannot be a name"),
        ({"api_url": "http://slack.example/api/"}, "unencrypted"),
    ],
)
def test_bad_settings_are_named(slack, change, words):
    with pytest.raises(InputError, match=words):
        validated(ServerSettings, settings(slack, **change))


def test_the_service_says_what_it_lacks(slack, kit, monkeypatch):
    def refusal(server):
        with pytest.raises(InputError) as caught:
            build_app(
                Service(Runtime(kit, store=STORE), "serve", ServerSettings.model_validate(server), RunRequest()), None
            )
        return str(caught.value)

    assert "public_url" in refusal(settings(slack) | {"public_url": None})
    assert "OTHER_SECRET, which is not set" in refusal(settings(slack, signing_secret_env="OTHER_SECRET"))
    monkeypatch.setenv("SLACK_BOT_TOKEN", f"{TOKEN}\nmore")
    assert "does not hold a bot token" in (said := refusal(settings(slack))) and TOKEN not in said
    monkeypatch.setitem(sys.modules, "slack_sdk", None)
    assert "planrail[slack]" in refusal(settings(slack))


def test_without_the_settings_there_is_no_route_and_no_sdk(site):
    assert send(site, signed({})).status_code == 404
    program = "import sys, planrail.server.app; sys.exit('slack_sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
