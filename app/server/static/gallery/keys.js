import { byId } from "../common.js";
import { cardOf, searchLike } from "./cards.js";
import { move, openCard } from "./detail.js";
import { toggleMark } from "./marks.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };
const ON_A_CARD = { m: searchLike, y: (card) => toggleMark(card, true), n: (card) => toggleMark(card, false) };
const ON_THE_PAGE = {
  "/": () => byId("query").select(),
  escape: () => byId("query").select(),
  u: () => byId("upload").click(),
  f: () => {
    byId("panel").open = true;
    byId("column").focus();
  },
};

// Up and down lead to the nearest card of the next row, which can be in another list.
function cardBeside(item, key) {
  const all = [...document.querySelectorAll("main .card")];
  if (!item) return document.querySelector(".view:not([hidden]) .card");
  if (key === "ArrowLeft" || key === "ArrowRight") return all[all.indexOf(item) + STEPS[key]];
  const own = item.getBoundingClientRect();
  const distance = (other) => {
    const { top, left } = other.getBoundingClientRect();
    return (top - own.top) * STEPS[key] > 1 ? 10_000 * Math.abs(top - own.top) + Math.abs(left - own.left) : Infinity;
  };
  return all.map((other) => [distance(other), other]).reduce((best, each) => (each[0] < best[0] ? each : best), [Infinity])[1];
}

function actionFor({ key, target, repeat }) {
  const item = target.closest(".card");
  const card = cardOf(item) ?? openCard;
  if (target.matches("input, select") && !(target === byId("query") && key === "ArrowDown")) return null;
  if (card && ON_A_CARD[key.toLowerCase()]) return () => repeat || ON_A_CARD[key.toLowerCase()](card);
  if (byId("detail").open) return (key === "ArrowLeft" || key === "ArrowRight") && (() => move(STEPS[key]));
  if (!STEPS[key]) return ON_THE_PAGE[key.toLowerCase()];
  const next = cardBeside(item, key);
  return next ? () => next.querySelector(".open").focus() : item && key === "ArrowUp" && ON_THE_PAGE["/"];
}

addEventListener("keydown", (event) => {
  // A held Enter would open a pair and then press Close.
  const action = event.key === "Enter" && event.repeat ? () => {} : !(event.ctrlKey || event.metaKey || event.altKey) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
