"""Measures loading an OpenAPI document, and then a first run, each document in a process of its own.

python benchmarks/openapi.py DOCUMENT...

The run calls one GET operation, on a loopback server. Times are CPU seconds, imports included.
"""

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


class Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


def used():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return {"seconds": round(time.process_time(), 2), "peak_mb": round(peak)}


def measure(document):
    from planrail import openapi_tools

    left_out = []
    logging.getLogger("planrail").addFilter(lambda record: left_out.append(record.getMessage()))
    server = HTTPServer(("127.0.0.1", 0), Empty)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    tools = openapi_tools("api", document, url=f"http://127.0.0.1:{server.server_port}")
    figures = {"document": os.path.basename(document), "tools": len(tools), "left_out": len(left_out), "load": used()}

    from planrail import BlockingRuntime

    read = next(
        it for it in tools if it.spec.risk == "low" and not it.spec.takes.required and "object" in it.spec.gives.types
    )
    with BlockingRuntime(tools, store=":memory:") as runtime:
        run = runtime.run(plan={"steps": [{"id": "read", "tool": read.name}]})
    return {**figures, "load_and_run": used(), "state": run.state}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="+")
    documents = parser.parse_args().documents
    if len(documents) == 1:
        print(json.dumps(measure(documents[0])))
    else:
        for document in documents:
            subprocess.run([sys.executable, __file__, document], check=False)
