"""An MCP server with no library, so that it starts at once and can misbehave. It notes what it gets in server.log.

It speaks stdio, or with `--http PORT` streamable HTTP on a loopback port, which it prints.
"""

import json
import os
import queue
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READS = {"annotations": {"readOnlyHint": True}}
NODE = {
    "type": "object",
    "properties": {
        "place": {"$ref": "#/$defs/place"},
        "children": {"type": "array", "items": {"$ref": "#/$defs/node"}},
    },
}
TREE = {
    "type": "object",
    "properties": {"root": {"$ref": "#/$defs/node"}},
    "$defs": {"node": NODE, "place": {"type": "object", "properties": {"floor": {"type": "integer"}}}},
}
TOOLS = {
    "echo": {"annotations": {"readOnlyHint": True, "openWorldHint": False}},
    "reply": READS,
    "variable": READS,
    "tree": {**READS, "inputSchema": TREE},
    "查询天气": READS,
    "查询订单": READS,
    "write": {},
    "reject": {},
    "die": {},
    "hang": {},
}
if "--broken-tool" in sys.argv:
    TOOLS["broken"] = {"inputSchema": {"type": "object", "properties": {"x": {"$ref": "#/$defs/missing"}}}}
if "--more-tools" in sys.argv:
    closed = {"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False}
    TOOLS["research"] = {"execution": {"taskSupport": "required"}}
    TOOLS["report"] = {**READS, "execution": {"taskSupport": "optional"}, "outputSchema": closed}
    TOOLS["ask"] = READS
    TOOLS["untyped"] = {"inputSchema": {}}
ANSWERS = queue.Queue()
PAGE = 3


def note(word):
    with open("server.log", "a", encoding="utf-8") as log:
        log.write(f"{os.getpid()} {word}\n")


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


def call(name, arguments):
    note(name)
    if name == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "hang":
        time.sleep(120)
    if name == "reject":
        return {"error": arguments}
    if name == "ask":
        params = {"mode": "url", "elicitationId": "1", "url": "https://shop.example/pay", "message": "Pay."}
        print(json.dumps({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}), flush=True)
        return text(ANSWERS.get()["result"]["action"])
    if name in ("reply", "report"):
        return {"result": arguments}
    if name == "variable":
        return text(os.environ.get(arguments["name"], "unset"))
    return text(f"{arguments['城市']}：晴" if name == "查询天气" else json.dumps(arguments))


def answer(message):
    if "method" not in message:
        return ANSWERS.put(message)
    method, params = message["method"], message.get("params") or {}
    if "id" not in message:
        return note(method)
    if method == "initialize":
        about = {"name": "plain", "version": "1"}
        offers = {"prompts" if "--no-tools" in sys.argv else "tools": {}}
        body = {"result": {"protocolVersion": "2025-11-25", "capabilities": offers, "serverInfo": about}}
    elif method == "tools/list" and "--no-tools" not in sys.argv:
        start = int(params.get("cursor") or 0)
        tools = [{"name": name, "inputSchema": {"type": "object"}, **more} for name, more in TOOLS.items()]
        following = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
        body = {"result": {"tools": tools[start : start + PAGE], **following}}
    elif method == "tools/call":
        body = call(params["name"], params.get("arguments") or {})
    else:
        body = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}, ensure_ascii=False).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, session = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), str(os.getpid())
        if self.headers["Authorization"] != os.environ.get("WANTED_AUTHORIZATION"):
            return self.send_error(401)
        if self.headers.get("Mcp-Session-Id", session) != session:
            return self.send_error(404)
        if "status" in (arguments := message.get("params", {}).get("arguments", {})):
            self.send_response(arguments["status"])
            self.send_header("Retry-After", arguments.get("seconds", "0"))
            return self.end_headers()
        body = answer(message)
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        if message["method"] == "initialize":
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body or b"")

    def do_GET(self):
        self.send_error(405)

    do_DELETE = do_GET

    def log_message(self, *_):
        pass


def respond(line):
    if body := answer(json.loads(line)):
        os.write(1, body + b"\n")


note("started")
if "--http" in sys.argv:
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
if "--chatty" in sys.argv:
    print("Listening on stdio", flush=True)
if "--mute" not in sys.argv:
    for line in sys.stdin.buffer:
        threading.Thread(target=respond, args=[line], daemon=True).start()
if "--stubborn" in sys.argv or "--mute" in sys.argv:
    time.sleep(120)
