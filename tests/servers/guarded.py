"""A server behind the MCP library's own authorization server, on a loopback port, which it prints.

Whoever asks is signed in at once. A token is valid while tokens.txt lists it.
"""

import secrets
import socket
import time
from pathlib import Path

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

TOKENS = Path("tokens.txt")


class AnyPort(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri):
        return redirect_uri


class Provider:
    def __init__(self):
        known = AnyPort(
            client_id="known",
            client_secret="known-client-secret",
            token_endpoint_auth_method="client_secret_post",
            scope="mail",
        )
        self.clients, self.codes, self.owners = {"known": known}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state"}) | {"scopes": ["mail"]}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = f"access{secrets.token_hex()}", f"refresh{secrets.token_hex()}"
        self.owners |= dict.fromkeys([access, refresh], client.client_id)
        TOKENS.write_text(f"{access}\n{refresh}\n")
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope="mail")

    exchange_refresh_token = exchange_authorization_code

    def load(self, kind, token):
        is_valid = token in self.owners and token in TOKENS.read_text().split()
        return kind(token=token, client_id=self.owners[token], scopes=["mail"]) if is_valid else None

    async def load_refresh_token(self, client, token):
        return self.load(RefreshToken, token)

    async def load_access_token(self, token):
        return self.load(AccessToken, token)

    async def revoke_token(self, token):
        TOKENS.write_text("")


listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
settings = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    required_scopes=["mail"],
    validate_token_resource=False,
    client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["mail"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("guarded", log_level="ERROR", auth_server_provider=Provider(), auth=settings)


@server.tool(structured_output=False)
def send() -> str:
    return f"sent with {get_access_token().token}"


print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
