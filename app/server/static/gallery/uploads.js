// Uploaded images stay in the browser under the id in the address, so reload and Back search with the right one.
import { dataset } from "./dataset.js";

const KEPT = 20;

const finished = (action) =>
  new Promise((resolve, reject) => {
    action.onsuccess = () => resolve(action.result);
    action.onerror = () => reject(new Error("This browser does not let the page keep an uploaded image."));
  });

async function uploads(mode) {
  const opening = indexedDB.open("pairsift");
  opening.onupgradeneeded = () => opening.result.createObjectStore("uploads");
  return (await finished(opening)).transaction("uploads", mode).objectStore("uploads");
}

export async function keepUpload(file) {
  if (file.size > dataset.largest_upload) throw new Error(`That file is too large. The limit is ${dataset.largest_upload / 1e6} MB.`);
  const [id, bytes] = [Date.now().toString(36), await file.arrayBuffer()];
  const store = await uploads("readwrite");
  await finished(store.put(bytes, id));
  for (const old of (await finished(store.getAllKeys())).slice(0, -KEPT)) store.delete(old);
  return id;
}

export async function uploaded(id) {
  const bytes = await finished((await uploads("readonly")).get(id));
  if (bytes) return new Blob([bytes]);
  throw Object.assign(new Error("The image that this search used is not in this browser. Upload it again."), { status: 404 });
}
