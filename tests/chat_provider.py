"""A chat-completions provider on loopback, for a model that other processes must reach. It also streams."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "openai-chat:talker"


def call(tool, /, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


class Pause(threading.Event):
    """The rest of the reply is held back until this is set."""

    def __init__(self):
        super().__init__()
        self.reached = threading.Event()


class Provider(ThreadingHTTPServer):
    """Each of `replies` is an HTTP status, or its pieces: text, calls, pauses, and None to hang up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests = [], []

    def will_say(self, *replies):
        self.replies += replies

    def reply_to(self, request):
        return self.replies.pop(0) if self.replies else 400

    @property
    def told(self):
        return json.dumps(self.requests[-1]["messages"], ensure_ascii=False)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        reply = self.server.reply_to(request)
        with contextlib.suppress(OSError):  # the caller may have been killed
            if isinstance(reply, int):
                self._begin(reply, "application/json")
                self.wfile.write(json.dumps({"error": {"message": "Not now."}}).encode())
            else:
                self._answer(reply if isinstance(reply, list) else [reply], request.get("stream"))

    def _answer(self, pieces, streams):
        self._begin(200, "text/event-stream" if streams else "application/json")
        about = {"id": "reply", "created": 1, "model": "talker"}
        text, calls = "", []

        def chunk(delta, reason=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
            if streams:
                data = about | {"object": "chat.completion.chunk", "choices": choices, **more}
                self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

        for piece in pieces:
            if piece is None:
                return
            if isinstance(piece, Pause):
                piece.reached.set()
                piece.wait(120)
            elif isinstance(piece, str):
                text += piece
                chunk({"content": piece})
            else:
                id = f"call_{len(self.server.requests)}_{len(calls)}"
                calls.append({"index": len(calls), "id": id, "type": "function", "function": piece})
                chunk({"tool_calls": calls[-1:]})
        reason = "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        chunk({}, reason, usage=usage)
        message = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        whole = about | {"object": "chat.completion", "choices": choices, "usage": usage}
        self.wfile.write(b"data: [DONE]\n\n" if streams else json.dumps(whole).encode())

    def _begin(self, status, kind):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def providing(monkeypatch):
    """`MODEL` is this provider, here and in the processes that start meanwhile."""
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{provider.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-tests")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
