import asyncio
import json
import socket
import sys
import threading
import warnings
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from provider_mocks import (
    ANTHROPIC,
    CHAT,
    FILTERS,
    KEY,
    OLLAMA,
    RESPONSES,
    Handler,
    chat,
    every_format,
    format_of,
    messages,
    native_call,
    point_at,
    responses,
    search,
)
from support import Host, cli

from planrail import BlockingRuntime, InputError, ModelError, tool
from planrail.models.base import Message
from planrail.models.providers import DEFAULT_MAX_TOKENS, ProviderModel

formats_with_schemas = pytest.mark.parametrize("name", [OLLAMA, CHAT, RESPONSES])

PLAN = json.dumps({"steps": [{"id": "a", "tool": "search", "arguments": {"filters": FILTERS}}]})
SCHEMA = {"type": "object", "properties": {"arguments": {"type": "object", "additionalProperties": True}}}


@pytest.fixture(autouse=True)
def mock(monkeypatch):
    """A host on loopback that speaks each wire format. `refuse` may give a status and a body for a request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.routes = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}
        server.requests, server.refuse, server.overrides = [], lambda request: None, {}
        server.text, server.ending = PLAN, "stop"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(f"127.0.0.1:{server.server_port}", monkeypatch)
        yield server
        server.shutdown()


def ask(model, times=1, **options):
    model = ProviderModel(model) if isinstance(model, str) else model

    async def talk():
        try:
            prompt = [Message("system", "Reply in JSON."), Message("user", "查询")]
            return [await model.complete(prompt, SCHEMA, **options) for _ in range(times)][-1]
        finally:
            await model.aclose()

    return asyncio.run(talk())


def failure(model, **options):
    with pytest.raises(ModelError) as raised:
        ask(model, **options)
    assert len(str(raised.value)) < 700 and len(str(raised.value).splitlines()) == 2
    return raised.value


def planned(model, **options):
    return Host([search], model=model, planner="plan", **options).run("Find cheap things")


def limit_of(request):
    return request.get("max_tokens") or request.get("max_completion_tokens") or request.get("max_output_tokens")


@every_format
def test_free_form_nested_arguments_survive_and_usage_is_counted(name, mock):
    run = planned(name)
    assert (run.state, run.output) == ("succeeded", FILTERS)
    assert (run.usage["input_tokens"], run.usage["output_tokens"]) == (1000, 200)
    [request] = mock.requests
    assert not request.get("tools")
    assert "Reply with one JSON object" in json.dumps(request)
    assert KEY in (mock.headers["Authorization"] or mock.headers["X-Api-Key"])
    if name == ANTHROPIC:
        assert "output_config" not in request
    else:
        assert not format_of(request).get("strict")
        fields = format_of(request)["schema"]["properties"]["steps"]["items"]["properties"]
        assert fields["arguments"]["additionalProperties"] is True


@every_format
def test_a_host_that_ignores_the_schema_is_told_the_fault_in_the_newest_message(name, mock):
    mock.refuse = lambda request: setattr(mock, "text", "Certainly!" if len(mock.requests) == 1 else PLAN)
    assert planned(name).output == FILTERS
    *_, earlier, newest = mock.requests[1].get("messages") or mock.requests[1]["input"]
    assert earlier["role"] == "assistant" and "Certainly!" in json.dumps(earlier)
    assert newest["role"] == "user" and "no JSON object" in json.dumps(newest)


@formats_with_schemas
def test_a_refused_schema_is_left_out_from_then_on(name, mock):
    mock.refuse = lambda request: format_of(request) and (400, "This response_format is unavailable")
    assert ask(name, times=2).text == PLAN
    assert [bool(format_of(request)) for request in mock.requests] == [True, False, False]


def test_a_400_for_another_reason_is_shown_and_does_not_cost_later_requests_their_schema(mock):
    model = ProviderModel(CHAT)
    mock.refuse = lambda request: (400, "enable_thinking must be false")
    error = failure(model)
    assert "400: enable_thinking must be false" in error.message and "model_settings" in error.hint
    mock.refuse = lambda request: None
    ask(model)
    assert [bool(format_of(request)) for request in mock.requests] == [True, False, True]


def test_a_host_with_a_small_context_is_asked_again_without_the_default_limit(mock):
    mock.refuse = lambda request: (limit_of(request) or 0) > 4096 and (400, "'max_completion_tokens' is too large")
    assert ask(CHAT, times=2).text == PLAN
    assert [limit_of(request) for request in mock.requests] == [DEFAULT_MAX_TOKENS, None, None]
    assert all(map(format_of, mock.requests))
    assert "too large" in failure(ProviderModel(CHAT, {"max_tokens": 5000})).message
    assert "too large" in failure(CHAT, max_tokens=5000).message


@every_format
def test_extra_fields_and_headers_pass_through(name, mock):
    extra = {"chat_template_kwargs": {"enable_thinking": False}}
    ask(ProviderModel(name, {"extra_body": extra, "extra_headers": {"X-Team": "blue"}}))
    assert mock.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert mock.headers["X-Team"] == "blue"


@every_format
def test_a_reply_is_limited_by_the_lower_of_the_setting_and_the_budget(name, mock):
    model = ProviderModel(name, {"max_tokens": 500})
    for room in (None, 9000, 100):
        ask(model, max_tokens=room)
    assert [limit_of(request) for request in mock.requests] == [500, 500, 100]


@every_format
@pytest.mark.parametrize(
    ("status", "fix"), [(401, "_API_KEY"), (404, "_BASE_URL"), (429, "Wait"), (500, "Try again later")]
)
def test_a_refusal_is_a_short_error_with_the_hosts_words_and_a_remedy(name, status, fix, mock):
    mock.refuse = lambda request: (status, "The host's\nown words. " + "More. " * 500)
    error = failure(name)
    assert error.message.startswith(f"{name} answered {status}: The host's own words.")
    assert fix in error.hint


@pytest.mark.parametrize("limit", ["lots", 0, 1.5])
def test_a_limit_that_is_not_a_count_is_refused(limit):
    with pytest.raises(InputError, match="max_tokens"):
        ProviderModel(CHAT, {"max_tokens": limit})


def test_a_passing_fault_is_tried_again(mock):
    mock.refuse = lambda request: len(mock.requests) == 1 and (429, "Slow down")
    assert ask(CHAT).text == PLAN
    assert all(map(format_of, mock.requests))


@every_format
def test_a_closed_port_is_named_without_its_password(name, monkeypatch):
    for library in ("openai", "anthropic"):
        monkeypatch.setattr(f"{library}._base_client.INITIAL_RETRY_DELAY", 0)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        point_at(f"ann:hunter2@{address}", monkeypatch)
        error = failure(name)
    assert f"at http://{address}" in error.message and "Connection" in error.message
    assert "running there" in error.hint and "hunter2" not in str(error)


@every_format
@pytest.mark.parametrize("body", [b"<html>Please log in</html>", {"error": "overloaded"}, []], ids=str)
def test_a_200_that_is_not_a_reply_is_a_short_error(name, body, mock):
    mock.refuse = lambda request: (200, body)
    assert "no usable answer" in failure(name).message


def test_a_key_that_the_host_repeats_stays_out_of_the_run(mock):
    mock.refuse = lambda request: (401, f"Incorrect API key: {KEY}")
    run = planned(CHAT)
    assert run.reason == "planner_error"
    assert "Incorrect API key: [secret:" in run.detail and KEY not in run.detail


@every_format
@pytest.mark.parametrize("ending", ["length", "content_filter"])
def test_a_cut_off_reply_is_never_used_even_if_it_parses(name, ending, mock):
    mock.ending = ending
    run = planned(name, budget={"max_replans": 0})
    assert (run.state, run.steps) == ("failed", {})
    assert run.usage["output_tokens"] == 200 * len(mock.requests)


@pytest.mark.parametrize(
    ("name", "cost"), [(OLLAMA, 0), (CHAT, 0.0045), (RESPONSES, 0.0045), (ANTHROPIC, 0.002), ("openai-chat:mine", None)]
)
def test_cost_is_the_given_price_or_the_listed_one_or_unknown(name, cost):
    assert ask(name).cost == pytest.approx(cost)
    assert ask(ProviderModel(name, price=(3, 20))).cost == pytest.approx(0.007)


def test_a_host_that_reports_no_usage_is_not_free(mock):
    mock.overrides = {"usage": None}
    reply = ask(CHAT)
    assert (reply.input_tokens, reply.output_tokens) == (4, len(PLAN) // 4)
    assert reply.cost == pytest.approx((4 * 2.5 + len(PLAN) // 4 * 10) / 1e6)


def test_any_openai_compatible_host_works_from_the_command_line_with_no_key(mock, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    mock.routes = {"/v1/chat/completions": chat}
    mock.text = '<think>Easy.</think>```json\n{"steps": [{"id": "a", "tool": "say", "arguments": {"word": "hi"}}]}```'
    Path("planrail.yaml").write_text(
        "model: openai-chat:my-lab/Model-7B:q4\n"
        "model_settings: {extra_body: {top_k: 20}}\n"
        "model_price: {input: 3, output: 20}\n"
        'programs: {say: {command: [echo, "{word}"], risk: low}}\n'
    )
    done = cli("run", "Say hi", "--planner", "plan", "--json")
    assert (done.status, done.json["output"]["stdout"]) == (0, "hi\n")
    assert done.json["usage"]["cost"] == pytest.approx(0.007)
    assert (mock.requests[0]["model"], mock.requests[0]["top_k"]) == ("my-lab/Model-7B:q4", 20)
    assert "Warning" not in done.err


def test_a_host_with_only_chat_completions_is_met_with_the_name_to_use(mock):
    mock.routes = {"/v1/chat/completions": chat}
    assert "openai-chat:mine" in failure("openai:mine").hint


@pytest.mark.parametrize(
    ("name", "missing", "said"),
    [
        ("nobody:model", [], "Unknown model"),
        (OLLAMA, ["OLLAMA_BASE_URL"], "OLLAMA_BASE_URL"),
        (ANTHROPIC, ["ANTHROPIC_API_KEY"], "ANTHROPIC_API_KEY"),
    ],
)
def test_a_model_that_is_not_set_up_says_what_is_missing(name, missing, said, monkeypatch, mock):
    for variable in missing:
        monkeypatch.delenv(variable)
    assert said in str(failure(name))
    assert mock.requests == []


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.models.anthropic", None)
    assert "[anthropic]" in failure(ANTHROPIC).hint


def test_a_request_in_flight_does_not_silence_the_programs_own_warnings(mock):
    mock.refuse = lambda request: warnings.warn("mine", stacklevel=1)
    with pytest.warns(UserWarning, match="mine"):
        ask(CHAT)


@every_format
def test_native_tool_calls_reach_a_tool_whose_name_the_provider_would_refuse(mock, name):
    def answer(request):
        alias = request["tools"][0].get("function", request["tools"][0])["name"]
        mock.overrides = native_call(name, alias, {"filters": FILTERS})
        return None if alias.isascii() and "." not in alias else (400, "bad tool name")

    mock.refuse = answer
    run = Host([search.with_options(name="shop.搜索")], model=name, planner="direct").run("Find cheap things")
    assert (run.output, len(mock.requests), format_of(mock.requests[0])) == (FILTERS, 1, None)


@pytest.mark.parametrize("planner", ["react", "agent"])
@pytest.mark.parametrize("written", ["", " \n", "null"])
def test_blank_arguments_are_none_and_go_back_as_an_object(mock, planner, written):
    def answer(request):
        mock.overrides, mock.text = {}, "It is up."
        if len(mock.requests) == 1:
            mock.overrides = native_call(CHAT, "ping", {})
            mock.overrides["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = written

    mock.refuse, calls = answer, []
    ping = tool(lambda: calls.append("ping"), name="ping", risk="low")
    run = Host([ping], model=CHAT, planner=planner).run("Is it up?")
    sent = [call for message in mock.requests[-1]["messages"] for call in message.get("tool_calls", ())]
    assert (run.state, calls) == ("succeeded", ["ping"])
    assert [call["function"]["arguments"] for call in sent] == ["{}"]


def test_a_model_with_no_tool_calling_is_asked_in_text_from_then_on(mock):
    texts = iter(['<tool_call>[{"name": "search", "arguments": {"filters": {}}}]</tool_call>', "Found."])

    def answer(request):
        if "tools" in request:
            return 400, "qwen3 does not support tools"
        mock.text = next(texts)
        return None

    mock.refuse = answer
    assert Host([search], model=OLLAMA, planner="react").run("Find things").output == "Found."
    assert ["tools" in request for request in mock.requests] == [True, False, False]


def test_a_role_has_its_own_reasoning_setting(mock):
    models = {"planning": {"name": "openai:gpt-6.1-sol", "settings": {"thinking": "high"}}}
    assert planned(CHAT, planning={"models": models}).state == "succeeded"
    assert (mock.requests[0]["model"], mock.requests[0]["reasoning"]["effort"]) == ("gpt-6.1-sol", "high")


def test_a_model_can_be_given_with_its_settings_and_price():
    with pytest.raises(InputError, match='Did you mean "settings"'):
        BlockingRuntime(model={"name": "openai:m", "setings": {}})
    runtime = BlockingRuntime(model={"name": "openai:m", "settings": {"temperature": 0}})
    assert runtime._coordinator.bundles.configured._model._settings["temperature"] == 0
