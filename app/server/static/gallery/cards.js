import { element } from "../common.js";
import { follow, go, NO_QUERY } from "./address.js";
import { markButtons, showMarks } from "./marks.js";

const BLURRED = { unsafe: "May be unsafe", unrated: "Not rated for safety" };
const revealed = new Set();
const cards = new WeakMap();

export const cardOf = (item) => cards.get(item);
export const searchLike = (card) => go({ ...NO_QUERY, view: "pairs", like: card.key });

export function picture(card) {
  const frame = element("span", { className: "picture" });
  const missing = (words) => frame.replaceChildren(element("span", { className: "note" }, words));
  if (!card.image) missing("No stored image");
  else frame.append(element("img", { alt: "", loading: "lazy", src: card.image, onerror: () => missing("The image did not load") }));
  if (card.image && card.blurred && !revealed.has(card.image)) {
    frame.classList.add("blurred");
    frame.append(element("span", { className: "note" }, `${BLURRED[card.blurred]}. Click to show.`));
  }
  return frame;
}

// The first click on a blurred picture only shows it. Returns whether this was such a click.
export function reveal(holder, card) {
  const frame = holder.querySelector(".blurred");
  if (!frame) return false;
  revealed.add(card.image);
  frame.replaceWith(picture(card));
  return true;
}

export const shortened = (value) => (/^-?\d+\.\d{5,}$/.test(value) ? String(Number(Number(value).toPrecision(Math.max(4, value.indexOf(".") + 2)))) : value);

// Beside a threshold, a card has `exactly`: a rounded value could seem to be on the wrong side.
function facts({ score, values, exactly }) {
  const { original_width: width, original_height: height, ...rest } = values;
  const size = width && height ? [`${width} × ${height}`] : [];
  const named = Object.entries(size.length ? rest : values).map(([name, value]) => `${name} ${shortened(value ?? "is empty")}`);
  const lines = (exactly ? [exactly] : [...size, ...named]).map((text) => element("span", { title: text }, text));
  return [score !== undefined && element("b", { className: "score" }, score.toFixed(3)), ...lines];
}

export function cardItem(card) {
  const link = element("a", { className: "open", draggable: false }, picture(card), element("span", { className: "caption", dir: "auto" }, card.caption ?? card.path));
  const open = follow(link, { pair: card.key }).onclick;
  link.onclick = (event) => (reveal(link, card) ? event.preventDefault() : open(event));
  const like = element("button", { className: "like", title: "More like this", ariaLabel: "More like this", onclick: () => searchLike(card) }, "≈");
  const buttons = [like, ...markButtons(card)];
  for (const button of buttons) button.tabIndex = -1; // each has a key
  const badge = card.badge && element("span", { className: `badge ${card.badge.toLowerCase()}` }, card.badge);
  const item = element("li", { className: "card" }, link, badge, element("div", { className: "foot" }, element("span", { className: "facts" }, ...facts(card)), element("span", {}, ...buttons)));
  cards.set(item, card);
  return item;
}

// Cards that are the same as before are left alone, and the focus keeps its card, or else its place.
export function fill(list, fresh) {
  const before = [...list.children];
  const focused = before.find((item) => item.contains(document.activeElement));
  const reusable = new Map(before.map((item) => [JSON.stringify(cardOf(item)), item]));
  const items = fresh.map((card) => reusable.get(JSON.stringify(card)) ?? cardItem(card));
  list.replaceChildren(...items);
  showMarks();
  if (!focused) return;
  const same = items.find((item) => cardOf(item).key === cardOf(focused).key);
  (same ?? items[Math.min(before.indexOf(focused), items.length - 1)])?.querySelector(".open").focus({ preventScroll: true });
}
