"""Replies in each provider's wire format, and a handler that serves them on loopback."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from planrail import tool

OLLAMA, CHAT, RESPONSES, ANTHROPIC = "ollama:qwen3", "openai-chat:gpt-4o", "openai:gpt-4o", "anthropic:claude-haiku-4-5"
every_format = pytest.mark.parametrize("name", [OLLAMA, CHAT, RESPONSES, ANTHROPIC])
FILTERS = {"城市": "北京", "price": {"under": 9.5, "tags": ["a", {"deep": None}]}}
KEY = "dummy-key-for-the-mock-host"


@tool(risk="low")
def search(filters: dict) -> dict:
    """Finds things."""
    return filters


def chat(model, text, ending):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": ending}
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


def responses(model, text, ending):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(ending)
    status = "incomplete" if reason else "completed"
    return {
        "id": "1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [{"type": "message", "id": "m", "role": "assistant", "status": status, "content": content}],
        "usage": {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200},
    }


def messages(model, text, ending):
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[ending],
        "usage": {"input_tokens": 1000, "output_tokens": 200},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        mock.requests.append(request)
        mock.headers = self.headers
        wire = mock.routes.get(self.path.partition("?")[0])
        status, body = mock.refuse(request) or ((200, None) if wire else (404, "Not Found"))
        if status != 200:
            body = {"error": {"message": body, "type": "error"}}
        elif body is None:
            body = wire(request["model"], mock.text, mock.ending) | mock.overrides
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(body, bytes) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def point_at(address, monkeypatch):
    for provider, path in {"OLLAMA": "/v1", "OPENAI": "/v1", "ANTHROPIC": ""}.items():
        monkeypatch.setenv(f"{provider}_BASE_URL", f"http://{address}{path}")
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)


def format_of(request):
    return request.get("response_format", {}).get("json_schema") or request.get("text", {}).get("format")


def native_call(name, alias, arguments):
    """The part of a reply that makes one tool call, in each wire format."""
    if name == ANTHROPIC:
        return {"content": [{"type": "tool_use", "id": "c", "name": alias, "input": arguments}]}
    function = {"name": alias, "arguments": json.dumps(arguments)}
    if name == RESPONSES:
        return {"output": [{"type": "function_call", "id": "f", "call_id": "c", **function}]}
    message = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
