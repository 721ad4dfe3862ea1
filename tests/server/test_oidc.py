"""The service's side of OpenID Connect, against a stand-in that can send what no sound provider would."""

import base64
import hashlib
import time
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hosting import other_server, refusal
from jwt.algorithms import ECAlgorithm
from pydantic import ValidationError
from support import step

from planrail.errors import InputError
from planrail.project.sign_in_settings import Oidc
from planrail.server.auth import attempts
from planrail.server.auth.oidc import Provider

KEY = ec.generate_private_key(ec.SECP256R1())
SECRET = "a-secret-of-the-client"
FAILED = (400, "sign_in_failed")


class StandIn:
    """It takes any code, any number of times."""

    def __init__(self):
        self.metadata, self.userinfo, self.token = {}, {"sub": "ann"}, None

    def answer(self, received):
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints, **self.metadata}
        return {
            "/.well-known/openid-configuration": (200, discovery),
            "/keys": (200, {"keys": [ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "k"}]}),
            "/token": self.token,
            "/userinfo": (200, self.userinfo),
        }[received.path]

    def settings(self, **more):
        return {"oidc": {"issuer": self.url, "client_id": "console", "grants": {"ops": ["requests:answer"]}} | more}

    def reply_to(self, site, purpose="enter", key=KEY, algorithm="ES256", **claims):
        """Starts an attempt, and gives the body that finishes it."""
        attempt = post(site, "start", {"purpose": purpose}).raise_for_status().json()
        self.asked = dict(parse_qsl(urlsplit(attempt["url"]).query))
        now = int(time.time())
        usual = {"iss": self.url, "aud": "console", "sub": "ann", "iat": now, "exp": now + 60, "roles": ["ops"]}
        claims = {name: it for name, it in (usual | {"nonce": self.asked["nonce"]} | claims).items() if it is not None}
        id_token = jwt.encode(claims, key, algorithm, {"kid": "k"})
        self.token = 200, {"access_token": "access", "token_type": "Bearer", "id_token": id_token}
        return {"verifier": attempt["verifier"], "state": self.asked["state"], "code": "code"}

    def sign_in(self, site, *purpose, **claims):
        return post(site, "finish", self.reply_to(site, *purpose, **claims))


def post(site, what, body, **more):
    return httpx2.post(f"{site.url}/sign-in/{what}", json=body, trust_env=False, verify=False, **more)


def session(site, reply):
    assert reply.status_code == 201, reply.text
    return site.client(reply.json()["token"])


@pytest.fixture
def idp():
    provider = StandIn()
    with other_server(provider.answer) as server:
        provider.url, provider.received = server.url, server.received
        yield provider


def test_one_process_finishes_what_another_began_and_only_once(serve, idp):
    settings = idp.settings(tenant_claim="org") | {"public_url": "https://ops.example/planrail/"}
    first, second = serve(server=settings), serve(server=settings)
    idp.userinfo |= {"roles": ["ops"], "org": "not-the-id-tokens"}
    reply = idp.reply_to(first, roles=None, org="acme")
    me = session(first, post(second, "finish", reply)).read("me")
    assert (me["name"], me["tenant"], me["roles"]) == ("ann", "acme", ["ops"])
    assert refusal(post(first, "finish", reply)) == FAILED

    sent = dict(parse_qsl(next(it.body for it in idp.received if it.path == "/token").decode()))
    challenge = base64.urlsafe_b64encode(hashlib.sha256(sent["code_verifier"].encode()).digest()).decode().rstrip("=")
    assert (idp.asked["code_challenge_method"], idp.asked["code_challenge"]) == ("S256", challenge)
    assert idp.asked["redirect_uri"] == sent["redirect_uri"] == "https://ops.example/planrail/signed-in"


def test_a_reply_that_is_wrong_in_any_way_is_refused(serve, idp, monkeypatch):
    site = serve(server=idp.settings())
    idp.metadata = {"id_token_signing_alg_values_supported": ["ES256", "HS256", "none"]}
    wrong = [
        {"nonce": "another"},
        {"nonce": None},
        {"aud": "another"},
        {"iss": "https://other.example"},
        {"exp": int(time.time()) - 60},
        {"sub": "not-the-one-in-userinfo"},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"key": "k" * 32, "algorithm": "HS256"},
        {"key": None, "algorithm": "none"},
    ]
    assert [refusal(idp.sign_in(site, **claims)) for claims in wrong] == [FAILED] * len(wrong)

    reply = idp.reply_to(site)
    for change in ({"state": "另一个"}, {"verifier": "x"}, {"verifier": reply["verifier"].replace("enter", "confirm")}):
        assert "belongs to another sign-in" in post(site, "finish", reply | change).text
    with monkeypatch.context() as later:
        later.setattr(attempts, "time", type("Later", (), {"time": lambda: time.time() + 901}))
        assert "within 15 minutes" in post(site, "finish", reply).text
    assert post(site, "finish", reply).status_code == 201

    for token, status in (((200, {"access_token": "a"}), 400), ((200, b"<html>"), 400), ((502, b""), 503), (None, 503)):
        reply, idp.token = idp.reply_to(site), token
        assert post(site, "finish", reply).status_code == status
    for idp.metadata in ({"issuer": "https://other.example"}, {"authorization_endpoint": "javascript:void(0)"}):
        assert refusal(post(site, "start", {})) == FAILED


def test_an_email_is_a_name_only_if_that_address_is_verified(serve, idp):
    site = serve(server=idp.settings(name_claim="email"))
    idp.userinfo |= {"email": "own@example.com", "email_verified": True}
    for verified in (None, False, "false"):
        assert "not verified" in idp.sign_in(site, email="boss@example.com", email_verified=verified).text
    assert session(site, idp.sign_in(site, email="own@example.com")).read("me")["name"] == "own@example.com"
    idp.userinfo = {"sub": "ann"}
    assert "no usable name" in idp.sign_in(site).text


@pytest.mark.parametrize("trusted", [False, True])
def test_which_sign_ins_are_recent(serve, idp, trusted):
    site = serve(server=idp.settings(trust_prompt_login=trusted, userinfo=False))

    def may_approve(purpose, age):
        reply = idp.sign_in(site, purpose, auth_time=age and int(time.time() - age))
        asked = idp.asked.get("prompt"), idp.asked.get("max_age")
        assert asked == ((None, None) if purpose == "enter" else ("login", "0"))
        run = site.admin.run(step("d", "drop", table="t"))
        return reply.is_success and session(site, reply).respond(run).is_success

    assert [may_approve("enter", age) for age in (1, 3600, None)] == [True, False, False]
    assert [may_approve("confirm", age) for age in (1, 3600, -3600, None)] == [True, False, False, trusted]
    assert "/userinfo" not in [it.path for it in idp.received]


def test_the_clients_secret_goes_to_the_provider_and_not_to_the_log(serve, idp, monkeypatch, caplog):
    settings = idp.settings(client_secret_env="CLIENT_SECRET")
    with pytest.raises(InputError, match="needs CLIENT_SECRET"):
        Provider(Oidc(**settings["oidc"]), 300)
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    site = serve(server=settings)
    idp.metadata = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    reply = idp.reply_to(site)
    idp.token = 401, {"error": "invalid_client", "error_description": f"{SECRET} is wrong"}
    said = post(site, "finish", reply)
    assert refusal(said) == FAILED and f"client_secret={SECRET}".encode() in idp.received[-1].body
    assert "invalid_client" in caplog.text and SECRET not in caplog.text + said.text


def test_these_routes_keep_the_services_limits(serve):
    site = serve(server={"limits": {"body_bytes": 100, "requests_per_second": 20}})
    assert post(site, "start", {}).status_code == 404
    assert post(site, "start", {"purpose": "x" * 100}).status_code == 413
    assert post(site, "start", {}, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert 429 in (post(site, "start", {}).status_code for _ in range(200))


def test_a_provider_must_be_reached_securely():
    with pytest.raises(ValidationError, match="Give issuer as https"):
        Oidc(issuer="http://id.example", client_id="console")
