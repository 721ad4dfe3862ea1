"""A loopback host that speaks each provider's protocol, whole or streamed, as their documents describe it."""

import contextlib
import functools
import json
import ssl
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from botocore.loaders import create_loader
from provider_mocks import KEY, point_at

MODELS = {
    "responses": "openai:gpt-6.1-sol",
    "chat": "openai-chat:gpt-4o",
    "anthropic": "anthropic:claude-sonnet-5-5",
    "ollama": "ollama:qwen3:32b",
    "google": "google:gemini-3-flash-preview",
    "bedrock": "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
SIGNATURE, REDACTED = "c2lnbmF0dXJl", "cmVkYWN0ZWQh"
WRITTEN = 200


@dataclass
class Say:
    text: str = ""
    calls: tuple = ()  # each an id, a name and arguments
    thinks: bool = False
    ending: str | None = None  # in the provider's own word
    read: int = 3000
    cached: int = 0  # of those read
    breaks: str | dict | None = None  # after the text: "ends", "drops", "garbles", or an error event


@dataclass
class Raw:
    status: int
    body: dict
    kind: str = ""  # AWS's name for the error


def _ending(say, plain, with_calls):
    return say.ending or (with_calls if say.calls else plain)


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


# Each gives a whole reply, the events that stream its content, and those that end the stream.


def chat(say, model, number):
    calls = [
        {"index": n, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (id, name, arguments) in enumerate(say.calls)
    ]
    more = ({"tool_calls": calls} if calls else {}) | ({"reasoning": "Hm."} if say.thinks else {})
    usage = {"prompt_tokens": say.read, "completion_tokens": WRITTEN, "total_tokens": say.read + WRITTEN}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    ending = _ending(say, "stop", "tool_calls")

    def body(kind, ending=None, **choice):
        choices = [{"index": 0, "finish_reason": ending, **choice}]
        return {"id": f"c{number}", "object": kind, "created": 1, "model": model, "choices": choices}

    kind, words = "chat.completion.chunk", "content"
    if ending == "refusal":
        ending, words = "stop", "refusal"
    deltas = [{"role": "assistant", **more}, *({words: half} for half in _halves(say.text) if half)]
    return (
        body("chat.completion", ending, message={"role": "assistant", words: say.text or None, **more})
        | {"usage": usage},
        [body(kind, delta=delta) for delta in deltas],
        [body(kind, ending, delta={}), body(kind) | {"choices": [], "usage": usage}, "[DONE]"],
    )


def responses(say, model, number):
    items, events = [], []

    def add(item, empty, deltas=()):
        place = {"output_index": len(items), "item_id": item["id"], "content_index": 0}
        items.append(item)
        events.append({"type": "response.output_item.added", **place, "item": item | empty})
        events.extend(place | delta for delta in deltas)
        events.append({"type": "response.output_item.done", **place, "item": item})

    if say.thinks:
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": SIGNATURE}
        add(item, {"encrypted_content": None})
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
    if say.ending == "refusal":
        refusal = {"type": "refusal", "refusal": say.text}
        add(message | {"content": [refusal]}, {"content": []}, [refusal | {"type": "response.refusal.done"}])
    elif say.text:
        deltas = [{"type": "response.output_text.delta", "delta": half, "logprobs": []} for half in _halves(say.text)]
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        add(message | {"content": content}, {"content": []}, deltas)
    for n, (id, name, arguments) in enumerate(say.calls):
        text = json.dumps(arguments)
        item = {"type": "function_call", "id": f"fc_{number}_{n}", "call_id": id, "name": name, "arguments": text}
        add(item, {"arguments": ""}, [{"type": "response.function_call_arguments.delta", "delta": text}])
    usage = {"input_tokens": say.read, "output_tokens": WRITTEN, "total_tokens": say.read + WRITTEN}
    usage |= {"input_tokens_details": {"cached_tokens": say.cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    start = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model, "output": []}
    whole = start | {"status": "completed", "output": items, "usage": usage}
    if say.ending not in (None, "refusal"):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": say.ending}}
    created = {"type": "response.created", "response": start | {"status": "in_progress"}}
    return whole, [created, *events], [{"type": f"response.{whole['status']}", "response": whole}]


def anthropic(say, model, number):
    blocks, events = [], []

    def add(block, empty, deltas=()):
        events.append({"type": "content_block_start", "index": len(blocks), "content_block": block | empty})
        events.extend({"type": "content_block_delta", "index": len(blocks), "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": len(blocks)})
        blocks.append(block)

    if say.thinks:
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": SIGNATURE}]
        add({"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}, {"thinking": "", "signature": ""}, deltas)
        add({"type": "redacted_thinking", "data": REDACTED}, {})
    if say.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(say.text)]
        add({"type": "text", "text": say.text}, {"text": ""}, deltas)
    for id, name, arguments in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
        add({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas)
    usage = {"input_tokens": say.read - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": 1}
    start = {"id": f"m{number}", "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    ending = {"stop_reason": _ending(say, "end_turn", "tool_use")}
    return (
        start | ending | {"content": blocks, "usage": usage | {"output_tokens": WRITTEN}},
        [{"type": "message_start", "message": start}, *events],
        [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": WRITTEN}}, {"type": "message_stop"}],
    )


def google(say, model, number):
    parts = [{"text": half} for half in _halves(say.text) if half]
    parts += [{"functionCall": {"id": id, "name": name, "args": arguments}} for id, name, arguments in say.calls]
    if say.thinks:
        parts[-len(say.calls) or -1]["thoughtSignature"] = SIGNATURE
    usage = {"promptTokenCount": say.read, "cachedContentTokenCount": say.cached, "candidatesTokenCount": WRITTEN}

    def body(parts, ending=None):
        candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": ending} if ending else {})
        return {"candidates": [candidate], "modelVersion": model, "responseId": f"r{number}", "usageMetadata": usage}

    ending = _ending(say, "STOP", "STOP")
    return body(parts, ending), [body([part]) for part in parts], [body([{"text": ""}], ending)]


def bedrock(say, model, number):
    blocks, events = [], [{"messageStart": {"role": "assistant"}}]

    def add(block, deltas, start=None):
        place = {"contentBlockIndex": len(blocks)}
        blocks.append(block)
        events.extend([{"contentBlockStart": place | {"start": start}}] if start else [])
        events.extend({"contentBlockDelta": place | {"delta": delta}} for delta in deltas)
        events.append({"contentBlockStop": place})

    if say.thinks:
        deltas = [{"reasoningContent": {"text": "Hm."}}, {"reasoningContent": {"signature": SIGNATURE}}]
        add({"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}}, deltas)
        add(redacted := {"reasoningContent": {"redactedContent": REDACTED}}, [redacted])
    if say.text:
        add({"text": say.text}, [{"text": half} for half in _halves(say.text)])
    for id, name, arguments in say.calls:
        use = {"toolUseId": id, "name": name}
        add({"toolUse": use | {"input": arguments}}, [{"toolUse": {"input": json.dumps(arguments)}}], {"toolUse": use})
    usage = {"inputTokens": say.read - say.cached, "cacheReadInputTokens": say.cached, "outputTokens": WRITTEN}
    counts = {"usage": usage | {"totalTokens": say.read + WRITTEN}, "metrics": {"latencyMs": 1}}
    ending = {"stopReason": _ending(say, "end_turn", "tool_use")}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, **ending, **counts}
    return whole, events, [{"messageStop": ending}, {"metadata": counts}]


def _server_event(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _aws_event(event):
    [(name, payload)] = event.items()
    fields = {":message-type": "event", ":event-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    data = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


_WIRES = {"/completions": chat, "/responses": responses, "/messages": anthropic, "Content": google, "/conv": bedrock}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        host, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        host.requests.append(request)
        say = host.script.pop(0) if len(host.script) > 1 else host.script[0]
        say = say(request) if callable(say) else say
        if isinstance(say, Raw):
            return self._send(say.status, "application/json", json.dumps(say.body).encode(), kind=say.kind)
        path = unquote(self.path)
        wire = next(wire for mark, wire in _WIRES.items() if mark in path)
        model = request.get("model") or path.rpartition("/")[2].partition(":")[0]
        whole, events, last = wire(say, model, len(host.requests))
        missing = 100 if say.breaks == "drops" else 0
        if not (request.get("stream") or "stream" in path):
            return self._send(200, "application/json", json.dumps(whole).encode(), missing)
        events += [say.breaks] if isinstance(say.breaks, dict) else [] if say.breaks else last
        data = b"".join(map(_aws_event if wire is bedrock else _server_event, events))
        data += b'data: {"half of an ev\n\n' if say.breaks == "garbles" else b""
        return self._send(200, "text/event-stream", data, missing)

    def _send(self, status, content_type, data, missing=0, kind=""):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data) + missing))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("X-Amzn-ErrorType", kind)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


# Each Google client would read the certificates again, and each Bedrock client AWS's descriptions of its services.
_READ_ONCE = {
    "ssl.create_default_context": functools.cache(ssl.create_default_context),
    "botocore.session.create_loader": functools.cache(create_loader),
}


@contextlib.contextmanager
def hosting(monkeypatch):
    """The host gives the replies in its `script`, the last one for ever, and keeps the `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as host:
        host.script, host.requests = [Say("Hello.")], []
        host.url = f"http://127.0.0.1:{host.server_port}"
        point_at(host.url.removeprefix("http://"), monkeypatch)
        for name in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "GEMINI_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {
            "GOOGLE_GEMINI_BASE_URL": host.url,
            "GOOGLE_API_KEY": KEY,
            "AWS_ENDPOINT_URL": host.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": host.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy-id-for-the-mock-host",
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
        }.items():
            monkeypatch.setenv(name, value)
        for name, cached in _READ_ONCE.items():
            monkeypatch.setattr(name, cached)
        threading.Thread(target=host.serve_forever, args=[0.002], daemon=True).start()
        yield host
        host.shutdown()
