// The link's query is its credential, so every request carries it.
import { asJson, request, say } from "../common.js";

const SLOW_MS = 400;
const GIVE_UP_MS = 15_000;
const RETRY_MS = 2000;

export const withToken = (path) => `${path}${location.search}`;
export const call = (path, body) => request(withToken(path), { ...(body && asJson(body)), signal: AbortSignal.timeout(GIVE_UP_MS) });

// Every change may be sent twice, so this tries until the server takes or refuses it.
export async function callPatiently(path, body, { slow, failed }) {
  const sign = setTimeout(() => say(slow), SLOW_MS);
  try {
    for (;;) {
      try {
        return await call(path, body);
      } catch (error) {
        if (error.status < 500) throw error;
        clearTimeout(sign);
        say(`${failed} ${error.status ? error.message : "The server does not answer."} Trying again…`, true);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  } finally {
    clearTimeout(sign);
  }
}
