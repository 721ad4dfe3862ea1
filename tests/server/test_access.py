"""Who may do what over HTTP."""

import json
import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hosting import ADMIN_TOKEN, other_server, refusal
from jwt.algorithms import ECAlgorithm
from support import STORE, cli, everything_stored, plan, step, until

from planrail.server import event_stream
from planrail.server.auth import jwt as jwts
from planrail.server.auth.permissions import PERMISSIONS

PAY = step("pay", "refund", amount=1)
ANYONE = "any token"
READERS = {"runs:read", "runs:control", "requests:answer"}
TURNS = ("POST /conversations/{id}/messages", "POST /conversations/{id}/resume")
TRANSCRIPTS = ("transcript", "transcript/{number}")
# For each route, the permissions of which one is enough besides admin, and a body that it takes.
ROUTES = {
    "GET /me": (ANYONE, None),
    "POST /sessions": (ANYONE, None),
    "DELETE /sessions/current": (ANYONE, None),
    "GET /tokens": (set(), None),
    "POST /tokens": (set(), {"name": "new", "permissions": ["runs:read"]}),
    "DELETE /tokens/{id}": (set(), None),
    **{f"GET /{name}": ({*READERS, "runs:start"}, None) for name in ("tools", "runs", "requests", "reviews", "audit")},
    **{f"POST /{name}": ({"runs:start"}, {"plan": plan()}) for name in ("runs", "checks", "previews", "dry-runs")},
    **{f"GET /{path}": (READERS, None) for path in ("requests/{id}", "runs/{id}")},
    "GET /metrics": ({*READERS, "metrics:read"}, None),
    **{
        f"GET /runs/{{id}}/{part}": (READERS, None)
        for part in ("events", "log", "overview", "versions", "steps/{step}", "replay")
    },
    **{
        f"GET /runs/{{id}}/{part}": (READERS, None)
        for part in ("values", "items/{step}", "effects", "rollback", "changes")
    },
    **{f"GET /{path}": (READERS, None) for path in TRANSCRIPTS},
    **{f"POST /runs/{{id}}/{verb}": ({"runs:control"}, None) for verb in ("cancel", "resume", "rollback", "retry")},
    "POST /events": ({"events:send"}, {"name": "ci"}),
    "POST /runs/{id}/amend": ({"runs:control"}, {"budget": {"max_steps": 5}}),
    "POST /answers": ({"requests:answer"}, {"verdict": "approve"}),
    "POST /requests/{id}/approve": ({"requests:answer"}, None),
    "POST /requests/{id}/reject": ({"requests:answer"}, None),
    "POST /requests/{id}/answer": ({"requests:answer"}, {"answer": "yes"}),
    "POST /requests/{id}/lift": ({"requests:answer"}, None),
    "GET /conversations": ({*READERS, "runs:start"}, None),
    "GET /conversations/{id}": (READERS, None),
    "POST /conversations/{id}/calls": ({"runs:start"}, {"tool": "nothing"}),
    "POST /conversations/{id}/messages": ({"runs:start"}, {"text": "Hello"}),
    "POST /conversations/{id}/resume": ({"runs:start"}, None),
    "POST /conversations/{id}/user-messages": ({"runs:start"}, {"text": "Hello"}),
    "POST /requests/{id}/resolve": ({"requests:answer"}, {"happened": True}),
}


def document(site):
    return httpx2.get(f"{site.url}/openapi.json", trust_env=False).json()


def attempt(client, route, ids, **more):
    method, path = route.split()
    path = path.format(id=ids.get(path.split("/")[1]), step="pay", number=1)
    body = ROUTES[route][1] | {"requests": [ids["requests"]]} if path == "/answers" else ROUTES[route][1]
    if path == "/reviews":
        more["params"] = {"requests": ids["requests"]}
    elif path.endswith("/effects"):
        more["params"] = {"step": "pay", "tool": "refund", "effect": "yes"}
    elif path.startswith("/transcript"):
        more["params"] = {"conversation": ids["conversations"]}
    with client.stream(method, path, json=body, **more) as reply:
        is_stream = route.endswith(("}/events", "}/changes")) and reply.is_success
        return reply.status_code, b"" if is_stream else reply.read()


def things(site):
    run = site.admin.run(PAY)
    token = site.admin.ok("POST", "tokens", {"name": "spare", "permissions": ["runs:read"]})
    site.person("ann", "runs:start").ok(
        "POST", "conversations/ticket-42/calls", {"tool": "refund", "arguments": {"amount": 1}}
    )
    return {
        "conversations": "ticket-42",
        "runs": run["id"],
        "requests": run["requests"][0]["id"],
        "tokens": token["id"],
    }


def test_the_table_has_every_route(site):
    paths = document(site)["paths"].items()
    served = {f"{method.upper()} {path[3:]}" for path, item in paths if path != "/healthz" for method in item}
    assert served == ROUTES.keys()


def test_every_route_wants_a_token(site):
    ids = things(site)
    for header in ("", "Bearer", "Bearer wrong", f"Basic {ADMIN_TOKEN}", "Bearer a.b.c"):
        statuses = {route: attempt(site.admin, route, ids, headers={"authorization": header})[0] for route in ROUTES}
        assert statuses == dict.fromkeys(ROUTES, 401)


def test_every_route_wants_its_permission_and_no_more(site, kit):
    ids = things(site)
    for route, (enough, _) in ROUTES.items():
        if enough != ANYONE and (others := set(PERMISSIONS) - enough - {"admin", "facts:assert"}):
            assert attempt(site.person("mallory", *others, "facts:assert"), route, ids)[0] == 403, route
    assert site.admin.read(f"runs/{ids['runs']}")["requests"][0]["id"] == ids["requests"]
    assert kit.calls == []
    for route, (enough, _) in ROUTES.items():
        for permission in ["runs:start"] if enough == ANYONE else enough or ["admin"]:
            # This conversation has an outside agent's calls, so speaking for its user takes more.
            more = ["facts:assert"] if route in (*TURNS, "POST /conversations/{id}/user-messages") else []
            assert attempt(site.person("ann", permission, *more), route, ids)[0] in (200, 201, 204, 409, 422), route


def test_another_tenants_administrator_finds_nothing_on_any_route(site, kit):
    ids, stranger = things(site), site.person("admin", "admin", tenant="other")
    for route in ROUTES:
        status, said = attempt(stranger, route, ids)
        if route.startswith("POST /conversations"):  # ids are per tenant, so this begins the stranger's own
            assert status in ((422,) if route in TURNS else (200, 204)), route  # it has no model, and so no turn
            assert site.admin.read("conversations/ticket-42")["run"].encode() not in said
        elif route == "POST /answers":
            assert json.loads(said)["items"][0]["error"]["code"] == "not_found"
        elif "{id}" in route or route.startswith("GET /transcript"):
            assert (status, json.loads(said)["error"]["message"][:11]) == (404, "There is no"), route
        else:
            assert not any(id.encode() in said for id in ids.values()), route
    assert site.admin.read(f"runs/{ids['runs']}")["state"] == "waiting_human"
    assert (kit.calls, len(site.admin.read("tokens")["items"])) == ([], 2)


def test_a_once_key_does_not_show_one_tenants_result_to_another(serve, kit):
    kit.change("book", once="room:{room}")
    site = serve()
    first = site.admin.run(step("b", "book", room="a"))
    second = site.person("eve", "runs:start", tenant="other").run(step("b", "book", room="a"))
    assert (second["state"], kit.of("book")) == ("failed", ["a"])
    assert first["id"] not in json.dumps(second) and "booking-a" not in json.dumps(second)


def test_whoever_may_only_start_runs_has_their_own_and_approves_none(site, kit):
    agent, rival = site.person("agent", "runs:start"), site.person("rival", "runs:start")
    run = agent.run(PAY)
    assert [agent.respond(run).status_code, agent.respond(run, "answer", answer="yes").status_code] == [403, 403]
    assert rival.get(f"runs/{run['id']}").status_code == 403
    assert [len(who.read(path)["items"]) for who in (agent, rival) for path in ("runs", "requests")] == [1, 1, 0, 0]
    assert rival.read("requests")["total"] == 0
    assert agent.post("runs", json={"plan": plan(), "facts": ["tested(x)"]}).status_code == 403
    assert agent.ok("POST", f"runs/{run['id']}/cancel")["reason"] == "cancelled"
    assert kit.calls == []


def test_roles_and_tools_permissions_come_from_the_token(serve, kit):
    kit.change("mail", permissions=["mail:send"])
    site = serve(policy={"rules": [{"tool": "refund", "effect": "require_approval", "role": "finance"}]})
    run = site.admin.run(PAY)
    for verb in ("approve", "reject"):
        assert refusal(site.admin.respond(run, verb)) == (403, "forbidden")
    site.person("fay", "requests:answer", roles=["finance"]).respond(run).raise_for_status()
    site.admin.settled(run, "succeeded")

    def may_mail(client):
        return "mail" in [tool["name"] for tool in client.read("tools")["items"]]

    assert may_mail(site.person("mo", "runs:start", "mail:send")) and not may_mail(site.admin)
    assert site.admin.run(step("m", "mail", to="x"))["state"] == "failed"


def signed_in(site, client):
    return site.client(client.ok("POST", "sessions")["token"])


def test_a_critical_approval_needs_two_people_who_signed_in_lately(serve, kit, monkeypatch):
    site = serve()
    run = site.admin.run(step("d", "drop", table="t"))
    ann, bob = (site.person(name, "requests:answer") for name in ("ann", "bob"))
    assert refusal(ann.respond(run)) == (401, "sign_in_again")
    assert signed_in(site, site.admin).respond(run).status_code == 409
    session = signed_in(site, ann)
    assert refusal(session.post("sessions")) == (403, "forbidden")
    with monkeypatch.context() as later:
        later.setattr("planrail.server.auth.permissions.time", type("Later", (), {"time": lambda: time.time() + 301}))
        assert refusal(session.respond(run)) == (401, "sign_in_again")
    session.respond(run).raise_for_status()
    assert signed_in(site, site.person("ann", "requests:answer")).respond(run).status_code == 409
    assert kit.calls == []
    signed_in(site, bob).respond(run).raise_for_status()
    site.admin.settled(run, "succeeded")


def test_a_token_is_stored_hashed_and_revoking_it_ends_its_sessions_and_streams(site, monkeypatch):
    monkeypatch.setattr(event_stream, "HEARTBEAT_SECONDS", 0)
    made = site.admin.ok("POST", "tokens", {"name": "ann", "permissions": ["runs:read"]})
    ann = site.client(made["token"])
    session = signed_in(site, ann)
    stored = everything_stored()
    assert b'"ann"' in stored and not any(it.token.encode() in stored for it in (ann, session, site.admin))
    assert made["token"] not in site.admin.get("tokens").text

    events = session.events(site.admin.run(PAY))
    next(events)
    site.admin.ok("DELETE", f"tokens/{made['id']}")
    assert "run.ended" not in [event["type"] for event in events]
    assert [ann.get("me").status_code, session.get("me").status_code] == [401, 401]


def test_tokens_are_made_and_revoked_on_the_command_line(site):
    token = cli("token", "create", "ann", "--permission", "runs:read", "--tenant", "acme", "--store", STORE).out.strip()
    ann = site.client(token)
    assert (ann.read("me")["name"], ann.read("me")["tenant"]) == ("ann", "acme")
    slip = cli("token", "create", "bob", "--permission", "runs:reed", "--store", STORE)
    assert slip.status == 2 and 'Did you mean "runs:read"?' in slip.err
    assert cli("token", "create", "bob", "--permission", "admin", "--permission", "runs:delete-all").status == 2
    assert cli("token", "revoke", "ann", "--store", STORE).status == 0
    assert ann.get("me").status_code == 401


def test_a_token_expires(site):
    brief = site.client(site.admin.ok("POST", "tokens", {"name": "a", "permissions": ["admin"], "days": 1e-6})["token"])
    assert until(lambda: brief.get("me").status_code == 401)


def test_another_sites_page_can_do_nothing(site):
    run = site.admin.run(PAY)
    path = f"requests/{run['requests'][0]['id']}/approve"
    assert site.admin.post(path, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert "set-cookie" not in site.admin.post("sessions").headers
    preflight = site.admin.options(
        path, headers={"origin": "https://a.example", "access-control-request-method": "POST"}
    )
    assert "access-control-allow-origin" not in preflight.headers


class Provider:
    def __init__(self):
        self.keys = {"first": ec.generate_private_key(ec.SECP256R1())}

    def published(self, _):
        keys = self.keys.items()
        return 200, {"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": id} for id, key in keys]}

    def token(self, kid="first", key=None, algorithm="ES256", **claims):
        usual = {
            "iss": "https://id.example",
            "aud": "planrail",
            "exp": time.time() + 600,
            "sub": "ann",
            "org": "default",
        }
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, self.keys[kid] if key is None else key or None, algorithm, {"kid": kid})


@pytest.fixture
def federated(serve):
    provider = Provider()
    with other_server(provider.published) as server:
        where = {"issuer": "https://id.example", "audience": "planrail", "jwks_url": server.url}
        claims = {"tenant_claim": "org", "roles_claim": "realm.roles", "grants": {"ops": ["requests:answer"]}}
        yield serve(server={"jwt": where | claims}), provider, server


def test_a_jwt_gives_a_name_roles_a_tenant_and_when_they_signed_in(federated):
    site, provider, _ = federated
    me = site.client(provider.token(org="acme", realm={"roles": ["ops"]})).read("me")
    assert (me["name"], me["tenant"], me["roles"]) == ("ann", "acme", ["ops"])
    assert set(me["permissions"]) == {"requests:answer", "runs:read"}

    run = site.admin.run(step("d", "drop", table="t"))
    for long_ago in (None, time.time() - 3600, time.time() + 3600):
        stale = site.client(provider.token(permissions="requests:answer", auth_time=long_ago))
        assert refusal(stale.respond(run)) == refusal(signed_in(site, stale).respond(run)) == (401, "sign_in_again")
    assert site.client(provider.token(permissions="requests:answer", auth_time=time.time())).respond(run).is_success


def test_a_jwt_that_is_wrong_in_any_way_is_refused(federated):
    site, provider, server = federated
    wrong = [
        {"exp": time.time() - 60},
        {"exp": None},
        {"nbf": time.time() + 600},
        {"aud": "another"},
        {"iss": "https://other.example"},
        {"org": None},
        {"sub": " "},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"key": "k" * 32, "algorithm": "HS256"},
        {"key": "", "algorithm": "none"},
        *({"kid": f"made-up-{n}", "key": provider.keys["first"]} for n in range(3)),
    ]
    assert [site.client(provider.token(**claims)).get("me").status_code for claims in wrong] == [401] * len(wrong)
    assert len(server.received) == 1


def test_a_jwt_with_an_unverified_email_names_nobody(serve):
    provider = Provider()
    with other_server(provider.published) as server:
        where = {"issuer": "https://id.example", "audience": "planrail", "jwks_url": server.url}
        site = serve(server={"jwt": where | {"name_claim": "email"}})
        tokens = [provider.token(email="ann@example.com", email_verified=it) for it in (True, None, False)]
        assert [site.client(token).get("me").status_code for token in tokens] == [200, 200, 401]


def test_the_providers_new_key_is_fetched(federated, monkeypatch):
    site, provider, _ = federated
    monkeypatch.setattr(jwts, "REFETCH_SECONDS", 0)
    site.client(provider.token()).read("me")
    provider.keys["second"] = ec.generate_private_key(ec.SECP256R1())
    assert site.client(provider.token("second")).read("me")["name"] == "ann"
