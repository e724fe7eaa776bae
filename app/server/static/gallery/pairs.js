// The main view: all pairs, or a search's results.
import { byId, counted, element, number, request, say } from "../common.js";
import { current, go, NO_QUERY, query } from "./address.js";
import { fill, picture } from "./cards.js";
import { dataset } from "./dataset.js";
import { uploaded } from "./uploads.js";
import { showCommand, showMore, shownCount } from "./widgets.js";

const PAGE = 48;
let uploadAddress = "";

const isSearch = (state) => Boolean(state.text || state.like || state.upload);

export function showControls(state) {
  const names = isSearch(state) ? [] : Object.keys(dataset.columns).sort();
  const first = new Option(isSearch(state) ? "Best match first" : "Stored order", "");
  byId("sort").replaceChildren(first, ...names.map((name) => new Option(`By ${name}`, name, false, name === state.sort)));
  byId("sort").disabled = isSearch(state);
  byId("among").value = state.among;
  byId("direction").hidden = isSearch(state) || !state.sort;
  byId("direction").textContent = state.order === "desc" ? "↓ Highest first" : "↑ Lowest first";
}

export async function load(state) {
  const { text, like, among, filters, sort } = state;
  const file = state.upload && (await uploaded(state.upload));
  const asked = query({ text, like, among, filters, sort, descending: state.order === "desc", k: shownCount(state, PAGE) });
  return { file, ...(await request(`api/results?${asked}`, file ? { method: "POST", body: file } : {})) };
}

function summary(state, { cards, passing }) {
  if (!dataset.pairs) return "This dataset has no pairs.";
  const pool = state.filters.length ? `${number(passing)} of ${counted(dataset.pairs, "pair")}` : counted(passing, "pair");
  if (!isSearch(state)) return state.filters.length ? `${pool} pass the filters` : pool;
  const found = counted(cards.length, state.among === "images" ? "image" : "caption");
  return `${found} ${state.text ? `for “${state.text}”` : "like this image"}, from ${pool}`;
}

export function show(state, answer) {
  URL.revokeObjectURL(uploadAddress);
  const example = answer.file ? { image: (uploadAddress = URL.createObjectURL(answer.file)) } : answer.example;
  byId("example").replaceChildren(...(example?.image ? [picture(example)] : []));
  say(summary(state, answer));
  if (isSearch(state)) byId("status").append(" ", element("button", { className: "plain", onclick: () => go(NO_QUERY) }, "Clear the search"));
  showCommand(byId("pairs-command"), `Command that keeps ${isSearch(state) ? "the results shown" : "these pairs"}`, answer.command);
  fill(byId("results"), answer.cards);
  const advice = isSearch(state) ? "The search command gives up to 10,000." : "Sort or filter to see others.";
  showMore(byId("pairs-more"), { asked: shownCount(state, PAGE), found: answer.cards.length, page: PAGE, advice });
}

byId("among").onchange = ({ target }) => {
  const text = byId("query").value.trim();
  go({ among: target.value, ...(text === current().text ? {} : { ...NO_QUERY, text }) });
};
byId("sort").onchange = ({ target }) => go({ sort: target.value });
byId("direction").onclick = () => go({ order: current().order === "desc" ? "asc" : "desc" });
