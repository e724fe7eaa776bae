// Shows what the address says, whenever it or the dataset changes.
import { byId, counted } from "../common.js";
import { current, follow, go, NO_QUERY, remember } from "./address.js";
import { checkDataset, dataset } from "./dataset.js";
import { findOrigin, showDetail } from "./detail.js";
import * as duplicates from "./duplicates.js";
import { showFilters } from "./filters.js";
import "./keys.js";
import { allMarks, showMarks } from "./marks.js";
import * as pairs from "./pairs.js";
import { clearProblem, onlyLatest, showProblem } from "./problems.js";
import * as rejects from "./rejects.js";
import * as teach from "./teach.js";
import { keepUpload } from "./uploads.js";

// Each has `load(state)`, and `show(state, answer)`.
const VIEWS = { pairs, teach, duplicates, rejects };
const latest = onlyLatest();
// What each part of the page was last asked to show, and the list that is on screen.
const asked = {};
let onScreen = null;

function hasChanged(part, ...facts) {
  const before = asked[part];
  asked[part] = JSON.stringify(facts);
  return asked[part] !== before;
}

function emptyViews() {
  onScreen = null;
  for (const part of document.querySelectorAll(".view [data-filled]")) part.replaceChildren();
}

const listOf = ({ pair, column, shown, ...state }) => JSON.stringify([state, dataset.version]);

async function showView({ pair, column, ...state }) {
  const list = listOf(state);
  clearProblem();
  byId(state.view).ariaBusy = true;
  try {
    VIEWS[state.view].show(state, await latest(VIEWS[state.view].load(state)));
    showMarks();
    findOrigin();
    if (hasChanged("scroll", { ...state, shown: "" })) scrollTo(0, history.state?.scroll ?? 0);
    onScreen = list;
  } catch (error) {
    if (onScreen !== list) emptyViews(); // a failure to get more leaves what is there
    delete asked.view;
    showProblem(error, render);
  }
  byId(state.view).ariaBusy = false;
}

function render() {
  if (!dataset) return;
  const state = current();
  if (!Object.hasOwn(VIEWS, state.view)) return go({ view: "pairs" }, { replace: true });
  if (hasChanged("tab", state.view, dataset.id)) emptyViews();
  const typedEarly = !asked.query && !state.text;
  if (hasChanged("query", state.text, state.like, state.upload) && !typedEarly) byId("query").value = state.text;
  for (const tab of byId("tabs").children) {
    follow(tab, { view: tab.dataset.view }).ariaCurrent = tab.dataset.view === state.view;
    byId(tab.dataset.view).hidden = tab.dataset.view !== state.view;
  }
  byId("filters").hidden = !["pairs", "teach"].includes(state.view);
  byId("mark-count").textContent = allMarks().length || "";
  const { pair, column, ...shown } = state;
  const marks = state.view === "teach" && allMarks();
  if (hasChanged("controls", shown, dataset.version)) pairs.showControls(state);
  if (hasChanged("view", shown, marks, dataset.version)) showView(state);
  if (hasChanged("filters", state.filters, column, state.view, dataset.version)) showFilters(state);
  if (hasChanged("pair", pair, dataset.version)) showDetail(pair);
}

async function searchWith(file) {
  try {
    if (file) go({ ...NO_QUERY, view: "pairs", upload: await keepUpload(file) });
  } catch (error) {
    showProblem(error);
  }
}

function start() {
  checkDataset().catch((error) => showProblem(error, start));
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  go({ ...NO_QUERY, view: "pairs", text: byId("query").value.trim() });
};
byId("choose").onclick = () => byId("upload").click();
byId("upload").onchange = ({ target }) => searchWith(target.files[0]).then(() => (target.value = ""));
addEventListener("paste", (event) => searchWith(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  searchWith(event.dataTransfer.files[0]);
});
// The first click of a double click changes what lies under the pointer, so the second is not meant for it.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || event.target.closest("#previous, #next, summary")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
// Just after Back, the list on screen is still that of the entry which was left.
addEventListener("scrollend", () => onScreen && onScreen === listOf(current()) && remember({ scroll: scrollY }));
addEventListener("popstate", render);
addEventListener("navigated", ({ detail }) => {
  if (detail.again) delete asked.view;
  render();
});
addEventListener("markschanged", () => {
  showMarks();
  render();
});
addEventListener("datasetchanged", () => {
  document.title = `${dataset.name} · pairsift`;
  byId("about").textContent = `${dataset.name} · ${counted(dataset.pairs, "pair")} · ${dataset.model}`;
  delete asked.view;
  delete asked.filters;
  render();
});
history.scrollRestoration = "manual";
start();
