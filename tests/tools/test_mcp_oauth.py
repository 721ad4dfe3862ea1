"""Signing in to a server that is behind the MCP library's own authorization server."""

import json
import logging
import os
import stat
import webbrowser
from pathlib import Path

import httpx2
import pytest
from mcp_support import called, connected, local, refusal, serving
from support import STORE, cli_here, history, plan, step

TOKENS = Path("tokens.txt")
UNGATED = {"s.send": {"risk": "medium"}}


@pytest.fixture(autouse=True)
def pages(monkeypatch):
    """The addresses opened in a browser, where a person agrees to whatever is asked."""
    opened = []

    def browse(url):
        opened.append(url)
        httpx2.get(url, follow_redirects=True, trust_env=False)

    monkeypatch.setattr(webbrowser, "open", browse)
    monkeypatch.setenv("PLANRAIL_OAUTH_DIR", os.path.abspath("oauth"))
    return opened


@pytest.fixture
def server():
    with serving() as start:
        yield start("guarded.py")[0]


def account(flag, server):
    servers = {"s": server, "other": {"command": "${NOT_SET}"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return cli_here("mcp", flag, "s", "--mcp", "mcp.json")


def test_a_person_signs_in_once_and_the_tokens_are_refreshed_and_kept_private(server, pages, caplog):
    caplog.set_level(logging.DEBUG)
    assert "run: planrail mcp --login s" in refusal(server)
    assert not pages and not Path("oauth").exists()

    done = account("--login", server)
    assert done.status == 0, done.err
    assert stat.S_IMODE(Path("oauth/oauth.sqlite3").stat().st_mode) == 0o600
    first = TOKENS.read_text().split()
    with connected(server, **UNGATED) as runtime:
        assert called(runtime, "send").result == "sent with [secret:s.token]"
        TOKENS.write_text(first[1])  # the access token has expired
        run = runtime.run(plan=plan(step("a", "s.send")))
        assert run.steps["a"].result == "sent with [secret:s.token]"
        second = TOKENS.read_text().split()

        TOKENS.write_text("")  # and now the grant is revoked
        refused = runtime.run(plan=plan(step("a", "s.send")))
        assert (refused.steps["a"].state, refused.open_risks) == ("failed", [])
        assert "planrail mcp --login s" in refused.steps["a"].error
        assert len(pages) == 1

        assert account("--login", server).status == 0
        assert called(runtime, "send").state == "succeeded"

    stored = b"".join(file.read_bytes() for file in Path().glob(f"{STORE}*") if file.is_file()).decode("latin-1")
    written = stored + repr(history(run.id)) + caplog.text + done.out + done.err
    assert len({*first, *second}) == 4 and not any(token in written for token in first + second)


def test_a_client_registered_beforehand_signs_in_refreshes_and_signs_out(server, monkeypatch):
    monkeypatch.setenv("SHOP", "known-client-secret")
    server |= {"oauth": {"clientId": "known", "clientSecret": "${SHOP}", "scopes": "mail"}}
    assert account("--login", server).status == 0
    TOKENS.write_text(TOKENS.read_text().split()[1])
    with connected(server, **UNGATED) as runtime:
        assert called(runtime, "send").state == "succeeded"
    assert b"known-client-secret" not in Path("oauth/oauth.sqlite3").read_bytes()

    assert "deleted and revoked" in account("--logout", server).out
    assert TOKENS.read_text() == "" and "--login s" in refusal(server)
    assert "Nobody is signed in" in account("--logout", server).err


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (local(), "is a local command"),
        ({"url": "https://shop.example", "headers": {"authorization": "Bearer abcdefgh"}}, "a credential of its own"),
        ({"disabled": True}, 'No enabled MCP server is named "s"'),
    ],
)
def test_a_server_with_no_sign_in_is_named(entry, cause):
    done = account("--login", entry)
    assert done.status == 2 and cause in done.err


def test_a_server_that_has_no_authorization_server_is_a_short_error():
    with serving() as start:
        done = account("--login", start()[0])
    assert done.status == 2 and 'Signing in to MCP server "s" failed' in done.err
