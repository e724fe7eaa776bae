// The image and caption on screen, and whether they have been there long enough to be judged.
import { byId, element } from "../common.js";
import { withToken } from "./server.js";

// Longer than the gap in a double press, and shorter than anyone takes to read a caption.
const LOOK_MS = 300;
const SLOW_MS = 8000;
let images = new Map();
let latest = 0;
let timer = 0;

export const canBeJudged = () => byId("scale").ariaDisabled === "false";

export function lock() {
  clearTimeout(timer);
  byId("scale").ariaDisabled = true;
}

const load = (path) => element("img", { src: withToken(path), alt: "The image to judge" });

function markUnread() {
  const { scrollTop, clientHeight, scrollHeight } = byId("caption");
  byId("unread").classList.toggle("shown", scrollTop + clientHeight < scrollHeight - 2);
}

function offerToSkip(words, items, skip) {
  const retry = () => {
    images.delete(items[0].image);
    showPair(items, skip);
  };
  const buttons = [element("button", { onclick: retry }, "Try again"), " ", element("button", { id: "skip", onclick: skip }, "Skip this pair")];
  byId("stage").replaceChildren(element("div", { role: "alert" }, element("p", {}, words), ...buttons));
}

// Shows the first of the items, and fetches the others' images meanwhile.
export async function showPair(items, skip) {
  images = new Map(items.map(({ image }) => [image, images.get(image) ?? load(image)]));
  const [item] = items;
  const turn = ++latest;
  lock();
  byId("pair").hidden = byId("scale").hidden = !item;
  // The caption waits for its image, so that nobody judges it against the one before.
  byId("caption").textContent = "";
  byId("stage").replaceChildren(element("p", { className: "loading" }, "Loading the image…"));
  if (!item) return;
  timer = setTimeout(() => offerToSkip("The image is slow to load.", items, skip), SLOW_MS);
  const loaded = await images.get(item.image).decode().then(() => true, () => false);
  if (turn !== latest) return;
  clearTimeout(timer);
  if (!loaded) return offerToSkip("This image did not load.", items, skip);
  byId("stage").replaceChildren(images.get(item.image));
  byId("caption").textContent = item.caption;
  byId("caption").classList.toggle("long", item.caption.length > 200);
  byId("caption").scrollTop = 0;
  markUnread();
  timer = setTimeout(() => (byId("scale").ariaDisabled = false), LOOK_MS);
}

byId("caption").onscroll = markUnread;
addEventListener("resize", markUnread);
