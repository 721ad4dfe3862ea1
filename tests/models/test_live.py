"""What Planrail counts on from each provider. `make test-live` checks it against those that are set up."""

import os

import pytest
from provider_wires import MODELS, Say, hosting
from pydantic import BaseModel

from planrail import BlockingRuntime, tool
from planrail.models import provider_replies

# The variable that lets each be called, and its model unless PLANRAIL_LIVE_<PROVIDER> names another.
# AWS's credentials are often set for other work, so they are not taken for consent.
PROVIDERS = {
    "openai": ("OPENAI_API_KEY", "gpt-6.1-sol"),
    "anthropic": ("ANTHROPIC_API_KEY", "claude-haiku-4-5"),
    "google": ("GOOGLE_API_KEY", "gemini-3-flash-preview"),
    "bedrock": ("PLANRAIL_LIVE_BEDROCK", None),
    "ollama": ("OLLAMA_BASE_URL", "qwen3"),
}
ENVIRONMENT = dict(os.environ)  # before each test's keys are taken away
PREFIXES = ("OPENAI_", "ANTHROPIC_", "OLLAMA_", "GOOGLE_", "GEMINI_", "AWS_")
INSTRUCTIONS = "You work at a shop's support desk. Make one call at a time, ask for no confirmation, and be brief."
# Some models cache no prompt of under 4,096 tokens.
CATALOGUE = " ".join(f"Item {number} is kept on shelf {number * 7}." for number in range(700))


class Refunded(BaseModel):
    order: str
    amount: int


@tool(risk="low")
def find_order(order: str) -> dict:
    """Gives an order's item and price."""
    return {"item": "lamp", "price": 37}


@tool(risk="high")
def refund(order: str, amount: int) -> dict:
    """Refunds an order, and gives the receipt."""
    return {"receipt": "R5521"}


def opened(model, instructions=INSTRUCTIONS):
    planning = {"instructions": instructions}
    budget = {"max_tokens": 60_000}
    return BlockingRuntime([find_order, refund], store="runs.db", model=model, planning=planning, budget=budget)


def check_a_conversation(model):
    with opened(model) as runtime:
        chat = runtime.conversation("ticket")
        turn = list(chat.stream("Look up order O-1, and then refund its whole price."))[-1].turn
        assert turn.state == "waiting_human", turn.detail or turn.reply
        assert [call.tool for call in turn.calls if call.state == "succeeded"] == ["find_order"]
        runtime.approve(turn.requests[0].id, by="ann")

    with opened(model) as runtime:  # the provider must take back its own replies as the journal keeps them
        chat = runtime.conversation("ticket")
        turn = chat.resume()
        assert turn.state == "succeeded", turn.detail
        refunds = [call.arguments for call in turn.calls if call.tool == "refund" and call.took_effect]
        assert refunds == [{"order": "O-1", "amount": 37}]
        assert turn.usage["input_tokens"] > 0 and turn.usage["output_tokens"] > 0

        *events, last = chat.stream("What is the receipt's number?")
        assert last.turn.state == "succeeded", last.turn.detail
        assert "R5521" in last.turn.reply
        assert last.turn.reply.strip() in "".join(event.text for event in events if event.type == "text.delta")

        turn = chat.send("Give me the order and the amount that was refunded.", output_type=Refunded)
        assert turn.output == Refunded(order="O-1", amount=37), turn.detail


def cached_tokens(model, monkeypatch):
    """The most that any of a few follow-ups read from the cache."""
    counts, read = [], provider_replies.reply_from

    def read_and_note(response, *more, **options):
        counts.append(response.usage.cache_read_tokens)
        return read(response, *more, **options)

    monkeypatch.setattr(provider_replies, "reply_from", read_and_note)
    with opened(model, f"{INSTRUCTIONS}\n{CATALOGUE}") as runtime:
        chat = runtime.conversation("shelves")
        for item in (1, 2, 3):
            turn = chat.send(f"Which shelf has item {item}? Call no tool.")
            assert turn.state == "succeeded", turn.detail
            if any(counts[1:]):
                break
    return max(counts[1:])


@pytest.fixture
def model(provider_name, request, monkeypatch):
    variable, default = PROVIDERS[provider_name]
    if request.config.getoption("markexpr").strip() != "live":  # such as -m "not browser", which selects these too
        pytest.skip("only -m live calls a provider")
    if not ENVIRONMENT.get(variable):
        pytest.skip(f"{variable} is not set")
    for name, value in ENVIRONMENT.items():
        if name.startswith(PREFIXES):
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return f"{provider_name}:{ENVIRONMENT.get(f'PLANRAIL_LIVE_{provider_name.upper()}') or default}"


@pytest.mark.live
@pytest.mark.parametrize("provider_name", PROVIDERS)
def test_a_conversation(model):
    check_a_conversation(model)


@pytest.mark.live
@pytest.mark.parametrize("provider_name", ["openai", "anthropic", "google", "bedrock"])
def test_a_follow_up_is_read_from_the_cache(model, provider_name, monkeypatch):
    cached = cached_tokens(model, monkeypatch)
    if provider_name == "google" and not cached:
        pytest.skip("Gemini reported no cached tokens, and promises none")
    assert cached > 0


CONVERSATION = [
    Say("I will look.", [("call_1", "find_order", {"order": "O-1"})], thinks=True),
    Say("", [("call_2", "refund", {"order": "O-1", "amount": 37})], thinks=True),
    Say("It is refunded."),
    Say("It is R5521."),
    Say("", [("call_3", "final_answer", {"order": "O-1", "amount": 37})]),
]


@pytest.mark.parametrize("wire", MODELS)
def test_the_same_conversation_with_a_stand_in(wire, monkeypatch):
    with hosting(monkeypatch) as server:
        server.script = list(CONVERSATION)
        check_a_conversation(MODELS[wire])
        assert len(server.requests) == len(CONVERSATION)


def test_cached_tokens_are_seen_with_a_stand_in(monkeypatch):
    with hosting(monkeypatch) as server:
        server.script = [Say("7"), Say("14"), Say("21", cached=2000)]
        assert cached_tokens(MODELS["anthropic"], monkeypatch) == 2000
