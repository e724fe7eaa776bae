import { copyable, element, number } from "../common.js";
import { go } from "./address.js";

const MOST_SHOWN = 960;

export const shownCount = (state, page) => Math.min(MOST_SHOWN, Math.max(page, parseInt(state.shown) || 0));

// `asked` things were asked for, and `found` came.
export function showMore(holder, { asked, found, page, advice }) {
  const hadFocus = holder.contains(document.activeElement);
  if (found < asked) holder.replaceChildren();
  else if (asked >= MOST_SHOWN) holder.replaceChildren(element("p", {}, `The page shows only the first ${number(MOST_SHOWN)}. ${advice}`));
  else holder.replaceChildren(element("button", { onclick: () => go({ shown: asked + page }, { replace: true }) }, "Show more"));
  if (hadFocus) holder.previousElementSibling.children[asked - page]?.querySelector("a")?.focus({ preventScroll: true });
}

export function showCommand(holder, title, command) {
  const box = copyable(command, "command");
  holder.replaceChildren(element("details", { className: "command", open: holder.firstChild?.open }, element("summary", {}, title), box));
}

// A label over a bar that is as long as its share.
export function barRow(tag, label, count, most) {
  const row = element(tag, { className: "bar-row" }, element("span", { dir: "auto", title: label }, label), element("span", {}, number(count)));
  row.style.setProperty("--share", `${(100 * count) / most}%`);
  return row;
}
