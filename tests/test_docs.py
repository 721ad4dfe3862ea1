"""The manual's examples work, and its links and tables are in step with the code."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support import EXAMPLES, ROOT
from surface import MODULES, documented_codes

from planrail import Budget, Policy, Step, check
from planrail.cli.parser import build_parser
from planrail.documents.files import read_document
from planrail.evaluation.case_file import CaseFile
from planrail.planners.settings import Definition
from planrail.project import server_settings
from planrail.project.config import Config
from planrail.tools.adapters.openapi.loading import Api
from planrail.tools.adapters.programs import Program
from planrail.tools.adapters.python import load_tools

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "CONTRIBUTING.md", EXAMPLES / "README.md"]
BENCHMARKS = ROOT / "benchmarks"
BENCHMARK_PAGES = sorted(BENCHMARKS.rglob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and not blocks(page, "console")],
    ids=lambda page: page.name,
)
def test_python_examples_run(page):
    Path("example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_tutorial_goes_as_it_says():
    run = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", text_of("tutorial.md"), re.MULTILINE | re.DOTALL):
        if language != "console":
            with open(text.split("\n")[0].split()[-1], "a", encoding="utf-8") as file:
                file.write(f"\n{text}" if file.tell() else text)
        for command, *expected in (part.splitlines() for part in f"\n{text}".split("\n$ ")[1:]):
            done = subprocess.run(command.replace("RUN", run), shell=True, capture_output=True, text=True)
            run = [run, *re.findall(r"^Run (\w+):", done.stdout, re.MULTILINE)][-1]
            assert done.stderr == ""
            assert [line for line in expected if line.replace("RUN", run) not in done.stdout] == [], done.stdout
    assert not Path("news.txt").exists()


def test_the_reference_lists_every_export():
    exports = [name for module in MODULES for name in import_module(module).__all__]
    assert [name for name in exports if f"`{name}`" not in text_of("reference.md")] == []


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:30])
def test_yaml_examples_are_valid(text):
    Path("example.yaml").write_text(text, encoding="utf-8")
    document = read_document("example.yaml").value
    if "groups" in document:  # Prometheus's own
        return
    if "steps" in document:
        assert check(document, load_tools(str(EXAMPLES / "release/tools.py"))).diagnostics == []
    else:
        assert Config.model_validate(document).model_fields_set == document.keys()


@pytest.mark.parametrize("page", [*PAGES, *BENCHMARK_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / name if name else page).read_text("utf-8", "replace"), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
    index = BENCHMARKS / "README.md" if page in BENCHMARK_PAGES else PAGES[0]
    assert page == index or f"({page.relative_to(index.parent)})" in index.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model", "page"),
    [
        (Program, "tools.md"),
        (Step, "plans.md"),
        (Budget, "policy.md"),
        (Policy, "policy.md"),
        (Config, "command-line.md"),
        (Definition, "planners.md"),
        (CaseFile, "evaluation.md"),
        (Api, "openapi.md"),
        (server_settings.ServerSettings, "service.md"),
        (server_settings.Limits, "service.md"),
        (server_settings.Webhook, "service.md"),
        (server_settings.Jwt, "access.md"),
        (server_settings.Oidc, "access.md"),
        (server_settings.Slack, "slack.md"),
    ],
)
def test_every_setting_is_described(model, page):
    assert [name for name in model.model_fields if f"`{name}`" not in text_of(page)] == []


def test_every_diagnostic_code_is_described():
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'\b(?:Diagnostic|Fault|at)\(\s*(?:\w+,\s*)?"(\w+)",', source))
    assert {"bad_poll", "irreversible", "missing_field"} <= codes <= set(documented_codes())


def test_every_command_is_described():
    commands = re.findall(r"^    (\w+)", build_parser().format_help(), re.MULTILINE)
    assert "rollback" in commands
    assert [name for name in commands if f"`{name}" not in text_of("command-line.md")] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in (ROOT / "docs").glob("*.md")) <= 27_000
