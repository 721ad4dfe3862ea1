"""Messages for Planrail's own agent, over HTTP."""

import base64
import json

import pytest
from chat_provider import MODEL, Pause, call
from hosting import in_a_thread, other_server, refusal
from support import until

MAIL = call("mail", to="ann@example.com")
STREAM = {"accept": "text/event-stream"}


@pytest.fixture
def site(serve, provider):
    return serve(model=MODEL)


@pytest.fixture
def me(site):
    return site.person("me", "runs:start")


def send(client, text, id="c", **more):
    return client.post(f"conversations/{id}/messages", json={"text": text, **more})


def streamed(client, path="c/messages", **body):
    with client.stream("POST", f"conversations/{path}", json=body, headers=STREAM) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream"), reply.read()
        yield from (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def first(events, kind):
    return next(event for event in events if event["type"] == kind)


def replied(client, id="c"):
    return until(lambda: client.read(f"conversations/{id}")["turns"][-1]["reply"])


def test_a_message_with_a_file_gets_whole_results_and_its_key_gets_the_same_turn(me, provider):
    provider.will_say(call("echo", value="x" * 50_000), "Done.")
    picture = base64.b64encode(b"a picture").decode()
    body = {"key": "m1", "files": [{"media_type": "image/png", "data": picture}]}
    turn = send(me, "Look", **body).json()
    assert (turn["reply"], turn["calls"][0]["result"]) == ("Done.", "x" * 50_000)
    assert f"data:image/png;base64,{picture}" in provider.told
    assert send(me, "Look", **body).json() == turn == me.ok("POST", "conversations/c/resume")
    assert first(streamed(me, text="Look", **body), "turn.ended")["turn"] == turn
    assert refusal(send(me, "Another", key="m1"))[1] == "key_reused"
    assert len(provider.requests) == 2


def test_text_is_streamed_as_it_comes_and_the_turn_outlives_its_reader(me, provider):
    provider.will_say(["One\u2028", pause := Pause(), "two"])
    events = streamed(me, text="Count")
    assert first(events, "text.delta")["text"] == "One\u2028"
    events.close()
    assert me.read("conversations/c")["turns"][0]["state"] == "executing"
    pause.set()
    assert replied(me) == "One\u2028two"


def test_a_reader_that_comes_back_gets_the_reply_from_its_start(me, provider):
    provider.will_say(["One ", pause := Pause(), "two"])
    events = streamed(me, text="Count")
    first(events, "text.delta")
    events.close()
    events = streamed(me, "c/resume")
    assert next(events)["text"] == "One "
    pause.set()
    assert [event.get("text") for event in events if event["type"].startswith("text")] == ["two"]


def test_a_message_in_line_is_kept_though_its_sender_leaves(me, provider):
    provider.will_say(["One", pause := Pause()], "Two")
    first(events := streamed(me, text="First"), "text.delta")
    with me.stream("POST", "conversations/c/messages", json={"text": "Second"}, headers=STREAM):
        pass
    pause.set()
    assert list(events)[-1]["turn"]["reply"] == "One"
    until(lambda: me.read("conversations/c")["turns"][-1]["reply"] == "Two")


def test_an_approval_lets_the_turn_go_on_by_itself_and_a_webhook_hears_of_its_end(serve, provider, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + base64.b64encode(b"s" * 32).decode())
    provider.will_say(MAIL, "It is sent.")
    with other_server(lambda _: (204, b"")) as receiver:
        hook = {"url": receiver.url, "secret_env": "HOOK_SECRET", "events": ["turn.ended"]}
        site = serve(model=MODEL, server={"webhooks": {"chat": hook}})
        me = site.person("me", "runs:start")
        turn = send(me, "Mail Ann").json()
        assert turn["state"] == "waiting_human"
        assert me.respond(turn).status_code == 403
        assert site.admin.respond(turn).is_success
        notice = json.loads(until(lambda: receiver.received)[0].body)
    assert (notice["type"], notice["data"]["run"], notice["data"]["state"]) == ("turn.ended", turn["run"], "succeeded")
    assert replied(me) == "It is sent."


def test_a_stream_that_waits_for_a_person_has_begun_and_goes_on_with_their_answer(site, me, provider):
    provider.will_say(MAIL, "It is sent.")
    turn = send(me, "Mail Ann").json()
    with me.stream("POST", "conversations/c/resume", json={"wait": 300}, headers=STREAM) as reply:
        assert site.admin.respond(turn).is_success
        assert '"reply":"It is sent."' in reply.read().decode().replace('": "', '":"')


def test_bad_input_is_refused_with_a_status_and_stores_nothing(me, provider):
    bodies = [{}, {"text": " "}, {"text": None}, {"text": "a", "wait": -1}, {"text": "a", "key": ""}]
    bodies += [{"text": "a", "files": [{"media_type": "image/png", "data": data}]} for data in ("", "abc", "a b=")]
    for headers in ({}, STREAM):
        for body in bodies:
            assert me.post("conversations/c/messages", json=body, headers=headers).status_code in (400, 422), body
        assert me.post("conversations/c/messages", content='{"text": "\\ud800"}', headers=headers).is_client_error
        assert refusal(me.post("conversations/c/resume", headers=headers)) == (422, "invalid")
    assert (me.read("conversations")["items"], provider.requests) == ([], [])


def test_a_file_that_the_model_cannot_take_is_only_named_to_it(me, provider):
    provider.will_say("Hello.")
    turn = send(me, "Look", files=[{"media_type": "application/x-unknown", "data": "AAAA"}]).json()
    assert turn["reply"] == "Hello." and "x-unknown" in provider.told


def test_a_service_with_no_model_says_so(serve):
    assert "needs a model" in send(serve().admin, "Hello").text


def test_a_conversation_is_its_callers_and_its_tenants(site, me, provider):
    provider.will_say("Mine.", "Theirs.")
    send(me, "Hello")
    for other in (site.person("other", "runs:start"), site.person("reader", "runs:read"), site.admin):
        assert send(other, "Hello").status_code == other.post("conversations/c/resume").status_code == 403
    abroad = site.person("me", "runs:start", tenant="acme")
    assert send(abroad, "Good day").json()["number"] == 1
    assert "Hello" not in provider.told
    assert (replied(me), replied(abroad)) == ("Mine.", "Theirs.")


def test_only_a_caller_that_may_speak_for_the_user_mixes_calls_and_messages(site, me, provider):
    provider.will_say(call("echo", value=1), "Hello.", "Again.", "Hello.")
    echo = {"tool": "echo", "arguments": {"value": 1}}
    assert send(me, "Hello").is_success and send(me, "Again").is_success
    assert me.post("conversations/c/calls", json=echo).status_code == 403
    me.ok("POST", "conversations/d/calls", echo)
    assert send(me, "Hello", "d").status_code == 403
    trusted = site.person("trusted", "runs:start", "facts:assert")
    trusted.ok("POST", "conversations/e/calls", echo)
    assert send(trusted, "Hello", "e").is_success


def test_streamed_turns_count_among_a_callers_runs(serve, provider):
    me = serve(model=MODEL, server={"limits": {"active_runs": 1, "requests_per_second": 10_000}}).admin
    provider.will_say(["One", pause := Pause()], "Two")
    events = streamed(me, text="Hello")
    first(events, "text.delta")
    assert send(me, "Hello", "d").status_code == 429
    events.close()
    assert send(me, "Hello", "d").status_code == 429
    pause.set()
    assert until(lambda: send(me, "Hello", "d").is_success)


def test_a_shutdown_ends_a_stream_with_an_error_and_the_next_service_goes_on(kit, provider):
    provider.will_say(["Half", pause := Pause()], "Whole.")
    with in_a_thread(kit, model=MODEL) as site:
        reader = type(site.admin)(site.url, site.admin.token)
        events = streamed(reader, text="Hello")
        first(events, "text.delta")
    with in_a_thread(kit, model=MODEL) as site:
        assert list(events)[-1]["error"]["code"] == "unavailable"
        assert replied(site.admin) == "Whole."
    reader.close()
    pause.set()
