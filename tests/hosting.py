"""The real service on loopback, in a thread or a process of its own, and a stand-in for other people's servers."""

import asyncio
import contextlib
import json
import os
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import httpx2
import uvicorn
from fastapi import FastAPI
from support import STORE, finish, plan, start, until

from planrail import Project, Runtime
from planrail.journal.journal import Journal
from planrail.project.server_settings import ServerSettings
from planrail.runtime.run_request import RunRequest
from planrail.server import create_app, main
from planrail.server.auth.permissions import new_token
from planrail.server.service import Service

ADMIN_TOKEN = "the-first-administrators-token"
AT_REST = ("succeeded", "failed", "waiting_human")


class Client(httpx2.Client):
    def __init__(self, url, token):
        super().__init__(
            base_url=f"{url}/v1", headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=30
        )
        self.token = token

    def ok(self, method, path, body=None, **more):
        reply = self.request(method, path, json=body, **more)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def read(self, path):
        return self.ok("GET", path)

    def run(self, *steps, **fields):
        """Starts a run, and gives it back once it has ended or waits."""
        return self.settled(self.ok("POST", "runs", {"plan": plan(*steps)} | fields if steps else fields))

    def settled(self, run, *states):
        return until(lambda: (now := self.read(f"runs/{run['id']}"))["state"] in (states or AT_REST) and now)

    def asked_anew(self, run):
        known = [request["id"] for request in run["requests"]]
        return until(lambda: (now := self.settled(run)) and any(r["id"] not in known for r in now["requests"]) and now)

    def respond(self, run, verb="approve", **body):
        return self.post(f"requests/{run['requests'][0]['id']}/{verb}", json=body)

    def events(self, run, **headers):
        with self.stream("GET", f"runs/{run['id']}/events", headers=headers) as reply:
            assert reply.headers["content-type"].startswith("text/event-stream")
            yield from (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


class Site:
    def __init__(self, url, store=STORE):
        self.url, self._store, self._clients = url, store, []
        self.admin = self.client(ADMIN_TOKEN)

    def client(self, token):
        self._clients.append(client := Client(self.url, token))
        return client

    def person(self, name, *permissions, roles=(), tenant="default"):
        with contextlib.closing(Journal(self._store)) as journal:
            return self.client(journal.tokens.issue(new_token(name, tenant, permissions, roles, None, "a test")))

    def close(self):
        for client in self._clients:
            client.close()


def quick_to_stop():
    """Uvicorn sleeps for 0.1 s before it notices a stop, and again after. This makes each a tenth as long."""
    hurried = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
    return mock.patch.object(uvicorn.server, "asyncio", hurried)


@contextlib.contextmanager
def in_a_thread(tools, server=None, **options):
    settings = ServerSettings.model_validate({"shutdown_seconds": 0, **(server or {})})
    if "limits" not in (server or {}):
        settings.limits.__dict__["requests_per_second"] = 10**6
    stops, ready = [], threading.Event()

    def note_how_to_stop(stop):
        stops.append((asyncio.get_running_loop(), stop))

    async def host():
        service = Service(Runtime(tools, store=STORE, **options), "serve", settings, RunRequest())
        await main.serve(service, listener, ADMIN_TOKEN, ready.set)

    with (
        main.listen("127.0.0.1", 0) as listener,
        mock.patch.object(main, "on_stop_signals", note_how_to_stop),
        quick_to_stop(),
    ):
        site = Site(f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=asyncio.run, args=[host()], daemon=True)
        thread.start()
        until(lambda: ready.is_set() or not thread.is_alive())
        try:
            yield site
        finally:
            site.close()
            stops[0][0].call_soon_threadsafe(stops[0][1])
            thread.join(30)
    assert not thread.is_alive()


@contextlib.contextmanager
def in_a_process(*words, **environment):
    """The site's `process` is the command. It is stopped on leaving, if it still runs."""
    environment = os.environ | {"PLANRAIL_TOKEN": ADMIN_TOKEN} | environment
    process = start("serve", "--port", "0", "--json", "--store", STORE, *words, env=environment)
    try:
        lines = []
        while (line := process.stdout.readline()) and "}" not in line:
            lines.append(line)
        site = Site(json.loads("".join([*lines, line]) or process.stderr.read())["url"])
        site.process = process
        with contextlib.closing(site):
            yield site
    finally:
        process.terminate()
        finish(process)


@contextlib.contextmanager
def served(app, prefix=""):
    """Any ASGI app, under uvicorn as a user would run it."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with main.listen("127.0.0.1", 0) as listener, quick_to_stop():
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        until(lambda: server.started or not thread.is_alive())
        try:
            with contextlib.closing(Site(f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}")) as site:
                yield site
        finally:
            server.should_exit = True
            thread.join(30)
    assert not thread.is_alive()


def mounted(prefix, *, with_lifespan=False):
    """The project in the current folder, served inside another app."""
    app = create_app(Project.load())
    outer = FastAPI(lifespan=(lambda _: app.router.lifespan_context(app)) if with_lifespan else None)
    outer.mount(prefix, app)
    return served(outer, prefix)


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes


@contextlib.contextmanager
def other_server(answer):
    """`answer(received)` gives a status, a body and headers, or None to hang up. `received` lists them all."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.received.append(
                Received(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            )
            if reply := answer(server.received[-1]):
                status, content, headers = (*reply, {})[:3]
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
