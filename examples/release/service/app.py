"""A small web service: /health says which version is running."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

VERSION = "1.0"


def respond(path: str) -> tuple[int, dict]:
    if path == "/health":
        return 200, {"status": "ok", "version": VERSION}
    return 404, {"error": "not found"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = respond(self.path)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
