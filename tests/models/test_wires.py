"""Each provider's own protocol, against a stand-in."""

import asyncio
import json
from pathlib import Path

import pytest
from provider_wires import MODELS, REDACTED, SIGNATURE, Raw, Say, hosting
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.models.wrapper import WrapperModel

from planrail import BlockingRuntime, ModelError, tool
from planrail.models import providers
from planrail.models.base import ChatRequest, Function, Message
from planrail.models.provider_settings import is_small
from planrail.models.providers import ProviderModel
from planrail.planners.agent import news
from planrail.testing import RecordedModel

HELLO = {"role": "user", "text": "Hello."}
LOOK = Function("look", "Looks.", {"type": "object", "properties": {"n": {"type": "integer"}}})
THINKS_AND_CALLS = Say("Let me see.", [("call_1", "look", {"n": 1})], thinks=True)


@pytest.fixture(autouse=True)
def server(monkeypatch):
    monkeypatch.setattr(providers, "_RETRY_SECONDS", (0, 0))
    with hosting(monkeypatch) as made:
        yield made


def respond(model, history=(HELLO,), *, streams=False, **settings):
    model = ProviderModel(MODELS.get(model, model) if isinstance(model, str) else model, settings)
    pieces = []

    async def ask():
        try:
            return await model.respond(ChatRequest("Be brief.", history, [LOOK], pieces.append if streams else None))
        finally:
            await model.aclose()

    reply = asyncio.run(ask())
    assert not streams or "".join(pieces) == reply.text
    return reply


def failure(*given, **options):
    with pytest.raises(ModelError) as raised:
        respond(*given, **options)
    return raised.value


def answered(reply, id="call_1"):
    result = {"role": "tool", "id": id, "name": "look", "result": "found"}
    return [{"role": "assistant", "response": json.loads(json.dumps(reply.response))}, result]


def sent(server):
    return json.dumps(server.requests[-1])


def openai_error(status, code, message):
    return Raw(status, {"error": {"message": message, "type": "invalid_request_error", "code": code}})


def anthropic_error(message):
    return Raw(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})


def google_error(status, message):
    name = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}[status]
    return Raw(status, {"error": {"code": status, "status": name, "message": message}})


def bedrock_error(message, status=400, kind="ValidationException"):
    return Raw(status, {"message": message}, kind)


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("streams", [False, True])
def test_reasoning_goes_back_to_its_provider_and_the_prompt_is_cached(wire, streams, server):
    server.script = [THINKS_AND_CALLS, Say("Done.", cached=2000)]
    first = respond(wire, streams=streams)
    second = respond(wire, [HELLO, *answered(first)], streams=streams)
    assert (first.cut_off, second.cut_off, second.input_tokens) == (False, False, 3000)
    expected = {
        "responses": [SIGNATURE, '"store": false', "prompt_cache"],
        "anthropic": [SIGNATURE, REDACTED, "cache_control"],
        "bedrock": [SIGNATURE, REDACTED, "cachePoint"],
        "google": [SIGNATURE],
    }
    assert [text for text in expected.get(wire, ["Hm."]) if text not in sent(server)] == []
    assert wire == "ollama" or second.cost < first.cost


@pytest.mark.parametrize(
    ("earlier", "later"),
    [("anthropic", "responses"), ("responses", "anthropic"), ("chat", "google"), ("ollama", "bedrock")],
)
def test_another_provider_gets_a_history_with_ids_that_it_takes_and_no_foreign_reasoning(earlier, later, server):
    server.script = [Say("Let me see.", [(id := "functions.look:0", "look", {"n": 1})], thinks=True)]
    history = [HELLO, *answered(respond(earlier), id)]
    respond(later, history)
    assert [text for text in ("Hm.", SIGNATURE, REDACTED, id) if text in sent(server)] == []
    assert "Let me see." in sent(server) and "found" in sent(server)


def test_an_id_that_a_provider_repeats_is_made_distinct_without_changing_what_came_before(server):
    server.script = [THINKS_AND_CALLS]
    exchange = answered(respond("chat"))
    for times in (2, 3):
        respond("chat", [HELLO, *exchange * times])
    shorter, longer = (request["messages"] for request in server.requests[1:])
    calls = [call["id"] for message in longer for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in longer if message["role"] == "tool"]
    assert len(set(calls)) == 3 and longer[: len(shorter)] == shorter


def test_a_file_that_the_model_cannot_read_fails_only_the_message_that_brings_it(server):
    with_pdf = HELLO | {"files": [{"media_type": "application/pdf", "data": "JVBERi0x"}]}
    assert (failure("ollama", [with_pdf]).code, server.requests) == ("bad_model_request", [])
    respond("ollama", [with_pdf, {"role": "assistant", "response": respond("chat", [with_pdf]).response}, HELLO])
    assert "application/pdf is left out" in sent(server) and "JVBERi0x" not in sent(server)


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("breaks", ["ends", "drops", "garbles"])
def test_a_stream_that_is_cut_off_is_no_answer(wire, breaks, server):
    server.script = [Say("I have refunded", breaks=breaks)]
    try:
        reply = respond(wire, streams=True)
    except ModelError as error:
        assert breaks != "ends" and "no usable answer" in error.message
    else:
        assert (reply.cut_off, reply.response) == (True, None)
    assert len(server.requests) == 1


@pytest.mark.parametrize("wrap", [WrapperModel, FallbackModel])
def test_a_stream_that_is_cut_off_is_no_answer_through_a_wrapper(wrap, server):
    server.script = [Say("I have refunded", breaks="ends"), Say("Done.")]
    assert [respond(wrap(infer_model(MODELS["chat"])), streams=True).cut_off for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("wire", "ending", "outcome"),
    [
        ("responses", "max_output_tokens", "cut_off"),
        ("responses", "refusal", "refusal"),
        ("chat", "abort", "cut_off"),
        ("chat", "refusal", "refusal"),
        ("anthropic", "pause_turn", "cut_off"),
        ("anthropic", "refusal", "refusal"),
        ("anthropic", "model_context_window_exceeded", "overflowed"),
        ("google", "MALFORMED_FUNCTION_CALL", "cut_off"),
        ("google", "SAFETY", "refusal"),
        ("bedrock", "guardrail_intervened", "refusal"),
        ("bedrock", "model_context_window_exceeded", "overflowed"),
    ],
)
def test_a_reply_that_ends_early_says_why(wire, ending, outcome, server):
    server.script = [Say("I will", ending=ending)]
    for streams in (False, True):
        reply = respond(wire, streams=streams)
        assert next(name for name in ("refusal", "overflowed", "cut_off") if getattr(reply, name)) == outcome
        assert reply.response is None


@pytest.mark.parametrize(
    ("wire", "answer", "code"),
    [
        ("responses", openai_error(400, "context_length_exceeded", "Your input is too long."), "context_overflow"),
        ("responses", openai_error(429, "insufficient_quota", "You exceeded your quota."), "no_credit"),
        ("responses", openai_error(429, "project_spend_limit_exceeded", "The limit is reached."), "no_credit"),
        ("responses", openai_error(400, "invalid_prompt", "Flagged as violating our usage policy."), "model_refused"),
        ("responses", Say("I", breaks={"type": "error", "code": "insufficient_quota", "message": "No."}), "no_credit"),
        ("chat", openai_error(400, "content_filter", "The response was filtered."), "model_refused"),
        ("chat", openai_error(400, None, "the request exceeds the available context size"), "context_overflow"),
        ("anthropic", anthropic_error("input length and `max_tokens` exceed context limit"), "context_overflow"),
        ("anthropic", anthropic_error("Your credit balance is too low to access the Anthropic API."), "no_credit"),
        ("anthropic", anthropic_error("Output blocked by content filtering policy"), "model_refused"),
        (
            "google",
            google_error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
            "context_overflow",
        ),
        ("google", google_error(429, "Your prepayment credits are depleted."), "no_credit"),
        ("bedrock", bedrock_error("Input is too long for requested model."), "context_overflow"),
        ("bedrock", bedrock_error("INVALID_PAYMENT_INSTRUMENT", 403, "AccessDeniedException"), "no_credit"),
    ],
)
def test_what_would_only_fail_again_is_named_and_sent_once(wire, answer, code, server):
    server.script = [answer]
    assert (failure(wire, streams=True).code, len(server.requests)) == (code, 1)


@pytest.mark.parametrize(
    ("wire", "answer", "hint"),
    [
        ("chat", openai_error(401, None, "This account was closed under our usage policies."), "OPENAI_API_KEY"),
        ("google", google_error(400, "API key not valid. Please pass a valid API key."), "GOOGLE_API_KEY"),
    ],
)
def test_a_key_that_is_refused_is_named(wire, answer, hint, server):
    server.script = [answer]
    assert hint in failure(wire).hint


@pytest.mark.parametrize(
    ("wire", "answer"),
    [
        ("google", google_error(503, "The model is overloaded.")),
        ("chat", openai_error(400, None, "Your organization must be verified to stream this model.")),
        ("bedrock", bedrock_error("This model doesn't support tool use in streaming mode.")),
        ("bedrock", bedrock_error("`max_tokens` must be greater than `thinking.budget_tokens`.")),
    ],
)
def test_what_can_be_mended_is_asked_again_with_its_tools(wire, answer, server):
    server.script = [answer, Say("Done.")]
    assert respond(wire, streams=True).text == "Done."
    assert len(server.requests) == 2 and "Looks." in sent(server)


@pytest.mark.parametrize("read", [300, 4096])
def test_a_prompt_that_ollama_cut_short_is_an_overflow(read, server):
    server.script = [Say("Done.", read=read)]
    assert respond("ollama").text == "Done."
    assert failure("ollama", [{"role": "user", "text": "Many words. " * 5000}]).code == "context_overflow"


@pytest.mark.parametrize(
    ("wire", "settings", "named"),
    [
        ("responses", {"top_k": 3, "thinking": "high"}, "top_k"),
        ("chat", {"thinking": "high", "temperature": 0}, "thinking"),
        ("anthropic", {"temperature": 0, "timeout": 30}, "temperature"),
        ("google", {"openai_store": True, "top_k": 3}, "openai_store"),
        ("bedrock", {"tempratur": 0, "bedrock_request_metadata": {"a": "b"}}, "tempratur"),
    ],
)
def test_a_setting_that_would_be_dropped_is_named(wire, settings, named, caplog):
    respond(wire, **settings)
    assert f"takes no setting {named}, so" in caplog.text


def test_a_temperature_that_reasoning_rules_out_is_named():
    with pytest.warns(UserWarning, match="temperature"):
        respond("responses", temperature=0, thinking="high")


@pytest.mark.parametrize("wrap", [lambda model: model, FallbackModel])
def test_a_model_object_keeps_its_own_settings(wrap, server):
    own = {"openai_store": True, "cache": False, "max_tokens": 500}
    respond(wrap(OpenAIResponsesModel("gpt-6.1-sol", settings=own)))
    assert (server.requests[0]["store"], server.requests[0]["max_output_tokens"]) == (True, 500)
    assert "prompt_cache_breakpoint" not in sent(server)


def test_a_fallback_gets_the_defaults_and_its_last_error_is_reported(server):
    def either():
        return FallbackModel(MODELS["anthropic"], MODELS["responses"])

    no_credit = anthropic_error("Your credit balance is too low to access the Anthropic API.")
    server.script = [no_credit, Say("Done."), no_credit, openai_error(400, "context_length_exceeded", "Too long.")]
    assert respond(either()).text == "Done."
    assert "cache_control" in server.requests[0] and server.requests[1]["store"] is False
    assert (failure(either()).code, len(server.requests)) == ("context_overflow", 4)


def test_a_fallback_that_stores_prompts_does_not_make_another_do_so(server):
    storing = OpenAIResponsesModel("gpt-6.1-sol", settings={"openai_store": True})
    respond(FallbackModel(MODELS["responses"], storing))
    assert server.requests[0]["store"] is False


def test_a_models_size_is_read_from_its_name():
    assert all(map(is_small, ["ollama:qwen3", "ollama:gemma3:270m", "openai-chat:codellama-4b"]))
    assert not any(map(is_small, ["ollama:mixtral:8x7b", "ollama:kimi-k2:1t", "groq:llama-4-scout-17b-16e"]))


@tool(risk="high")
def refund(amount: int) -> str:
    return "refunded"


def test_a_recorded_conversation_plays_back_on_another_day(server, monkeypatch):
    def talk(model, store):
        with BlockingRuntime([refund], store=store, model=model) as runtime:
            chat = runtime.conversation(store)
            runtime.approve(chat.send("Refund 10").requests[0].id, by="ann")
            turn = chat.resume()
            pieces = [event.text for event in chat.stream("Thanks") if event.type == "text.delta"]
            return turn.reply, [call.took_effect for call in turn.calls], "".join(pieces)

    server.script = [Say("", [("call_1", "refund", {"amount": 10})], thinks=True), Say("Done."), Say("Welcome.")]
    expected = ("Done.", [True], "Welcome.")
    assert talk(RecordedModel("chat.json", live=MODELS["anthropic"]), "first.db") == expected
    monkeypatch.setattr(news, "_time", lambda at, say=news._time: say(at + 90_000))
    assert (talk(RecordedModel("chat.json"), "second.db"), len(server.requests)) == (expected, 3)


@pytest.mark.parametrize(
    "overflow", [Say("I will", ending="model_context_window_exceeded"), anthropic_error("prompt is too long: 2 > 1")]
)
def test_an_overflow_is_compacted_and_plays_back_so(overflow, server):
    server.script = [Say("Hello."), overflow, Say("They said hello."), Say("Goodbye.")]
    for store, live in {"first.db": MODELS["anthropic"], "second.db": None}.items():
        with BlockingRuntime([refund], store=store, model=RecordedModel("chat.json", live)) as runtime:
            chat = runtime.conversation("ticket")
            assert [chat.send(text).reply for text in ("Hello", "Bye")] == ["Hello.", "Goodbye."]
    assert len(server.requests) == 4 and "They said hello." in sent(server)


def test_a_recording_in_the_first_releases_format_plays_back():
    reply = {"text": "Hi.", "input_tokens": 1, "output_tokens": 1, "cost": 0, "cut_off": False, "calls": []}
    key = "161f95f3509cbe1776fb6916d91a20c0"
    Path("old.json").write_text(json.dumps({key: {"last_message": "你好", "reply": reply}}))
    model = RecordedModel("old.json")
    assert asyncio.run(model.complete([Message("user", "你好")], {"type": "object"})).text == "Hi."
    assert model.is_small and asyncio.run(model.call_tools([Message("user", "你好")], [LOOK])) is None
