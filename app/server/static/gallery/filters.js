// The side panel: the filters in use, and one column's histogram. A filter is [column, test, value].
import { byId, counted, element, request } from "../common.js";
import { current, go, query } from "./address.js";
import { dataset } from "./dataset.js";
import { onlyLatest, showProblem } from "./problems.js";
import { hideRange, isThreshold, showRange, showStaying } from "./thresholds.js";
import { barRow } from "./widgets.js";

const WORDS = { ">=": "≥", "<=": "≤", "=": "is", "!=": "is not" };
const latest = onlyLatest();

const openColumn = (state) => (Object.hasOwn(dataset.columns, state.column) ? state.column : "similarity");
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

function add(test, value = "") {
  const filter = [openColumn(current()), test, value];
  go({ filters: [...current().filters.filter((other) => !isSame(other, filter)), filter] });
  byId("column").focus({ preventScroll: true });
}

function chip(filter) {
  const [column, test, value] = filter;
  const words = `${column} ${WORDS[test] ?? test} ${value}`.trim();
  const edit = element("button", { title: words }, words);
  edit.onclick = () => {
    byId("panel").open = true;
    go({ column }, { replace: true });
  };
  const remove = element("button", { ariaLabel: `Remove the filter ${words}` }, "✕");
  remove.onclick = () => {
    go({ filters: current().filters.filter((other) => !isSame(other, filter)) });
    byId("panel").querySelector("summary").focus({ preventScroll: true });
  };
  return element("li", {}, edit, remove);
}

function showCommonest({ labels, counts }) {
  const rows = labels.map((label, position) => {
    const only = Object.assign(barRow("button", label, counts[position], counts[0]), { onclick: () => add("=", label) });
    return element("li", {}, only, element("button", { title: "Hide this value", ariaLabel: `Hide ${label}`, onclick: () => add("!=", label) }, "−"));
  });
  byId("commonest").replaceChildren(...rows);
}

function showEmpty({ empty }) {
  const choice = (words, test) => element("button", { className: "plain", onclick: () => add(test) }, words);
  const parts = [`${counted(empty, "pair has", "pairs have")} no value: `, choice("only those", "is empty"), " · ", choice("hide them", "is filled")];
  byId("empty").replaceChildren(...(empty ? parts : []));
}

export async function showFilters(state) {
  const column = openColumn(state);
  const isText = dataset.columns[column] === "text";
  byId("chips").replaceChildren(...state.filters.map(chip));
  byId("column").replaceChildren(...Object.keys(dataset.columns).sort().map((name) => new Option(name, name, false, name === column)));
  if (!byId("panel").open || byId("filters").hidden) {
    latest(Promise.resolve());
    return hideRange();
  }
  try {
    const others = state.filters.filter((filter) => isText || !isThreshold(filter, column));
    const histogram = await latest(request(`api/histogram?${query({ column, filters: others })}`));
    byId("values").hidden = !isText;
    showEmpty(histogram);
    if (!isText && histogram.counts.length) return showRange(column, histogram, state.filters);
    hideRange();
    showCommonest(histogram);
    showStaying(histogram.pairs);
  } catch (error) {
    showProblem(error, () => dispatchEvent(new Event("datasetchanged")));
  }
}

byId("panel").open = matchMedia("(min-width: 50rem)").matches;
byId("panel").ontoggle = () => dataset && showFilters(current());
byId("column").onchange = ({ target }) => go({ column: target.value }, { replace: true });
byId("text-filter").onsubmit = (event) => {
  event.preventDefault();
  add(byId("text-test").value, byId("text-value").value);
  byId("text-value").value = "";
};
