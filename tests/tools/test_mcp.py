import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp_support import called, connected, local, noted, refusal, serving
from support import EXAMPLES, STORE, Host, cli, codes, history, plan, save, step, until

from planrail import BlockingRuntime, InputError
from planrail.planners.llm.prompts import tool_entry
from planrail.runtime.local import tool_executor

UNGATED = {f"s.{name}": {"risk": "medium"} for name in ("write", "reject", "die", "hang")}
SECRET = "correct-horse-battery"


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.2)
    monkeypatch.setattr(tool_executor, "GRACE", 0.1)
    monkeypatch.setenv("PLANRAIL_OAUTH_DIR", os.path.abspath("oauth"))


@pytest.fixture
def serve():
    with serving() as start:
        yield start


@pytest.fixture(params=["stdio", "http"])
def either(request, serve):
    return local() if request.param == "stdio" else serve()[0] | {"trusted": True}


def python(code, **more):
    return {"command": sys.executable, "args": ["-c", code], **more}


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


# Listing


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_server_made_with_the_library_takes_a_recursive_argument_and_gives_a_typed_result(transport, serve):
    server = local(script="library.py") if transport == "stdio" else serve("library.py")[0] | {"trusted": True}
    tree = {"weight": 1, "children": [{"weight": 2, "children": [{"weight": 4}]}]}
    with connected(server) as runtime:
        assert runtime.run(plan=plan(step("a", "s.weigh", tree=tree), output="${a.total}")).output == 7
        assert codes(runtime.run(plan=plan(step("a", "s.weigh", tree=tree), output="${a.sum}"))) == ["unknown_field"]


def test_every_page_of_tools_is_listed(either):
    with connected(either) as runtime:
        names = {name.removeprefix("s.") for name in runtime.catalog.specs}
    assert names == {"echo", "reply", "variable", "tree", "查询天气", "查询订单", "write", "reject", "die", "hang"}


@pytest.mark.parametrize(
    ("transport", "trusted", "believed"),
    [("stdio", None, True), ("stdio", False, False), ("http", None, False), ("http", True, True)],
)
def test_hints_are_believed_only_from_a_local_or_trusted_server(transport, trusted, believed, serve):
    with connected((local() if transport == "stdio" else serve()[0]) | {"trusted": trusted}) as runtime:
        specs = runtime.catalog.specs
    found = [(specs[name].risk, specs[name].untrusted) for name in ("s.echo", "s.reply", "s.write")]
    assert found == ([("low", False), ("low", True), ("high", True)] if believed else [("high", True)] * 3)


def test_nested_and_recursive_references_reach_the_planner_and_are_checked():
    root = {"children": [{"children": [{"place": {"floor": 3}}]}]}
    with connected(local()) as runtime:
        assert "floor?: integer" in tool_entry(runtime.catalog.specs["s.tree"])
        assert called(runtime, "tree", root=root).result == {"root": root}
        run = runtime.run(plan=plan(step("a", "s.tree", root={"children": [{"place": {"floor": "top"}}]})))
    assert codes(run) == ["wrong_type"]
    assert len(noted("tree")) == 1


def test_a_tool_with_an_unusable_schema_is_left_out_with_a_warning(caplog):
    with connected(local("--broken-tool")) as runtime:
        assert "s.broken" not in runtime.catalog
        assert called(runtime, "echo", n=1).result == {"n": 1}
    assert 'MCP tool "s.broken" is left out' in caplog.text


def test_a_tool_that_runs_only_as_a_task_or_is_malformed_is_left_out_with_the_reason(caplog):
    with connected(local("--more-tools")) as runtime:
        assert ("s.research" in runtime.catalog, "s.report" in runtime.catalog) == (False, True)
    assert '"s.research" is left out. It runs only as a task' in caplog.text
    assert '"s.untyped" is left out. Its listing is not valid MCP, at inputSchema.type' in caplog.text


def test_a_server_with_no_tools_does_not_stop_the_others(caplog):
    with BlockingRuntime(store=STORE, mcp={"servers": {"s": local(), "prompts": local("--no-tools")}}) as runtime:
        assert called(runtime, "echo", n=1).result == {"n": 1}
    assert '"prompts" has no tools' in caplog.text


@pytest.mark.parametrize("type", ["sse", "http"])
def test_the_older_sse_transport_works_whether_or_not_the_entry_names_it(type, serve):
    server, process = serve("library.py", SSE="1")
    with connected(
        {"url": server["url"].replace("/mcp", "/sse"), "type": type}, **{"s.*": {"risk": "medium"}}
    ) as runtime:
        assert called(runtime, "weigh", tree={"weight": 3}).result == {"total": 3}
        process.kill()
        process.wait()
        for _ in range(20):  # the idle time, in which the event loop reads the end of the stream
            runtime.runs()
        assert "cannot be reached" in called(runtime, "weigh", tree={"weight": 4}).error


def test_disabled_servers_and_the_keys_of_other_clients_are_passed_over():
    servers = {"s": local(autoApprove=["write"]), "off": {"command": "${NOT_SET}", "disabled": True}}
    run = Host(mcp=save({"mcpServers": servers, "theme": "dark"}, "mcp.json")).steps(step("a", "s.write"))
    assert [request.kind for request in run.requests] == ["approval"]


# Results


def test_chinese_names_and_results_stay_literal_and_a_banner_on_stdout_does_no_harm():
    servers = save({"mcpServers": {"s": local("--chatty")}}, "mcp.json")
    document = plan(step("a", "s.查询天气", 城市="北京"), output="${a}")
    done = cli("run", "--plan", save(document), "--mcp", servers, "--json")
    assert (done.status, done.json["output"]) == (0, "北京：晴")
    assert "北京：晴" in done.out
    assert not is_alive(*noted("started"))


def test_results_are_structured_where_they_can_be(either):
    def text(*texts):
        return [{"type": "text", "text": text} for text in texts]

    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    with connected(either) as runtime:
        assert called(runtime, "reply", content=text("two"), structuredContent={"n": 2}).result == {"n": 2}
        assert called(runtime, "reply", content=text('[{"n": 2}]')).result == [{"n": 2}]
        assert called(runtime, "reply", content=text("[main 007]", "done")).result == "[main 007]\ndone"
        assert called(runtime, "reply", content=text("123")).result == "123"
        assert called(runtime, "reply", content=[*text("A cat"), image]).result == [*text("A cat"), image]


IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
NOTE = {"type": "resource", "resource": {"uri": "shop://note", "text": "Closed on Monday."}}
LINK = {"type": "resource_link", "name": "log", "uri": "shop://log"}


def test_attachments_are_kept_beside_a_structured_result_even_if_its_schema_is_closed():
    blocks = [{"type": "text", "text": "2"}, IMAGE, NOTE, LINK]
    with connected(local("--more-tools")) as runtime:
        for tool in ("reply", "report"):
            done = called(runtime, tool, content=blocks, structuredContent={"n": 2})
            assert (done.state, done.result) == ("succeeded", {"n": 2, "_attachments": blocks[1:]})
        assert called(runtime, "report", content=blocks, structuredContent={"m": 2}).state == "failed"
        assert called(runtime, "reply", content=[IMAGE], structuredContent={"all": [IMAGE]}).result == {"all": [IMAGE]}


def test_an_error_names_its_attachments_and_the_journal_holds_them():
    with connected(local()) as runtime:
        run = runtime.run(plan=plan(step("a", "s.reply", isError=True, content=[IMAGE, NOTE, LINK])))
    assert all(part in run.steps["a"].error for part in ("image/png", "Closed on Monday.", "shop://log"))
    assert repr(IMAGE["data"]) in repr(history(run.id))


def test_an_address_to_visit_is_shown_whole_and_leaves_no_doubt():
    url = "https://shop.example/connect?state=" + "x" * 600
    wanted = {"mode": "url", "elicitationId": "1", "url": url, "message": "Link your account."}
    with connected(local(), **UNGATED) as runtime:
        run = runtime.run(plan=plan(step("a", "s.reject", code=-32042, message="No", data={"elicitations": [wanted]})))
    assert (run.steps["a"].state, run.open_risks) == ("failed", [])
    assert f"visit {url} (Link your account.)" in run.steps["a"].error


def test_an_address_that_a_server_asks_for_in_the_middle_of_a_call_is_shown(caplog):
    with connected(local("--more-tools")) as runtime:
        assert "visit https://shop.example/pay (Pay.)" in called(runtime, "ask").result
    assert "https://shop.example/pay" in caplog.text
    with connected(local(script="library.py"), **{"s.settle": {"risk": "medium"}}) as runtime:
        done = called(runtime, "pay")
        assert called(runtime, "settle").state == "unknown"  # it was refused, but only after it had begun
    assert done.state == "failed" and "visit https://shop.example/pay (Pay.)" in done.error


def test_a_call_turned_away_by_status_has_failed_cleanly_and_a_server_error_is_unknown(serve):
    server, _ = serve()
    with connected(server, **UNGATED) as runtime:
        for status in (401, 403, 429):
            run = runtime.run(plan=plan(step("a", "s.write", status=status)))
            assert (run.steps["a"].state, run.open_risks) == ("failed", [])
            assert f"HTTP {status}" in run.steps["a"].error
        assert called(runtime, "write", status=503).state == "unknown"
        assert called(runtime, "write", n=1).result == {"n": 1}
    assert not Path("oauth").exists()


@pytest.mark.parametrize(
    ("after", "seconds"), [("7", 7), ("Fri, 01 Jan 2100 00:00:00 GMT", 86400), ("soon", None), ("999999", 86400)]
)
def test_retry_after_is_recorded_for_the_retry(serve, after, seconds):
    with connected(serve()[0], **UNGATED) as runtime:
        run = runtime.run(plan=plan(step("a", "s.write", status=429, seconds=after)))
    assert f"retry_after={seconds}" in repr(history(run.id))


def test_an_error_result_fails_a_write_and_leaves_its_effect_in_doubt(either):
    writes = plan(step("a", "s.reply", isError=True, content=[{"type": "text", "text": "没有这个订单"}]))
    with connected(either, **{"s.reply": {"risk": "medium", "once": "the reply"}}) as runtime:
        first, second = runtime.run(plan=writes), runtime.run(plan=writes)
    assert (first.steps["a"].state, first.steps["a"].error) == ("failed", "没有这个订单")
    assert first.open_risks == ['"a" (s.reply) may or may not have taken effect']
    assert ([request.kind for request in second.requests], len(noted("reply"))) == (["unknown_outcome"], 1)


@pytest.mark.parametrize(
    ("server", "option", "is_clean"),
    [({}, {}, False), ({"clean_errors": True}, {}, True), ({}, {"clean_errors": True}, True),
     ({"clean_errors": True}, {"clean_errors": False}, False)],
)  # fmt: skip
def test_errors_are_clean_only_if_declared_so_and_never_a_refused_result(server, option, is_clean):
    def has_risks(tool, **arguments):
        run = runtime.run(plan=plan(step("a", f"s.{tool}", **arguments)))
        assert run.steps["a"].state == "failed"
        return bool(run.open_risks)

    refused = "MCP error -32602: Output validation error: Invalid structured content for tool pay"
    with connected(local(**server), **{"s.re*": {"risk": "medium", **option}}) as runtime:
        assert has_risks("reply", isError=True, content=[]) != is_clean
        assert has_risks("reject", code=-32602, message="No such field") != is_clean
        assert has_risks("reply", isError=True, content=[{"type": "text", "text": refused}])
        assert has_risks("reject", code=-32602, message=refused)


def test_refused_arguments_fail_a_write_and_an_internal_error_leaves_it_unknown():
    with connected(local(), **UNGATED) as runtime:
        assert called(runtime, "reject", code=-32602, message="No such field").state == "failed"
        assert called(runtime, "reject", code=-32603, message="Oops").state == "unknown"
    assert len(noted("started")) == 1


def test_a_malformed_result_fails_its_call_and_keeps_the_connection():
    with connected(local()) as runtime:
        assert called(runtime, "reply", content="not a list").state == "failed"
        assert called(runtime, "echo", n=1).result == {"n": 1}
    assert len(noted("started")) == 1


# Losing a server


def test_a_write_during_which_the_server_dies_is_unknown_and_not_resent_and_later_calls_reconnect():
    with connected(local(), **{"s.die": {"risk": "medium", "retries": 3}}) as runtime:
        run = runtime.run(plan=plan(step("a", "s.die")))
        assert (run.steps["a"].state, run.requests[0].kind) == ("unknown", "unknown_outcome")
        assert "out of memory" in run.requests[0].message
        assert runtime.resume(run.id).steps["a"].state == "unknown"
        later = runtime.run(plan=plan(*(step(f"e{n}", "s.echo", n=n) for n in range(5))))
    assert later.state == "succeeded"
    assert (len(noted("die")), len(noted("started"))) == (1, 2)
    assert not any(map(is_alive, noted("started")))


def test_a_server_that_died_while_idle_is_started_again_before_a_write_is_sent():
    with connected(local(), **UNGATED) as runtime:
        [pid] = noted("started")
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        for _ in range(20):  # the idle time, in which the event loop reads the end of the server's output
            runtime.runs()
        assert called(runtime, "write", n=1).result == {"n": 1}
    assert len(noted("write")) == 1


def test_over_http_a_lost_write_is_unknown_and_an_unsent_one_has_failed(serve):
    server, process = serve()
    with connected(server, **UNGATED) as runtime:
        assert called(runtime, "die").state == "unknown"
        process.wait()
        unsent = called(runtime, "write", n=1)
        assert unsent.state == "failed" and "cannot be reached" in unsent.error
        _, process = serve(port=process.port)
        assert called(runtime, "write", n=2).result == {"n": 2}
        process.kill()
        process.wait()
        assert called(runtime, "write", n=3).state == "failed"
    assert (len(noted("die")), len(noted("write"))) == (1, 1)


def test_a_restarted_http_server_gets_a_new_session_and_the_write_once(serve):
    server, process = serve()
    with connected(server, **UNGATED) as runtime:
        process.kill()
        process.wait()
        serve(port=process.port)
        assert called(runtime, "write", n=1).result == {"n": 1}
    assert len(noted("write")) == 1


@pytest.mark.parametrize(("risk", "state"), [("low", "failed"), ("medium", "unknown")])
def test_a_time_out_ends_the_call_tells_the_server_and_keeps_the_connection(either, risk, state):
    with connected(either, **{"s.hang": {"risk": risk, "timeout": 0.3}}) as runtime:
        assert called(runtime, "hang").state == state
        until(lambda: noted("notifications/cancelled"))
        assert called(runtime, "echo", n=1).result == {"n": 1}
    assert (len(noted("hang")), len(noted("started"))) == (1, 1)


@pytest.mark.parametrize(("risk", "state"), [("low", "cancelled"), ("medium", "unknown")])
def test_a_cancel_from_elsewhere_ends_the_call_truthfully_and_starts_nothing_new(risk, state):
    document = plan(step("a", "s.hang"), step("b", "s.echo", after=["a"]))
    with ThreadPoolExecutor() as pool, connected(local(), **{"s.hang": {"risk": risk}}) as runtime:
        running = pool.submit(runtime.run, plan=document)
        until(lambda: noted("hang"))
        with BlockingRuntime(store=STORE) as other:
            other.cancel(other.runs()[0].id)
        run = running.result()
    assert (run.reason, run.steps["a"].state) == ("cancelled", state)
    assert not noted("echo") and not is_alive(*noted("started"))


# Starting and stopping


def test_a_server_that_ignores_the_end_of_its_input_is_stopped():
    with connected(local("--stubborn")):
        assert is_alive(*noted("started"))
    assert not is_alive(*noted("started"))


def test_a_server_that_never_answers_is_given_up_on_and_stopped():
    assert "did not answer within 1 s" in refusal(local("--mute", startup_timeout=1))
    assert not any(map(is_alive, noted("started")))


def test_a_server_that_will_not_start_is_a_short_error_and_the_others_are_stopped():
    servers = {"good": local(), "bad": python("import missing_library")}
    done = cli("tools", "--mcp", save({"mcpServers": servers}, "mcp.json"))
    assert done.status == 2
    assert '"bad"' in done.err and "No module named 'missing_library'" in " ".join(done.err.split())
    assert len(done.err) < 400
    assert not is_alive(*noted("started"))


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-server"}, "No such file or directory: 'no-such-server'"),
        (local(cwd="nowhere"), "nowhere"),
        (python(r"exit('Error: Cannot find module x\n    at load (loader:1)\n\nNode.js v22')"), "Cannot find module x"),
        (local(env={"A": "${NOT_SET}"}), "${NOT_SET}, which is not set"),
        ({}, 'exactly one of "command" and "url"'),
        ({"url": "/mcp"}, "must start with http"),
    ],
)
def test_the_error_for_a_server_that_cannot_be_used_names_the_cause(server, cause):
    assert cause in refusal(server)


def test_an_address_where_nothing_listens_is_a_short_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert "ConnectError" in refusal({"url": f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp"})


# Variables and secrets


def test_variables_are_filled_in_and_the_rest_of_the_environment_is_withheld(monkeypatch):
    for name, value in {"CITY": "Oslo", "EMPTY": "", "PRIVATE": "mine"}.items():
        monkeypatch.setenv(name, value)
    with connected(local(env={"A": "${CITY}/${env:CITY}/${NOT_SET:-x}/${EMPTY:-y}/${EMPTY}/$CITY"})) as runtime:
        assert called(runtime, "variable", name="A").result == "Oslo/Oslo/x/y//$CITY"
        assert called(runtime, "variable", name="PRIVATE").result == "unset"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("A", "${SHOP_TOKEN}", "[secret:SHOP_TOKEN]"),
        ("API_KEY", SECRET, "[secret:s.API_KEY]"),
        ("DATABASE", f"postgres://ann:{SECRET}@db/shop", "postgres://ann:[secret:s.password]@db/shop"),
    ],
)
def test_a_secret_given_to_a_server_stays_out_of_the_journal(name, value, shown, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    with connected(local(env={name: value})) as runtime:
        run = runtime.run(plan=plan(step("a", "s.variable", name=name)))
    assert run.steps["a"].result == shown
    assert shown in repr(history(run.id)) and SECRET not in repr(history(run.id))


def test_settings_whose_names_only_resemble_a_secret_are_not_hidden():
    env = {"GIT_AUTHOR_NAME": "Ann Smith", "AUTH_MODE": "browser", "KEY_FILE": "keys/shop.pem"}
    with connected(local(env=env)) as runtime:
        assert {name: called(runtime, "variable", name=name).result for name in env} == env


def test_a_secret_stays_out_of_the_error_of_a_server_that_will_not_start():
    server = python("import os; exit('x' * 270 + ' rejected ' + os.environ['KEY'])", env={"KEY": SECRET})
    message = refusal(server)
    assert "rejected [secret:s.KEY]" in message and "correct" not in message


def test_headers_are_sent_and_a_refusal_gives_its_status(serve, monkeypatch):
    server, _ = serve(WANTED_AUTHORIZATION=f"Bearer {SECRET}")
    assert "HTTP 401" in refusal(server)
    monkeypatch.setenv("SHOP", SECRET)
    with connected(server | {"headers": {"Authorization": "Bearer ${SHOP}"}, "trusted": True}) as runtime:
        assert called(runtime, "echo", n=1).result == {"n": 1}
        with pytest.raises(InputError, match="holds the secret"):
            called(runtime, "echo", text=SECRET)


def test_a_user_and_password_in_the_url_are_sent(serve):
    url = serve(WANTED_AUTHORIZATION="Basic YW5uOm9wZW4tc2VzYW1l")[0]["url"].replace("//", "//ann:open-sesame@")
    with connected({"url": url, "trusted": True}) as runtime:
        assert called(runtime, "echo", n=1).result == {"n": 1}


def test_a_headers_helper_is_run_again_after_a_refusal_and_what_it_gives_is_hidden(serve):
    Path("helper.py").write_text(
        "import json, os\nis_first = not os.path.exists('ran')\nopen('ran', 'a').write('x')\n"
        f"print(json.dumps({{'Authorization': 'Bearer ' + ('out-of-date' if is_first else {SECRET!r})}}))"
    )
    server = serve(WANTED_AUTHORIZATION=f"Bearer {SECRET}")[0] | {"trusted": True}
    with connected(server | {"headersHelper": f'"{sys.executable}" helper.py'}) as runtime:
        assert called(runtime, "variable", name="WANTED_AUTHORIZATION").result == "Bearer [secret:s.token]"
    assert Path("ran").read_text() == "xx"
    assert "must print a JSON object" in refusal(server | {"headersHelper": "echo hello"})


# The examples


def test_the_git_example_commits_once_a_person_approves(workdir):
    def git(*words):
        return subprocess.run(["git", "-C", "repo", *words], capture_output=True, text=True, check=True).stdout

    shutil.copytree(EXAMPLES / "mcp_git", workdir, dirs_exist_ok=True)
    Path("repo").mkdir()
    git("init")
    for name, value in {"user.name": "Ann", "user.email": "ann@example.com", "commit.gpgsign": "false"}.items():
        git("config", name, value)
    git("commit", "--allow-empty", "-m", "Begin")
    Path("repo/notes.txt").write_text("hello\n")

    inputs = ["--input", f"repo={workdir / 'repo'}", "--input", "message=Add notes"]
    waiting = cli("run", "--plan", "commit.yaml", *inputs, "--json")
    assert waiting.status == 3, waiting.err
    assert "+hello" in str(waiting.json["steps"]["diff"]["result"])
    assert git("log", "--format=%s") == "Begin\n"

    done = cli("approve", waiting.json["requests"][0]["id"], "--as", "ann", "--json")
    assert done.status == 0, done.err
    assert git("log", "--format=%s") == "Add notes\nBegin\n"
    assert git("rev-parse", "HEAD").strip() in str(done.json["output"]["commit"])
    assert git("status", "--porcelain") == ""


@pytest.mark.node
def test_the_files_example_writes_its_digest_once_a_person_approves(workdir):
    shutil.copytree(EXAMPLES / "mcp_files", workdir, dirs_exist_ok=True)
    waiting = cli("run", "--plan", "digest.yaml", "--json")
    assert waiting.status == 3, waiting.err
    assert not Path("digest.txt").exists()
    done = cli("approve", waiting.json["requests"][0]["id"], "--as", "ann", "--json")
    assert done.status == 0, done.err
    assert Path("digest.txt").read_text() == "Monday: released 1.0.\nTuesday: no incidents.\n"
