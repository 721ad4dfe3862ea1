"""The nightly chore, from the command line, against its tracker over HTTP."""

import json
import runpy
import shutil

import httpx2
from chat_provider import MODEL
from hosting import served
from support import EXAMPLES, cli


def test_two_nights_with_a_locked_issue_close_the_rest_and_comment_on_each_once(workdir, provider):
    for name in ("planrail.yaml", "tidy.yaml"):
        shutil.copy(EXAMPLES / "nightly" / name, workdir)
    app = runpy.run_path(str(EXAMPLES / "nightly/tracker.py"))["build"]()
    provider.will_say(*(f"Wording {n}." for n in range(6)))
    with served(app) as site, httpx2.Client(base_url=site.url, trust_env=False) as tracker:
        (workdir / "openapi.json").write_text(json.dumps(app.openapi() | {"servers": [{"url": site.url}]}))
        monday, monday_again, tuesday = (
            cli("run", "--plan", "tidy.yaml", "--model", MODEL, "--key", key, "--json").json
            for key in ("monday", "monday", "tuesday")
        )
        issues = [
            issue
            for state in ("open", "closed")
            for page in (1, 2)
            for issue in tracker.get("issues", params={"state": state, "page": page}).json()["issues"]
        ]
        announced = [said["text"] for said in tracker.get("announcements").json()]
    assert (monday["state"], monday["output"], monday_again["id"]) == ("succeeded", [5, 6, 8, 10], monday["id"])
    assert (tuesday["state"], tuesday["output"]) == ("succeeded", [])
    for night in (monday, tuesday):
        assert "Issue 7 is locked" in json.dumps(night["failed_items"])
    assert [issue["number"] for issue in issues if issue["state"] == "closed"] == [5, 6, 8, 10]
    assert {it["number"]: len(it["comments"]) for it in issues if it["comments"]} == dict.fromkeys([5, 6, 7, 8, 10], 1)
    assert announced == ["Closed 4 stale issues.", "Closed 0 stale issues."]
