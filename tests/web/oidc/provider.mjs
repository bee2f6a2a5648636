// A real OpenID provider on loopback. It signs in the account in `login_hint`, and reads its claims from accounts.json.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [toolDirectory, port, ...redirectUris] = process.argv.slice(2);
const { default: Provider } = createRequire(`${toolDirectory}/`)("oidc-provider");

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "sayso", client_secret: "client-secret", redirect_uris: redirectUris }],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  cookies: { keys: ["cookie-signing-key"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...JSON.parse(readFileSync("accounts.json", "utf8"))[sub] }),
  }),
});

async function finishInteraction(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = params.login_hint;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const handleRequest = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? finishInteraction : handleRequest)(request, response),
).listen(Number(port), "127.0.0.1");
