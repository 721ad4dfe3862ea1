// oidc-provider on loopback, with a sign-in page that takes any name and loads nothing. It prints its address.
// Usage: node identity_provider.mjs FOLDER_WITH_NODE_MODULES CLIENT_SECRET

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [folder, secret] = process.argv.slice(2);
const { Provider } = await import(pathToFileURL(createRequire(`${folder}/`).resolve("oidc-provider")));
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

// A native client may come back to any port on loopback.
const client = { application_type: "native", redirect_uris: ["http://127.0.0.1/signed-in", "http://127.0.0.1/ops/planrail/signed-in"] };
const provider = new Provider(issuer, {
  clients: [
    { ...client, client_id: "confidential", client_secret: secret },
    { ...client, client_id: "public", token_endpoint_auth_method: "none" },
    { ...client, client_id: "without-auth-time", token_endpoint_auth_method: "none" },
  ],
  // As the standard has it, these are given by userinfo and not in the ID token.
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: name !== "unverified", groups: name === "visitor" ? ["guests"] : ["approvers"] }),
  }),
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  renderError: (context, said) => (context.body = JSON.stringify(said)),
});

// It always obeys the standard, so a provider that gives no auth_time has to be made.
const { payload } = provider.IdToken.prototype;
provider.IdToken.prototype.payload = async function () {
  const claims = await payload.call(this);
  if (this.client.clientId === "without-auth-time") delete claims.auth_time;
  return claims;
};

const PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
<form method="post"><label>Account <input name="name"></label><button>Log in</button><button name="refuse" value="yes">Refuse</button></form>`;

async function interact(request, response) {
  const { prompt, params, session } = await provider.interactionDetails(request, response);
  const done = (result) => provider.interactionFinished(request, response, result);
  if (prompt.name === "consent") {
    const grant = new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    return done({ consent: { grantId: await grant.save() } });
  }
  // The opener policy cuts a pop-up off from the page that opened it, as some providers do.
  if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html", "cross-origin-opener-policy": "same-origin" }).end(PAGE);
  const form = new URLSearchParams(await text(request));
  return done(form.has("refuse") ? { error: "access_denied", error_description: "<b>Not today</b>" } : { login: { accountId: form.get("name") } });
}

const serve = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? interact(request, response).catch((error) => response.writeHead(400).end(error.message)) : serve(request, response)));
console.log(issuer);
