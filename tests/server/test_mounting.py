"""`create_app`, by itself and under a prefix in another app."""

import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from hosting import ADMIN_TOKEN, mounted, refusal, served
from support import cli_here, history, until

from planrail import InputError, Project
from planrail.server import create_app


@pytest.fixture(autouse=True)
def starter(workdir, monkeypatch):
    assert cli_here("init").status == 0
    monkeypatch.setenv("PLANRAIL_TOKEN", ADMIN_TOKEN)


def fetch(url):
    return httpx2.get(url, trust_env=False, follow_redirects=True)


@pytest.mark.parametrize("prefix", ["", "/ops/planrail", "/v1"])
def test_a_run_is_started_followed_and_approved(prefix):
    with mounted(prefix) if prefix else served(create_app(Project.load())) as site:
        reply = site.admin.post("runs", json={"achieve": ["published(notes)"]})
        assert (reply.status_code, reply.headers["location"]) == (201, f"{prefix}/v1/runs/{reply.json()['id']}")
        run = site.admin.settled(reply.json())
        assert site.admin.respond(run).status_code == 200
        assert list(site.admin.events(run))[-1]["state"] == "succeeded"
        assert refusal(fetch(f"{site.url}/v1/runs")) == (401, "unauthenticated")
        assert refusal(site.client("a-wrong-token").get("runs")) == (401, "unauthenticated")
        assert fetch(f"{site.url}/healthz").json() == {"status": "ok"}
    assert Path("site/notes.md").exists()


def test_the_consoles_files_are_found_under_a_prefix():
    with mounted("/ops") as site:
        page = fetch(site.url)
        links = re.findall(r'(?:href|src)="([^"#]+)"', page.text)
        assert "console/app.js" in links
        assert {fetch(page.url.join(link)).status_code for link in links} == {200}
        assert fetch(f"{site.url}/openapi.json").json()["servers"] == [{"url": "/ops"}]


@pytest.mark.parametrize("with_lifespan", [False, True])
def test_runs_left_unfinished_are_resumed_at_the_first_request_or_with_a_shared_lifespan(with_lifespan):
    with mounted("/ops") as site:
        run = site.admin.run(achieve=["published(notes)"])
    assert cli_here("approve", run["requests"][0]["id"], "--as", "ann", "--no-resume").status == 0
    with mounted("/ops", with_lifespan=with_lifespan) as site:
        if not with_lifespan:
            fetch(f"{site.url}/healthz")
        assert until(lambda: history(run["id"], ".planrail").state().ended).state == "succeeded"


def test_an_app_that_cannot_start_says_so_and_tries_again(caplog):
    Path(".planrail").write_text("This is not a store.")
    with mounted("/ops") as site:
        assert refusal(site.admin.get("runs")) == (503, "unavailable")
        assert "The service cannot start" in caplog.text
        Path(".planrail").unlink()
        assert site.admin.read("runs")["items"] == []


def test_what_cannot_be_served_is_refused(monkeypatch):
    with pytest.raises(InputError, match="takes a Project"):
        create_app("planrail.yaml")
    monkeypatch.setenv("PLANRAIL_TOKEN", "short")
    with pytest.raises(InputError, match="too short"):
        create_app(Project.load())


def test_importing_planrail_is_enough_to_reach_create_app():
    program = "import planrail; print(planrail.server.create_app(planrail.Project.load()).title)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "Planrail\n"
