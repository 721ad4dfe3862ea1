"""Release a Python service: build an archive, test it, install it to a folder, and check its health."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from planrail import tool

Name = Annotated[str, Field(pattern=r"^\w+$")]


class Artifact(BaseModel):
    digest: Name


class Verdict(BaseModel):
    passed: bool
    summary: str


class Installation(BaseModel):
    folder: str


class Health(BaseModel):
    status: str
    version: str


@tool(risk="low", reads=["file:{source}"])
def build(source: str) -> Artifact:
    """Pack a service's source into an archive, kept in a cache under its digest."""
    files = sorted(Path(source).glob("*.py"))
    if not files:
        raise FileNotFoundError(f"{source} has no Python files")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in files:
            archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())
    digest = hashlib.sha256(packed.getvalue()).hexdigest()[:12]
    Path("artifacts").mkdir(exist_ok=True)
    Path(f"artifacts/{digest}.zip").write_bytes(packed.getvalue())
    return Artifact(digest=digest)


@tool(risk="low", effects=["tested({digest})"], success_criteria=["result.passed"])
def run_tests(digest: Name) -> Verdict:
    """Run the tests in an archive."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(f"artifacts/{digest}.zip", folder)
        done = subprocess.run([sys.executable, "-m", "unittest"], cwd=folder, capture_output=True, text=True)
    return Verdict(passed=done.returncode == 0, summary=" ".join(done.stderr.splitlines()[-3:]))


def find_installation(service: str, digest: str) -> Installation | None:
    stamp = Path("production", service, "DIGEST")
    return Installation(folder=str(stamp.parent)) if stamp.exists() and stamp.read_text() == digest else None


@tool(
    risk="high",
    preconditions=["tested({digest})"],
    effects=["installed({service})"],
    writes=["file:production/{service}"],
    reconcile=find_installation,
)
def install(service: Name, digest: Name) -> Installation:
    """Put a tested archive into production."""
    folder = Path("production", service)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.unpack_archive(f"artifacts/{digest}.zip", folder)
    (folder / "DIGEST").write_text(digest)  # last, so that it marks a whole installation
    return Installation(folder=str(folder))


@tool(
    risk="low",
    preconditions=["installed({service})"],
    effects=["deployed({service})"],
    success_criteria=["result.status == 'ok'"],
    timeout=30,
)
def check_health(service: Name) -> Health:
    """Start the installed service on loopback, and ask it for its health."""
    command = [sys.executable, "-B", f"production/{service}/app.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{int(server.stdout.readline())}/health", timeout=10) as reply:
                return Health(**json.load(reply))
        finally:
            server.terminate()
