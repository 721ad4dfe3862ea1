"""Webhooks, checked with the Standard Webhooks library."""

import base64
import json

import pytest
from hosting import in_a_thread, other_server
from standardwebhooks import Webhook, WebhookVerificationError
from support import step, until

from planrail.server import webhooks

SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
MAIL = step("m", "mail", to="private@example.com")


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (0,) * 1000)


def hooks(**urls):
    return {"webhooks": {name: {"secret_env": "HOOK_SECRET", **more} for name, more in urls.items()}}


def test_a_request_and_an_ending_are_signed_and_hold_no_argument(serve):
    with other_server(lambda _: (204, b"")) as receiver:
        site = serve(server=hooks(chat={"url": receiver.url}))
        run = site.admin.run(MAIL)
        until(lambda: receiver.received)
        site.admin.respond(run)
        until(lambda: len(receiver.received) == 2)
    opened, ended = (Webhook(SECRET).verify(it.body, it.headers) for it in receiver.received)
    assert (opened["type"], opened["data"]["request"]) == ("request.opened", run["requests"][0]["id"])
    assert (ended["type"], ended["data"]["run"], ended["data"]["state"]) == ("run.ended", run["id"], "succeeded")
    assert "private" not in json.dumps([opened, ended])
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(receiver.received[0].body + b" ", receiver.received[0].headers)


def test_a_message_is_retried_under_one_id_across_a_restart_and_follows_no_redirect(kit):
    with other_server(lambda _: (200, {})) as elsewhere:
        replies = [(307, b"", {"location": elsewhere.url})]
        with other_server(lambda _: replies[-1]) as receiver:
            settings = hooks(chat={"url": receiver.url})
            with in_a_thread(kit, settings) as site:
                site.admin.run(MAIL)
                until(lambda: len(receiver.received) > 1)
            before = len(receiver.received)
            replies.append((200, {}))
            with in_a_thread(kit, settings):
                until(lambda: len(receiver.received) > before)
    assert len({it.headers["webhook-id"] for it in receiver.received}) == 1
    assert elsewhere.received == []


def test_a_webhook_hears_only_of_its_tenant_and_its_events(serve):
    with other_server(lambda _: (200, {})) as receiver:
        site = serve(server=hooks(acme={"url": receiver.url, "tenant": "acme", "events": ["run.ended"]}))
        site.admin.run(step("e", "echo"))
        ann = site.person("ann", "runs:start", tenant="acme")
        ann.run(MAIL)
        last = ann.run(step("e", "echo"))
        until(lambda: receiver.received)
    assert [json.loads(it.body)["data"]["run"] for it in receiver.received] == [last["id"]]
