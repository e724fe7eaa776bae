// One pair, in a dialog over the view.
import { byId, copyable, counted, element, request } from "../common.js";
import { current, follow, go } from "./address.js";
import { cardItem, cardOf, picture, reveal, searchLike, shortened } from "./cards.js";
import { markButtons, showMarks } from "./marks.js";
import { onlyLatest } from "./problems.js";

const dialog = byId("detail");
const latest = onlyLatest();
// The pair in the dialog, and the card in the view that it belongs to.
export let openCard = null;
let origin = null;

const section = (title, ...children) => element("section", {}, element("h2", {}, title), ...children);

function captionItem(pair, own) {
  const text = element("span", { dir: "auto" }, pair.caption ?? element("i", {}, "No caption"));
  const score = pair.values.similarity && element("small", { title: "similarity" }, shortened(pair.values.similarity));
  const link = pair.key !== own.key && follow(element("a", { title: "Show this pair's columns" }, "columns"), { pair: pair.key }, { replace: true });
  return element("li", { ariaCurrent: pair.key === own.key }, text, element("span", { className: "aside" }, link, score));
}

function body({ card, captions, caption_count: count, columns }, copies) {
  const stage = element(card.blurred ? "button" : "div", { className: "stage", onclick: () => reveal(stage, card) }, picture(card));
  const like = element("button", { className: "primary", onclick: () => searchLike(card) }, "More like this");
  const rows = Object.entries(columns).flatMap(([name, value]) => [element("dt", {}, name), element("dd", { dir: "auto" }, value ?? element("i", {}, "empty"))]);
  const title = counted(count, "caption") + (count > captions.length ? `, of which these are the first ${captions.length}` : "");
  const facts = [
    element("div", { className: "toolbar" }, like, ...markButtons(card, true)),
    section(title, element("ul", { id: "captions" }, ...captions.map((pair) => captionItem(pair, card)))),
    section(/^https?:/i.test(card.path) ? "URL" : "Path", copyable(card.path, "path or URL")),
    section("Copies and near-copies", copies),
    section("Columns", element("dl", {}, ...rows)),
  ];
  return [stage, element("div", { className: "about" }, ...facts)];
}

function neighbour(step) {
  const item = step > 0 ? origin?.nextElementSibling : origin?.previousElementSibling;
  return origin?.isConnected && cardOf(item) ? item : null;
}

export function move(step) {
  if (neighbour(step)) go({ pair: cardOf(neighbour(step)).key }, { replace: true });
}

// To be called again once the view has its cards.
export function findOrigin() {
  const key = current().pair;
  const items = [document.activeElement.closest("main .card"), neighbour(1), neighbour(-1), origin, ...document.querySelectorAll("main .card")];
  origin = items.find((item) => item?.isConnected && cardOf(item).key === key) ?? origin;
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
}

export async function showDetail(key) {
  openCard = null;
  byId("detail-body").replaceChildren();
  if (!key) {
    latest(Promise.resolve());
    if (!dialog.open) return;
    dialog.close();
    return origin?.querySelector(".open").focus();
  }
  findOrigin();
  if (!dialog.open) dialog.showModal();
  const [address, copies] = [`api/pairs/${encodeURIComponent(key)}`, element("div", { id: "copies" }, "Looking…")];
  try {
    const details = await latest(request(address));
    openCard = details.card;
    byId("detail-body").replaceChildren(...body(details, copies));
    showMarks();
    const found = await latest(request(`${address}/copies`));
    copies.replaceChildren(found.length ? element("ol", { className: "cards small" }, ...found.map(cardItem)) : "None found.");
    showMarks();
  } catch (error) {
    (openCard ? copies : byId("detail-body")).replaceChildren(element("p", { className: "error", role: "alert" }, error.message));
  } finally {
    if (!dialog.contains(document.activeElement) || document.activeElement.disabled) byId("close").focus();
  }
}

// Closing undoes the opening, so that Back does not then open the pair again.
function close() {
  if (history.state?.isOverView) history.back();
  else go({ pair: "" }, { replace: true });
}

byId("close").onclick = close;
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
dialog.onclick = (event) => event.target === dialog && close();
dialog.oncancel = (event) => {
  if (event.cancelable) event.preventDefault();
  close();
};
