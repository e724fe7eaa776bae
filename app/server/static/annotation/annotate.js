// One annotator's page. The server decides everything, and each reply says what to show.
import { byId, copyable, element, number, say } from "../common.js";
import { canBeJudged, lock, showPair } from "./pair.js";
import { callPatiently } from "./server.js";

const POLL_MS = 3000;
const DOUBLE_PRESS_MS = 400;
const SAVING = { slow: "Saving…", failed: "Not saved." };
const LOADING = { slow: "Loading…", failed: "" };
const ENDINGS = {
  waiting: ["Nothing to judge just now", "Other people are on the remaining pairs. If any needs another opinion, it will appear here."],
  done: ["You have finished. Thank you!", "There is nothing left for you in this batch."],
  stopped: ["Thank you", "Too many of your answers differ from the known ones for us to give you more. If that seems wrong, tell the person who sent you this link."],
};
let work = null;
let isBusy = false;
let actedAt = -Infinity;
let polling = 0;

function showEnding({ status, code }) {
  const [title, text] = ENDINGS[status];
  const last = code ? [element("p", {}, "Your completion code is:"), copyable(code, "completion code")] : [element("p", {}, text)];
  byId("rest").replaceChildren(element("h1", {}, title), ...last);
}

function show(reply) {
  const { annotator, answered, left, items, status, last, notice, code } = reply;
  const isNew = JSON.stringify([status, code]) !== JSON.stringify([work?.status, work?.code]);
  work = reply;
  say(notice ?? "");
  byId("counts").replaceChildren(element("b", { className: "keys" }, `${annotator} · `), `${number(answered)} done`, left ? `, about ${number(left)} to go` : "");
  byId("progress").value = answered / (answered + left || 1);
  byId("undo").disabled = !last;
  byId("rest").hidden = status === "working";
  if (status !== "working" && isNew) showEnding(reply);
  // A pair can come into doubt again, so an idle page keeps asking.
  if (status !== "working" && !code) polling = setTimeout(() => send("work", {}, LOADING), status === "waiting" ? POLL_MS : 10 * POLL_MS);
  showPair(items, skip);
}

async function send(action, body, signs) {
  if (isBusy) return;
  isBusy = true;
  clearTimeout(polling);
  lock();
  try {
    show(await callPatiently(`api/${action}`, body, signs));
  } catch (error) {
    say(`${signs.failed} ${error.message}`, true);
  }
  isBusy = false;
}

// A press that comes too soon is not kept for the next pair, which its author has not seen.
function act(isPossible, action, body) {
  const isDouble = performance.now() - actedAt < DOUBLE_PRESS_MS;
  if (isPossible && !isBusy) {
    actedAt = performance.now();
    send(action, body, SAVING);
  } else if (!isDouble && !byId("status").classList.contains("error")) {
    say(isBusy ? "Still saving your last answer. That press was not counted." : "That press was not counted. Wait until you have seen the pair.");
  }
}

const answer = (value) => work?.items.length && act(canBeJudged(), "answer", { item: work.items[0].item, answer: value });
const skip = () => send("skip", { item: work.items[0].item }, SAVING);
const undo = () => work?.last && act(performance.now() - actedAt >= DOUBLE_PRESS_MS, "undo", { item: work.last });

function showInstructions({ question, scale, checks }) {
  byId("title").textContent = byId("question").textContent = question;
  byId("checks").textContent = checks;
  byId("meanings").append(...scale.map(({ words, meaning }) => element("li", {}, element("b", {}, words), `: ${meaning}.`)));
  const choice = ({ words, meaning }, index) =>
    element("button", { title: meaning, onclick: () => answer(index + 1) }, element("kbd", { className: "keys" }, index + 1), ` ${words}`);
  byId("scale").append(...scale.map(choice));
  byId("help").disabled = false;
}

async function start() {
  try {
    showInstructions(await callPatiently("api/instructions", null, LOADING));
  } catch (error) {
    byId("signin").hidden = error.status !== 428;
    return error.status === 428 ? byId("participant").focus() : say(error.message, true);
  }
  await send("work", {}, LOADING);
  if (work?.status === "working" && !work.answered) byId("instructions").showModal();
}

byId("signin").onsubmit = (event) => {
  event.preventDefault();
  const query = new URLSearchParams(location.search);
  query.set("participant", byId("participant").value.trim());
  location.replace(`?${query}`);
};
byId("undo").onclick = undo;
byId("help").onclick = () => byId("instructions").showModal();
// The button that closes the instructions can lie over an answer.
byId("instructions").onclose = () => work && !isBusy && showPair(work.items, skip);
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault(); // or a focused button is pressed again and again
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !work || byId("instructions").open) return;
  if (/^[1-4]$/.test(event.key)) answer(Number(event.key));
  else if (["u", "U", "Backspace"].includes(event.key)) undo();
});
start();
