// What the server says of its dataset. It is asked again and again, so that a removed image does not stay on screen.
import { request } from "../common.js";

const POLL_MS = 2000;
export let dataset = null;
let asking = null;

async function ask() {
  const now = await request("api/info");
  if (now.version === dataset?.version) return;
  dataset = now;
  dispatchEvent(new Event("datasetchanged"));
}

export function checkDataset() {
  return (asking ??= ask().finally(() => (asking = null)));
}

// A server that is away is reported only when something is asked of it.
const checkQuietly = () => document.hidden || checkDataset().catch(() => {});
setInterval(checkQuietly, POLL_MS);
for (const name of ["visibilitychange", "pageshow", "popstate"]) addEventListener(name, checkQuietly);
