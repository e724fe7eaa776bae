import { byId, request, say } from "./common.js";

const PAGE_SIZE = 48;
const MOST_HITS = 960;
const results = byId("results");
let upload = null;
let count = PAGE_SIZE;
let latest = 0;

// Captions and URLs are strangers' text, so they only ever go into textContent and title.
function card(hit) {
  const item = byId("card").content.cloneNode(true);
  const image = item.querySelector("img");
  if (hit.width) image.src = `api/images/${encodeURIComponent(hit.key)}`;
  image.hidden = !hit.width;
  item.querySelector(".score").textContent = hit.score?.toFixed(3) ?? "";
  item.querySelector(".caption").textContent = hit.caption ?? hit.url;
  const button = item.querySelector("button");
  button.title = [hit.caption, hit.url].filter(Boolean).join("\n");
  button.onclick = () => go({ like: hit.key }).then(() => focusCard(0));
  return item;
}

// The address holds the query, so Back, reload and bookmarks work.
async function show() {
  const turn = ++latest;
  const state = new URLSearchParams(location.search);
  const [text, like] = [state.get("text"), state.get("like")];
  const file = state.has("upload") ? upload : null;
  byId("query").value = text ?? "";
  byId("among").value = state.get("among") ?? "images";
  const example = byId("example");
  example.hidden = true;
  example.onload = () => (example.hidden = turn !== latest);
  URL.revokeObjectURL(example.src);
  if (file || like) example.src = file ? URL.createObjectURL(file) : `api/images/${encodeURIComponent(like)}`;
  const searching = text || like || file;
  state.set("k", count);
  results.ariaBusy = "true";
  try {
    const started = performance.now();
    const hits = searching ? await request(`api/search?${state}`, file ? { method: "POST", body: file } : {}) : (await info).first;
    if (turn !== latest) return;
    results.replaceChildren(...hits.map(card));
    byId("more").hidden = !searching || hits.length < count || count >= MOST_HITS;
    const found = `${hits.length} ${byId("among").value} ${text ? `for “${text}”` : "like this image"}`;
    const idle = hits.length ? "Search by text, drop an image, or pick one below." : "This dataset has no pairs.";
    say(searching ? `${found}, in ${Math.round(performance.now() - started)} ms` : idle);
  } catch (error) {
    if (turn !== latest) return;
    results.replaceChildren();
    byId("more").hidden = true;
    say(error.message, true);
  }
  results.ariaBusy = "false";
}

function go(query) {
  history.pushState(null, "", `?${new URLSearchParams({ ...query, among: byId("among").value })}`);
  count = PAGE_SIZE;
  scrollTo(0, 0);
  return show();
}

function searchWith(file) {
  if (!file) return;
  upload = file;
  go({ upload: 1 });
}

function focusCard(position) {
  results.children[position]?.querySelector("button").focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("among")) return;
  const position = [...results.children].indexOf(event.target.closest("li"));
  const columns = getComputedStyle(results).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (event.target === byId("query")) {
    if (event.key !== "ArrowDown") return;
    focusCard(0);
  } else if (event.key === "/" || event.key === "Escape" || (event.key === "ArrowUp" && position >= 0 && position < columns)) {
    byId("query").select();
  } else if (event.key.toLowerCase() === "u") {
    byId("upload").click();
  } else if (step) {
    focusCard(position < 0 ? 0 : position + step);
  } else {
    return;
  }
  event.preventDefault();
}

const info = request("api/info");
info.then(({ name, pairs, model }) => {
  document.title = `${name} · pairsift`;
  byId("about").textContent = `${name} · ${pairs.toLocaleString()} pairs · ${model}`;
});
byId("search").onsubmit = (event) => {
  event.preventDefault();
  go({ text: byId("query").value.trim() });
};
byId("among").onchange = () => go(Object.fromEntries(new URLSearchParams(location.search)));
byId("choose").onclick = () => byId("upload").click();
byId("upload").onchange = (event) => {
  searchWith(event.target.files[0]);
  event.target.value = "";
};
byId("more").onclick = () => {
  const shown = count;
  count += PAGE_SIZE;
  show().then(() => focusCard(shown));
};
addEventListener("keydown", onKey);
addEventListener("popstate", show);
addEventListener("paste", (event) => searchWith(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  searchWith(event.dataTransfer.files[0]);
});
show();
