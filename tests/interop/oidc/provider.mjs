// oidc-provider on loopback. Any password will do, and a person's name is also their group.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';

import Provider from 'oidc-provider';

export const SECRET = 'secret-of-the-page';

const server = createServer().listen(0, '127.0.0.1').unref();
await once(server, 'listening');
export const issuer = `http://127.0.0.1:${server.address().port}`;

/** Starts the provider anew, with one new key of this kind. */
export function restart(hub, algorithm) {
  const pair = algorithm === 'RS256' ? generateKeyPairSync('rsa', { modulusLength: 2048 }) : generateKeyPairSync('ec', { namedCurve: 'P-256' });
  // With the second kind of key it also takes the secret only in a request's body.
  const method = algorithm === 'RS256' ? 'client_secret_basic' : 'client_secret_post';
  const provider = new Provider(issuer, {
    clients: [
      { client_id: 'page', client_secret: SECRET, token_endpoint_auth_method: method, redirect_uris: [`${hub}auth/callback`] },
      {
        client_id: 'terminal',
        token_endpoint_auth_method: 'none',
        grant_types: ['urn:ietf:params:oauth:grant-type:device_code'],
        response_types: [],
        redirect_uris: [],
      },
    ],
    clientAuthMethods: [method, 'none'],
    clientDefaults: { id_token_signed_response_alg: algorithm },
    jwks: { keys: [pair.privateKey.export({ format: 'jwk' })] },
    cookies: { keys: [SECRET] },
    features: { deviceFlow: { enabled: true } },
    pkce: { required: () => true },
    claims: { openid: ['sub', 'groups'], email: ['email', 'email_verified'] },
    conformIdTokenClaims: false,
    ttl: Object.fromEntries(['AccessToken', 'DeviceCode', 'Grant', 'IdToken', 'Interaction', 'Session'].map((name) => [name, 600])),
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@corp.test`, email_verified: true, groups: [sub] }),
    }),
  });
  server.removeAllListeners('request').on('request', provider.callback());
}
