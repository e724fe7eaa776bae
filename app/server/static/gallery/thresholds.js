// A histogram with two thresholds to drag, and the pairs that lie just either side of the one that moved.
import { byId, counted, element, number, request } from "../common.js";
import { current, go, query, remember } from "./address.js";
import { fill } from "./cards.js";
import { dataset } from "./dataset.js";
import { showProblem } from "./problems.js";

const TESTS = { low: ">=", high: "<" };
const SIDES = Object.keys(TESTS);
const EXAMPLES = 4;
// The open column, its bins' edges and the filters as they are drawn, which in a drag are not yet the address's.
let range = null;
let moved = "low";
let dragging = false;
let previewing = false;

export const isThreshold = ([name, test], column) => name === column && Object.values(TESTS).includes(test);
const handle = (side) => byId(`${side}-handle`);
const isSide = (side) => ([name, test]) => name === range.column && test === TESTS[side];
const valueOf = (side) => range.filters.find(isSide(side))?.[2] ?? "";
const endOf = (side) => (side === "low" ? 0 : range.edges.length - 1);

function positionOf(side) {
  const value = valueOf(side);
  const scale = dataset.columns[range.column] === "time" ? (text) => text : Number;
  return value ? Math.max(0, range.edges.findLastIndex((edge) => scale(edge) <= scale(value))) : endOf(side);
}

export function showStaying(count) {
  const share = (100 * count) / (dataset.pairs || 1);
  const rounded = share > 0 && share < 0.1 ? "under 0.1" : share > 99.9 && share < 100 ? "over 99.9" : share.toFixed(1);
  byId("staying").replaceChildren(element("b", {}, number(count)), ` of ${counted(dataset.pairs, "pair")} stay (${rounded}%)`);
}

function draw() {
  for (const side of SIDES) {
    Object.assign(handle(side), { max: range.edges.length - 1, value: positionOf(side), ariaValueText: valueOf(side) || "none" });
    byId(side).value = valueOf(side);
  }
  const [low, high] = SIDES.map(positionOf);
  [...byId("bars").children].forEach((bar, position) => bar.classList.toggle("out", position < low || position >= high));
  preview();
}

async function examples({ column, filters, pairs }, side) {
  const value = filters.find(isSide(side))?.[2];
  if (!value) return { passing: pairs };
  const others = filters.filter((filter) => !isSide(side)(filter));
  const near = (test) => request(`api/results?${query({ filters: [...others, [column, test, value]], sort: column, descending: test === "<", k: EXAMPLES })}`);
  const [below, above] = await Promise.all([near("<"), near(">=")]);
  return { value, below, above, passing: (side === "low" ? above : below).passing };
}

function showExamples(side, { value, passing, ...found }) {
  showStaying(passing);
  byId("boundary").hidden = !value;
  for (const name of value ? ["below", "above"] : []) {
    const stays = (name === "above") === (side === "low");
    byId(`${name}-title`).textContent = `${stays ? "Kept" : "Dropped"}: ${name === "above" ? "at or just above" : "just below"} ${value}`;
    byId(`${name}-title`).className = stays ? "kept" : "dropped";
    const cards = found[name].cards.map((card) => ({ ...card, exactly: card.values[range.column] }));
    fill(byId(name), name === "below" ? cards.toReversed() : cards);
  }
}

// One request at a time, and then one for wherever the threshold has got to.
async function preview() {
  if (previewing) return;
  previewing = true;
  try {
    for (let asked = null; range && asked !== range; ) {
      const side = valueOf(moved) ? moved : SIDES.find((other) => other !== moved);
      const found = await examples((asked = range), side);
      if (range?.column === asked.column) showExamples(side, found);
    }
  } catch (error) {
    showProblem(error);
  }
  previewing = false;
}

export function hideRange() {
  range = null;
  byId("range").hidden = byId("boundary").hidden = true;
  for (const name of ["below", "above"]) byId(name).replaceChildren();
}

export function showRange(column, { labels, counts, pairs }, filters) {
  if (dragging) return;
  const most = Math.max(...counts);
  const bars = counts.map((count) => {
    const bar = element("span");
    bar.style.height = count ? `max(2px, ${(100 * count) / most}%)` : "0";
    return bar;
  });
  range = { column, edges: labels, filters, pairs };
  byId("bars").replaceChildren(...bars);
  byId("axis-low").textContent = labels[0];
  byId("axis-high").textContent = labels.at(-1);
  byId("range").hidden = false;
  draw();
}

function set(side, value) {
  const filters = range.filters.filter((filter) => !isSide(side)(filter));
  moved = side;
  range = { ...range, filters: value ? [...filters, [range.column, TESTS[side], value]] : filters };
  draw();
}

// At its own end of the chart, a handle is no filter.
function slide(side, position) {
  const [least, most] = side === "low" ? [0, positionOf("high")] : [positionOf("low"), endOf("high")];
  const allowed = Math.max(least, Math.min(most, position));
  set(side, allowed === endOf(side) ? "" : range.edges[allowed]);
}

// Steps of one threshold make one entry in the history.
function commit() {
  const threshold = `${range.column} ${moved}`;
  if (JSON.stringify(range.filters) === JSON.stringify(current().filters)) return;
  go({ filters: range.filters }, { replace: history.state?.threshold === threshold });
  remember({ threshold });
}

function positionAt({ clientX }) {
  const { left, width } = byId("bars").getBoundingClientRect();
  return Math.round(((clientX - left) / width) * endOf("high"));
}

// A press takes the lower threshold, unless it is on the upper one, or nearer to it once that is set.
function sideAt(position) {
  const [toLow, toHigh] = SIDES.map((side) => Math.abs(position - positionOf(side)));
  return toHigh < toLow && (valueOf("high") || toHigh <= endOf("high") / 20) ? "high" : "low";
}

const chart = byId("chart");
chart.onpointerdown = (event) => {
  event.preventDefault();
  chart.setPointerCapture(event.pointerId);
  dragging = true;
  slide(sideAt(positionAt(event)), positionAt(event));
  handle(moved).focus({ preventScroll: true });
};
chart.onpointermove = (event) => dragging && positionAt(event) !== positionOf(moved) && slide(moved, positionAt(event));
chart.onlostpointercapture = () => {
  dragging = false;
  commit();
};
for (const side of SIDES) {
  handle(side).oninput = () => slide(side, handle(side).valueAsNumber);
  handle(side).onchange = commit;
  byId(side).onchange = () => {
    set(side, byId(side).value.trim().replace(/^(-?\d*),(\d{1,2})$/, "$1.$2"));
    commit();
  };
}
