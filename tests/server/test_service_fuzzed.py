"""Schemathesis calls every route, from the OpenAPI document. PLANRAIL_FUZZ sets the calls to each."""

import os
import subprocess
from pathlib import Path

import pytest
from hosting import ADMIN_TOKEN
from kit import RELEASE
from support import ROOT, step

pytestmark = pytest.mark.fuzz


def real_ids(site):
    """Each route gets a waiting run of its own, so that its calls get past the look-up."""
    ended = site.admin.run(step("build", "echo"))
    for path in site.admin.get(f"{site.url}/openapi.json").json()["paths"]:
        if "{id}" in path and "/tokens/" not in path:
            run = ended if path.endswith(("/events", "/rollback")) else site.admin.run(*RELEASE)
            id = run["requests"][0]["id"] if "/requests/" in path else run["id"]
            yield f'[[operations]]\ninclude-path = "{path}"\nparameters = {{ id = "{id}", "path.step" = "build" }}\n'


@pytest.mark.parametrize("ids", ["made up", "real"])
def test_no_call_gets_a_server_error_or_a_reply_that_the_document_denies(site, ids):
    Path("schemathesis.toml").write_text("".join(real_ids(site) if ids == "real" else ()))
    command = [ROOT / ".venv/fuzz/bin/schemathesis", "run", f"{site.url}/openapi.json", "--seed", "1"]
    command += ["--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--phases"]
    command += ["coverage,fuzzing" if ids == "real" else "fuzzing"]
    command += ["--checks", "not_a_server_error,response_schema_conformance,status_code_conformance"]
    command += ["--max-examples", os.environ.get("PLANRAIL_FUZZ", "25")]
    if ids == "made up":  # it reuses ids that it has seen, and a waiting run's stream does not end
        command += ["--exclude-path-regex", "/events$"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "127.0.0.1"})
    print(done.stdout[-8000:], done.stderr[-2000:])
    assert done.returncode == 0
