"""Tools from an OpenAPI document, against real servers on loopback."""

import base64
import json
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hosting import ADMIN_TOKEN, other_server
from support import Host, cli, codes, everything_stored, history, plan, save, step

from planrail import InputError, check, openapi_tools

DOCUMENT = """
openapi: 3.0.3
info: {title: Billing, version: 1.0}
servers: [{url: /relative}]
security: [{key: []}, {bearer: []}, {basic: []}]
paths:
  /invoices/{id}:
    parameters: [{$ref: '#/components/parameters/Id'}]
    get:
      operationId: getInvoice
      summary: One invoice.
      parameters:
        - {name: id, in: query, schema: {type: string}}
        - {name: tags, in: query, schema: {type: array, items: {type: string}}}
        - {name: csv, in: query, explode: false, schema: {type: array}}
        - {name: where, in: query, style: deepObject, schema: {type: object}}
        - {name: spread, in: query, schema: {type: object}}
        - {name: X-Note, in: header, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
        - {name: theme, in: cookie, schema: {type: string}}
      responses:
        200:
          description: It.
          content: {application/json: {schema: {$ref: '#/components/schemas/Invoice'}}}
    delete: {responses: {204: {description: Gone.}}}
  /invoices:
    post:
      operationId: invoices/create
      requestBody:
        required: true
        content: {application/json: {schema: {allOf: [{$ref: '#/components/schemas/Invoice'}, {required: [id]}]}}}
      responses: {201: {description: Made.}}
  /elsewhere: {$ref: 'other.yaml#/paths/x'}
  /refunds?Action=Pay#v2:
    post:
      operationId: refund
      security: []
      requestBody: {content: {application/x-www-form-urlencoded: {schema: {type: object}}}}
      responses: {200: {description: Paid.}}
  /scans:
    put:
      operationId: upload
      requestBody: {content: {multipart/mixed: {}}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
  securitySchemes:
    key: {type: apiKey, in: query, name: key}
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic}
  schemas:
    Invoice:
      type: object
      required: [id, total]
      properties:
        id: {type: string, readOnly: true}
        total: {type: number, minimum: 0, exclusiveMinimum: true}
        nullable: {type: string, nullable: true}
        parent: {$ref: '#/components/schemas/Invoice'}
"""
CREATE = step("a", "b.invoices_create", body={"total": 5})
ALLOW = {"rules": [{"tool": "b.*", "effect": "allow"}]}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Path("api.yaml").write_text(DOCUMENT)
    with other_server(lambda received: server.answer(received)) as server:
        server.answer = lambda _: (200, {"id": "7", "total": 5})
        server.tools = lambda **more: openapi_tools("b", "api.yaml", url=f"{server.url}/v1/", **more)
        server.call = lambda it, **more: Host(server.tools(**more), policy=ALLOW).steps(it).steps["a"]
        yield server


def test_risk_and_idempotence_come_from_the_method_and_what_cannot_be_a_tool_is_named(api, caplog):
    assert {tool.name: (tool.spec.risk, tool.spec.idempotent) for tool in api.tools()} == {
        "b.getInvoice": ("low", True),
        "b.delete_invoices_id": ("high", True),
        "b.invoices_create": ("high", False),
        "b.refund": ("high", False),
    }
    assert all(tool.spec.untrusted and tool.spec.outbound for tool in api.tools())
    assert '"b.upload" is left out' in caplog.text and "multipart" in caplog.text


def test_the_schemas_reach_the_check(api):
    def faults(*steps):
        return codes(check(plan(*steps), api.tools()))

    get = step("get", "b.getInvoice", id="7")
    assert faults(get, step("a", "b.invoices_create", body={"total": "${get.parent.total}", "nullable": None})) == []
    assert faults(get, step("a", "b.invoices_create", body={"total": "${get.totl}"})) == ["unknown_field"]
    assert faults(step("a", "b.invoices_create", body={"total": 0})) == ["wrong_type"]
    assert faults(step("a", "b.getInvoice", id="7", Host="x")) == ["unknown_argument"]


def test_each_argument_stays_one_value(api):
    odd = "../a b/中文?x=1&y=%2F#;,"
    given = {"id": odd, "query_id": odd, "tags": [odd, "b"], "csv": [1, True], "where": {odd: {"n": 1}}, "theme": odd}
    assert api.call(step("a", "b.getInvoice", **given, **{"X-Note": "a: b"})).result == {"id": "7", "total": 5}
    (received,) = api.received
    url = urlsplit(received.path)
    assert [*map(unquote, url.path.split("/"))] == ["", "v1", "invoices", odd]
    assert parse_qsl(url.query) == [
        ("id", odd),
        ("tags", odd),
        ("tags", "b"),
        ("csv", "1,true"),
        (f"where[{odd}][n]", "1"),
    ]
    assert (received.headers["x-note"], unquote(received.headers["cookie"])) == ("a: b", f"theme={odd}")
    assert ";" not in received.headers["cookie"]


@pytest.mark.parametrize(
    "given",
    [
        {"id": ".."},
        {"id": "."},
        {"id": ""},
        {"id": "7", "spread": {"Tags": "x"}},
        {"id": "7", "X-Note": "a\r\nX-Admin: 1"},
    ],
)
def test_an_argument_that_would_change_the_request_is_refused_unsent(api, given):
    assert (api.call(step("a", "b.getInvoice", **given)).state, api.received) == ("failed", [])


def test_bodies_go_as_the_document_says_with_one_key_across_retries(api):
    replies = iter([(429, {}), (201, b""), (200, b"\xff", {"content-type": "image/png"})])
    api.answer = lambda _: next(replies)
    host = Host(api.tools(), policy=ALLOW, tool_options={"b.invoices_create": {"retries": 1}})
    assert host.steps(CREATE).state == "succeeded"
    first, second = api.received
    assert (json.loads(first.body), first.headers["idempotency-key"]) == (
        {"total": 5},
        second.headers["idempotency-key"],
    )
    paid = api.call(step("a", "b.refund", body={"why": "a&b=c", "tags": {"x": 1}}))
    assert parse_qsl(api.received[2].body.decode()) == [("why", "a&b=c"), ("tags[x]", "1")]
    assert api.received[2].path == "/v1/refunds?Action=Pay"
    assert paid.result == {"media_type": "image/png", "base64": "/w=="}


@pytest.mark.parametrize(
    ("reply", "state"),
    [((404, {}), "failed"), ((500, {}), "unknown"), (None, "unknown"), ((303, {}, {"location": "/done"}), "unknown")],
)
def test_a_write_fails_cleanly_only_if_it_surely_did_nothing(api, reply, state):
    api.answer = lambda _: reply
    assert (api.call(CREATE).state, len(api.received)) == (state, 1)


def test_a_reply_may_stray_from_the_document_in_all_but_its_shape(api):
    api.answer = lambda _: (200, {"id": None, "total": -1, "more": 1})
    assert api.call(step("a", "b.getInvoice", id="7")).state == "succeeded"
    api.answer = lambda _: (200, "<html>Sign in</html>")
    assert api.call(step("a", "b.getInvoice", id="7")).state == "failed"


def test_a_retry_waits_as_long_as_the_server_asks(api):
    replies = iter([(429, {}, {"retry-after": "1"}), (201, b"")])
    api.answer = lambda _: next(replies)
    run = Host(api.tools(), policy=ALLOW, tool_options={"b.invoices_create": {"retries": 1}}).steps(CREATE)
    waits = [it.until - turn.at for turn in history(run.id).turns for it in turn.events if hasattr(it, "until")]
    assert waits == [pytest.approx(1, abs=1e-3)]


def test_a_server_that_is_down_has_done_nothing(api):
    api.shutdown()
    api.server_close()
    failed = api.call(CREATE)
    assert failed.state == "failed" and "cannot be reached" in failed.error


def test_a_redirect_is_followed_only_on_the_same_host(api):
    api.answer = lambda it: (200, "moved") if it.path == "/new" else (302, {}, {"location": "/new"})
    assert api.call(step("a", "b.getInvoice", id="7")).result == "moved"
    with other_server(lambda _: (200, {})) as elsewhere:
        api.answer = lambda _: (307, {}, {"location": elsewhere.url})
        assert "another host" in api.call(CREATE).error
    assert elsewhere.received == []


@pytest.mark.parametrize(
    ("scheme", "sent"),
    [
        ("key", "key=me%3Ahunter22"),
        ("bearer", "Bearer me:hunter22"),
        ("basic", f"Basic {base64.b64encode(b'me:hunter22').decode()}"),
        ("header:X-Key", "'x-key': 'me:hunter22'"),
    ],
)
def test_credentials_come_from_the_environment_and_stay_out_of_the_store(api, monkeypatch, scheme, sent):
    monkeypatch.setenv("BILLING", "me:hunter22")
    api.answer = lambda it: (200, [it.path, it.headers])
    echoed = api.call(CREATE, credentials={scheme: "BILLING"})
    assert sent in str(api.received[0]) and "[secret:BILLING" in str(echoed.result)
    assert b"hunter22" not in everything_stored()
    api.call(step("a", "b.refund"), credentials={scheme: "BILLING"})
    assert (sent in str(api.received[1])) == scheme.startswith("header:")


@pytest.mark.parametrize(
    ("old", "new", "options", "words"),
    [
        ("openapi: 3.0.3", "swagger: '1.2'", {}, "neither OpenAPI 3 nor Swagger 2"),
        ("paths:", "paths: [1]\nx-paths:", {}, "list of paths is not an object"),
        ("[{url: /relative}]", "[1]", {"url": None}, "is not valid OpenAPI"),
        ("", "", {"with_headers": ["getInvoce"]}, 'Did you mean "getInvoice"?'),
        ("", "", {"url": None}, "no usable address"),
        ("/relative", "'https://a.example'", {"url": None, "credentials": {"key": "PATH"}}, "that you have named"),
        ("", "", {"credentials": {"baerer": "PATH"}}, 'Did you mean "bearer"?'),
        ("", "", {"credentials": {"key": "NOT_SET"}}, "NOT_SET, which is not set"),
        ("", "", {"credentials": {"key": "sk-pasted"}}, "needs an environment variable, which"),
        ("", "", {"operations": ["getInvoce"]}, 'Did you mean "getInvoice"?'),
        ("#/components/schemas/Invoice", "https://a.example/x", {"operations": ["getInvoice"]}, "outside the document"),
    ],
)
def test_what_cannot_be_loaded_is_explained(old, new, options, words):
    Path("api.yaml").write_text(DOCUMENT.replace(old, new))
    with pytest.raises(InputError) as raised:
        openapi_tools("b", "api.yaml", **{"url": "https://a.example"} | options)
    assert words in str(raised.value)


def test_the_services_own_document_works_from_the_configuration(site, kit, monkeypatch):
    monkeypatch.setenv("TOKEN", ADMIN_TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Path("sub").mkdir()
    Path("sub/api.json").write_text(site.admin.get(f"{site.url}/openapi.json").text)
    api = {"document": "api.json", "url": site.url, "credentials": {"HTTPBearer": "TOKEN"}}
    save({"openapi": {"p": api}, "tool_options": {"p.start_run": {"risk": "medium"}}}, "sub/planrail.yaml")
    start = step("start", "p.start_run", body={"plan": plan(step("n", "note", text="hello"))})
    save(plan(start, step("get", "p.get_run", id="${start.id}"), output="${get.id}"))
    done = cli("run", "--plan", "plan.json", "--config", "sub/planrail.yaml", "--json")
    site.admin.settled({"id": done.json["output"]}, "succeeded")
    assert (kit.of("note"), "left out" in done.err) == (["hello"], False)
