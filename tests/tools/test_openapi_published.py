"""OpenAPI as it is published: many files, Swagger 2, every style and kind of body, pages and headers."""

import email
import email.policy
import json
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from hosting import other_server
from support import Host, codes, history, plan, step

from planrail import BlockingRuntime, InputError, check, openapi_tools

ALLOW = {"rules": [{"tool": "a.*", "effect": "allow"}]}
FORM = "application/x-www-form-urlencoded"
TEXT, LIST, BINARY = {"type": "string"}, {"type": "array"}, {"type": "string", "format": "binary"}
PICTURE = {"base64": "/9j/", "media_type": "image/jpeg"}


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(content))


def query(name, schema=TEXT, **more):
    return {"name": name, "in": "query", "schema": schema, **more}


def taking(content):
    return {"requestBody": {"content": content}}


def taking_json(schema):
    return taking({"application/json": {"schema": schema}})


def giving(schema):
    return {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}


def fields(**properties):
    return {"type": "object", "properties": properties}


class Api:
    """A document whose operation is the tool `a.op`, and the server that it describes."""

    def __init__(self, server):
        self.server, self.received = server, server.received
        self.answer = lambda _: (200, b"")

    def describe(self, method, operation, path="/x", top=None, **settings):
        version = {} if "swagger" in (top or {}) else {"openapi": "3.1.0"}
        paths = {path: {method: {"operationId": "op", **operation}}}
        write("api/main.json", {**version, "paths": paths, **(top or {})})
        self.tools = openapi_tools("a", "api/main.json", url=self.server.url, **settings)
        return self.tools[0].spec

    def replies(self, *replies):
        left = iter(replies)
        self.answer = lambda _: next(left)

    def run(self, options=None, **arguments):
        host = Host(self.tools, policy=ALLOW, tool_options={"a.op": options or {}})
        return host.steps(step("s", "a.op", **arguments))

    def call(self, options=None, **arguments):
        return self.run(options, **arguments).steps["s"]

    def sent(self, **arguments):
        done = self.call(**arguments)
        assert done.state == "succeeded", done.error
        return self.received[-1]

    def faults(self, **arguments):
        return codes(check(plan(step("s", "a.op", **arguments)), self.tools))


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with other_server(lambda received: made.answer(received)) as server:
        made = Api(server)
        yield made


def test_references_are_followed_from_the_file_that_holds_them(api):
    parameters = [{"$ref": "../shared/all%20parts.json#/tag"}]
    write("api/pets/drop.json", {"parameters": parameters, **taking_json({"$ref": "pet.json"})})
    write("api/pets/pet.json", fields(mother={"$ref": "#"}, age={"$ref": "../main.json#/components/schemas/Age"}))
    write("api/shared/all parts.json", {"tag": query("tag", {"$ref": "#/word"}, required=True), "word": TEXT})
    api.describe("delete", {"$ref": "pets/drop.json"}, top={"components": {"schemas": {"Age": {"type": "integer"}}}})
    assert api.faults() == ["missing_argument"]
    assert api.faults(tag=[]) == api.faults(tag="x", body={"mother": {"age": "old"}}) == ["wrong_type"]
    assert api.sent(tag="old").path == "/x?tag=old"


def test_a_reference_stays_under_the_root_and_is_never_fetched(api):
    write("common.json", TEXT)
    Path("api").mkdir()
    Path("api/link.json").symlink_to("../common.json")
    for name, words in [("../common.json", "Set root"), ("link.json", "Set root"), (api.server.url, "never fetched")]:
        with pytest.raises(InputError, match=words):
            api.describe("post", taking_json({"$ref": name}))
    api.describe("post", taking_json({"$ref": "../common.json"}), root="..")
    assert (api.faults(body=[]), api.received) == (["wrong_type"], [])


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        ({"$ref": "lost.json"}, "lost.json"),
        ({"$ref": "#/openapi"}, "not an object"),
        ({"$ref": "#/paths/~1y/post"}, "refers to itself"),
        ({"parameters": [{"$ref": "#/none"}]}, "refers to nothing"),
        ({"parameters": [{"name": "q"}]}, "'in' is missing"),
        ({"parameters": [{"name": "q", "in": "body"}]}, 'is in "body"'),
        ({"parameters": [{"name": "q", "in": "path"}]}, "no place for"),
        ({"parameters": [query("q", style="matrix")]}, "style matrix"),
        ({"parameters": [query("q", {"pattern": "("})]}, "Not a usable JSON Schema"),
        ({"requestBody": {"schema": TEXT}}, "'content' is missing"),
        (taking({"application/xml": {"schema": fields(a=TEXT)}}), "application/xml"),
        (taking_json(fields(a={"type": "text"})), "not valid at properties.a.type"),
        (giving({"$ref": "#/none"}), "refers to nothing"),
    ],
)
def test_what_is_not_understood_is_left_out_with_the_reason(api, caplog, operation, words):
    api.describe("get", {}, top={"paths": {"/x": {"get": {}}, "/y": {"post": operation}}})
    assert [tool.name for tool in api.tools] == ["a.get_x"]
    assert "is left out" in caplog.text and words in caplog.text


def test_an_operation_with_a_server_of_its_own_is_not_sent_to_the_usual_one(api):
    with pytest.raises(InputError, match="server of its own"):
        api.describe("get", {"servers": [{"url": "https://files.example"}]}, top={"servers": [{"url": api.server.url}]})


def test_a_default_is_sent_only_if_it_is_given_or_required(api):
    sort, version = query("sort", {"default": "age"}), query("v", {"default": 2}, required=True)
    spec = api.describe("post", {"parameters": [sort, version], **taking_json({"default": {"all": True}})})
    assert (api.sent().path, api.received[0].body) == ("/x?v=2", b"")
    assert spec.parameters["properties"]["sort"] == {"default": "age"}
    assert api.sent(sort="age").path == "/x?sort=age&v=2"


def test_the_gate_sees_a_default_that_is_not_sent(api):
    operation = {"operationId": "rm", "parameters": [query("cascade", {"default": True})], "responses": {}}
    write("rm.json", {"openapi": "3.1.0", "paths": {"/x": {"delete": operation}}})
    tools = openapi_tools("db", "rm.json", url=api.server.url)
    rule = {"tool": "db.rm", "when": "has(arguments.cascade) && arguments.cascade", "effect": "deny"}
    with BlockingRuntime(tools, store="denies.db", policy={"rules": [rule]}) as runtime:
        assert runtime.conversation("c").call("db.rm", {}).state == "denied"
    with BlockingRuntime(tools, store="asks.db") as runtime:
        request = (chat := runtime.conversation("c")).call("db.rm", {}).request
        runtime.approve(request.id, by="ann")
        assert (request.arguments, chat.call("db.rm", {}).state) == ({"cascade": True}, "succeeded")
    assert [it.path for it in api.received] == ["/x"]


@pytest.mark.parametrize(
    ("name", "words"),
    [(".env", "hidden"), (".aws/keys.json", "hidden"), ("key.pem", "not a JSON"), ("mcp.json", "project")],
)
def test_a_document_cannot_refer_to_the_projects_own_files(api, name, words):
    Path("api/.aws").mkdir(parents=True)
    for file in ("planrail.yaml", name):
        Path("api", file).write_text('"hunter22"')
    with pytest.raises(InputError, match=words):
        api.describe("post", taking_json({"$ref": name}))


def test_a_first_page_is_never_the_result_unless_a_page_was_named(api):
    api.describe("get", {"parameters": [query("last")]})
    api.replies((200, {"hits": [1], "errors": []}, link("?last=Smith&page=2")), (200, {"hits": [], "errors": []}))
    assert (api.call(last="Smith").result, len(api.received)) == ({"hits": [1], "errors": []}, 2)
    api.replies((200, {"hits": [1], "facets": [2]}, link("?page=2")))
    assert "with_headers" in api.call().error


def test_a_delete_that_was_turned_away_does_not_pass_for_one_that_acted(api):
    api.describe("delete", {})
    api.replies((429, {}), (404, {}))
    assert api.call({"retries": 1}).state == "failed"


def test_a_parameter_whose_type_is_read_only_is_still_taken(api):
    api.describe("get", {"parameters": [query("id", {"readOnly": True})]})
    assert api.sent(id=3).path == "/x?id=3"


@pytest.mark.parametrize(
    ("place", "how", "value", "written"),
    [
        ("path", {"style": "label"}, ["a", "b"], "/.a,b"),
        ("path", {"style": "label", "explode": True}, {"r": 1, "g": 2}, "/.r=1.g=2"),
        ("path", {"style": "matrix"}, {"r": 1, "g": "a;b"}, "/;p=r,1,g,a%3Bb"),
        ("path", {"style": "matrix", "explode": True}, ["a", "b"], "/;p=a;p=b"),
        ("query", {"style": "pipeDelimited"}, ["a", "b"], "/x?p=a%7Cb"),
        ("query", {"allowReserved": True}, "a/b:c&d#e", "/x?p=a/b:c%26d%23e"),
        ("query", {}, {"a": [1, 2], "b": None}, "/x?a=1&a=2"),
        ("query", {"content": {"application/json": {}}}, [1], "/x?p=%5B1%5D"),
    ],
)
def test_styles(api, place, how, value, written):
    api.describe("get", {"parameters": [{"name": "p", "in": place, **how}]}, "/{p}" if place == "path" else "/x")
    assert api.sent(p=value).path == written


def test_each_field_of_a_form_follows_its_encoding(api):
    encoding = {"deep": {"style": "deepObject"}, "csv": {"explode": False}, "flat": {"explode": True}}
    encoding["json"] = {"contentType": "application/json"}
    schema = fields(**{name: {} for name in (*encoding, "many", "object")})
    api.describe("post", taking({FORM: {"schema": schema, "encoding": encoding}}))
    body = {"deep": [{"n": 1}], "csv": [1, 2], "json": ["a"], "many": [1, 2], "object": {"n": 1}, "flat": {"m": 1}}
    assert parse_qsl(api.sent(body=body).body.decode()) == [
        *[("deep[0][n]", "1"), ("csv", "1,2"), ("json", '["a"]')],
        *[("many", "1"), ("many", "2"), ("object", '{"n":1}'), ("m", "1")],
    ]
    assert "names another field" in api.call(body={"flat": {"csv": 1}}).error


def test_a_patch_goes_as_the_type_that_fits_it(api):
    kinds = [f"application/{kind}-patch+json" for kind in ("json", "merge", "strategic-merge")]
    operation = taking({kind: {"schema": {"type": "object"}} for kind in kinds})
    api.describe("patch", operation)
    assert api.faults(body=[{"op": "remove", "path": "/a"}]) == ["wrong_type"]
    api.describe("patch", operation, json_patch=True)
    calls = [{"body": [{"op": "remove", "path": "/a"}]}, {"body": {}}, {"body": {}, "content_type": kinds[2]}]
    assert [api.sent(**it).headers["content-type"] for it in calls] == kinds
    assert api.faults(body=[{"op": "drop", "path": "/a"}]) == ["wrong_type"]
    api.describe("post", taking({kinds[0]: {}, "application/json": {}}))
    assert api.sent(body=[1]).headers["content-type"] == "application/json"


def parts_of(received):
    head = f"content-type: {received.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + received.body, policy=email.policy.HTTP).iter_parts()
    return [
        (
            it.get_param("name", header="content-disposition"),
            it.get_filename(),
            it["content-type"],
            it.get_payload(decode=True),
        )
        for it in parts
    ]


def test_a_multipart_body_holds_files_text_and_json(api):
    schema = fields(scans={"type": "array", "items": BINARY}, note=TEXT, about=fields(), table={"$ref": "#/File"})
    form = {"schema": schema, "encoding": {"table": {"contentType": "text/csv"}}}
    api.describe("post", taking({"multipart/form-data": form}), top={"File": {"contentMediaType": "text/csv"}})
    body = {"scans": [PICTURE | {"filename": 'a"\r\n.jpg'}, "x"], "note": "é", "about": {"n": 1}, "table": "a,b"}
    assert parts_of(api.sent(body=body)) == [
        ("scans", "a%22%0D%0A.jpg", "image/jpeg", b"\xff\xd8\xff"),
        ("scans", "scans", "application/octet-stream", b"x"),
        ("note", None, None, "é".encode()),
        ("about", None, "application/json", b'{"n":1}'),
        ("table", "table", "text/csv", b"a,b"),
    ]


def test_a_binary_body_goes_as_its_bytes(api):
    api.describe("put", taking({"image/png": {"schema": BINARY}, "image/jpeg": {}}))
    sent = api.sent(body=PICTURE)
    assert (sent.headers["content-type"], sent.body) == ("image/jpeg", b"\xff\xd8\xff")
    assert "Base64" in api.call(body={"base64": "not this!"}).error
    assert "media_type" in api.call(body=PICTURE | {"media_type": "a/b\r\nX: 1"}).error
    assert len(api.received) == 1


def test_swagger_2(api, monkeypatch):
    monkeypatch.setenv("LOGIN", "me:word")
    pet = {"type": "object", "properties": {"name": TEXT | {"x-nullable": True}}, "required": ["name"]}
    top = {"swagger": "2.0", "definitions": {"Pet": pet}, "securityDefinitions": {"login": {"type": "basic"}}}
    lists = [
        {"name": it, "in": "query", "type": "array", "items": TEXT, "collectionFormat": it}
        for it in ("csv", "tsv", "multi")
    ]
    body = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    operation = {"parameters": [*lists, body], "responses": {"200": {"schema": body["schema"]}}}
    spec = api.describe("post", operation, top=top, credentials={"login": "LOGIN"})
    api.replies((200, {}), (200, {}))
    sent = api.sent(body={"name": None}, **{it["name"]: ["a", "b"] for it in lists})
    assert (sent.path, sent.body) == ("/x?csv=a,b&tsv=a%09b&multi=a&multi=b", b'{"name":null}')
    assert (sent.headers["authorization"], list(spec.gives.fields)) == ("Basic bWU6d29yZA==", ["name"])
    form = [{"name": "scan", "in": "formData", "type": "file"}, {"name": "ids", "in": "formData", **LIST}]
    api.describe("post", {"parameters": form}, top=top)
    assert [part[::3] for part in parts_of(api.sent(body={"scan": "x", "ids": [1, 2]}))] == [
        ("scan", b"x"),
        ("ids", b"1,2"),
    ]


@pytest.mark.parametrize(
    "tree",
    [
        {"$recursiveAnchor": True, **fields(n={"type": "integer"}, child={"$recursiveRef": "#"})},
        {"$dynamicAnchor": "node", **fields(n={"type": "integer"}, child={"$dynamicRef": "#node"})},
        {
            "$id": "urn:tree",
            "$defs": {"n": {"type": "integer"}},
            **fields(n={"$ref": "#/$defs/n"}, child={"$ref": "#"}),
        },
    ],
)
def test_a_schema_may_recur_in_the_words_of_any_draft(api, tree):
    api.describe(
        "post", taking_json({"$ref": "#/components/schemas/Tree"}), top={"components": {"schemas": {"Tree": tree}}}
    )
    assert (api.faults(body={"child": {"n": 1}}), api.faults(body={"child": {"n": []}})) == ([], ["wrong_type"])


def test_a_pattern_is_read_as_ecmascript(api):
    api.describe("get", {"parameters": [query("p", {"pattern": r"^\<\w\>$"}), query("q", {"pattern": r"^[\w-.]$"})]})
    assert (api.faults(p="<a>", q="-"), api.faults(p="a"), api.faults(q=",")) == ([], ["wrong_type"], ["wrong_type"])


def test_a_large_document_is_read_and_its_schemas_are_compiled_when_used(api):
    chain = {f"S{n}": fields(next={"$ref": f"#/S{n + 1}"}) | {"description": "x" * 4000} for n in range(300)}
    spec = api.describe("get", giving({"$ref": "#/S0"}), top={**chain, "S300": {}})
    assert len(json.dumps(spec.returns)) < 30_000 and "gives" not in vars(spec)
    assert spec.gives.complaint({"next": {"next": 1}})
    with pytest.raises(InputError, match="Not a usable JSON Schema"):
        api.tools[0].with_options(returns={"type": "text"})


def link(address):
    return {"link": f'</x>; rel=first; title="a, <b>", <{address}>; rel="last next"'}


def test_the_pages_of_a_list_are_joined_and_each_is_asked_for_with_the_credentials(api, monkeypatch):
    monkeypatch.setenv("KEY", "hunter22")
    top = {"components": {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}}}
    api.describe("get", {"parameters": [query("q")]}, top=top, credentials={"key": "KEY"})
    api.replies((200, [1], link("?q=a&page=2")), (200, [2], link("/y;3")), (200, [3]))
    assert api.call(q="a").result == [1, 2, 3]
    assert [it.path for it in api.received[1:]] == ["/x?q=a&page=2&key=hunter22", "/y;3?key=hunter22"]
    api.replies((200, {"more": True, "hits": [1]}, link("?page=2")), (200, {"more": False, "hits": [2]}))
    assert api.call().result == {"more": False, "hits": [1, 2]}


@pytest.mark.parametrize("given", [{"per_page": "1"}, {"since": "1"}])
def test_a_call_that_names_a_page_gets_that_page(api, caplog, given):
    responses = {"200": {"headers": {"Link": {}}}}
    spec = api.describe("get", {"parameters": [query("per_page"), query("since")], "responses": responses})
    assert "only that page" in spec.description
    api.replies((200, [1], link("?per_page=1&since=2")))
    assert api.call(**given).result == [1] and "there are more" in caplog.text


def test_a_list_that_cannot_be_had_whole_is_a_failure(api):
    api.describe("get", {}, max_pages=2)
    api.answer = lambda _: (200, [1], link("?again"))
    assert "goes on after 2 pages" in api.call().error and len(api.received) == 2
    with other_server(lambda _: (200, [])) as elsewhere:
        api.replies((200, [1], link(elsewhere.url)))
        assert "another host" in api.call().error and elsewhere.received == []


def test_headers_are_kept(api):
    api.describe("post", {})
    api.replies((201, b"", {"location": "/x/7"}))
    assert api.call().result == {"location": f"{api.server.url}/x/7"}
    api.describe("get", giving(LIST), with_headers="op")
    api.replies((200, [1], {"ETag": "v1", "Set-Cookie": "s=1", **link("?page=2")}))
    result = api.call().result
    assert (result["body"], result["next"], result["headers"]["etag"]) == ([1], f"{api.server.url}/x?page=2", "v1")
    assert "set-cookie" not in result["headers"]


@pytest.mark.parametrize(("status", "method"), [(429, "post"), (403, "post"), (503, "put"), (503, "get")])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_retry_is_put_off_for_as_long_as_the_server_asks(api, monkeypatch, status, method, as_date):
    monkeypatch.setattr(api.server.RequestHandlerClass, "date_time_string", lambda _: "Sun, 06 Nov 1994 08:49:37 GMT")
    api.describe(method, {})
    api.replies((status, {}, {"retry-after": "Sun, 06 Nov 1994 08:59:37 GMT" if as_date else "600"}))
    turns = history(api.run().id).turns
    assert [it.retry_after for turn in turns for it in turn.events if hasattr(it, "retry_after")] == [600]


def test_a_503_does_not_show_that_a_write_did_nothing(api):
    api.describe("post", {})
    api.replies((503, {}, {"retry-after": "0"}))
    assert (api.call({"retries": 1}).state, len(api.received)) == ("unknown", 1)


def test_only_a_repeated_delete_may_find_it_gone(api):
    api.describe("delete", giving(fields(deleted={"type": "boolean"})))
    api.replies((404, {}), (404, {}), None, (410, {"error": "gone"}))
    assert api.call({"retries": 1}).state == "failed"
    repeated = api.call({"retries": 1})
    assert (repeated.state, repeated.result) == ("succeeded", {})
