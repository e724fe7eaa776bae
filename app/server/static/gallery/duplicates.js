// The groups that `select --dedup` would find.
import { byId, counted, element, number, request } from "../common.js";
import { current } from "./address.js";
import { cardItem } from "./cards.js";
import { showCommand, showMore, shownCount } from "./widgets.js";

const PAGE = 24;

// The server answers null every few seconds while it is still looking.
export async function load(state) {
  while (current().view === "duplicates") {
    const found = await request(`api/duplicates?k=${shownCount(state, PAGE)}`);
    if (found) return found;
    byId("groups").replaceChildren();
    byId("duplicate-count").textContent = "Comparing all the images. A large dataset takes minutes, and you can use the other views meanwhile.";
  }
}

function group({ cards, images }) {
  const items = cards.map((card, position) => cardItem({ ...card, badge: position ? "Copy" : "Best" }));
  const rest = images > cards.length && element("li", { className: "rest" }, `and ${number(images - cards.length)} more`);
  return element("ol", { className: "group" }, ...items, rest);
}

export function show(state, { groups, count, copies, command }) {
  const found = `${counted(count, "group")} of copies or near-copies. Keeping the best of each would drop ${counted(copies, "image")}.`;
  byId("duplicate-count").textContent = count ? found : "No image in this dataset has a copy in it. Any that were dropped earlier are under Rejects.";
  byId("duplicates-command").hidden = !count;
  showCommand(byId("duplicates-command"), "Command that drops the copies", command);
  byId("groups").replaceChildren(...groups.map(group));
  showMore(byId("duplicates-more"), { asked: shownCount(state, PAGE), found: groups.length, page: PAGE, advice: "They are the largest groups." });
}
