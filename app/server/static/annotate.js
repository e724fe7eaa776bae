import { byId, request, say } from "./common.js";

const TASK_SIZE = 20;
// Every item since the page was opened, so that undo reaches into earlier tasks.
let items = [];
let position = 0;
let annotator = "";
let batch = null;
let busy = false;

async function takeTask() {
  batch = await request(`api/task?${new URLSearchParams({ annotator })}`, { method: "POST" });
  for (const item of batch.items) item.picture = Object.assign(new Image(), { id: "image", alt: "The image to judge", src: item.image });
  items = [...items.slice(-5 * TASK_SIZE), ...batch.items];
  const open = batch.items.findIndex((item) => !item.answer);
  position = open < 0 ? items.length : items.length - batch.items.length + open;
}

async function show() {
  const item = items[position];
  // The caption waits for its image, so that nobody judges it against the one before.
  await item?.picture.decode().catch(() => say("This image did not load. Reload the page.", true));
  byId("signin").hidden = true;
  byId("pair").hidden = !item;
  byId("undo").disabled = position === 0;
  byId("progress").value = item ? (position % TASK_SIZE) / TASK_SIZE : 1;
  const place = item ? `pair ${(position % TASK_SIZE) + 1} of ${TASK_SIZE} · ` : "";
  byId("counts").textContent = `${annotator} · ${place}${batch.finished} of ${batch.wanted} tasks done`;
  if (!item) return say("There is nothing left for you in this batch. Thank you.");
  byId("image").replaceWith(item.picture);
  byId("caption").textContent = item.caption; // a stranger's text
  byId("question").textContent = batch.question;
  if (!byId("scale").children.length) byId("scale").append(...batch.scale.map(choice));
}

function choice(words, index) {
  const button = document.createElement("button");
  button.append(Object.assign(document.createElement("kbd"), { textContent: index + 1 }), ` ${words}`);
  button.onclick = () => answer(index + 1);
  return button;
}

// One step at a time: a key pressed before the next pair shows is not an answer to it.
async function step(action) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    await action();
    say("");
    await show();
  } catch (error) {
    say(`Not saved: ${error.message}. Try again.`, true);
  }
  document.body.ariaBusy = busy = false;
}

function save(item, value) {
  const body = JSON.stringify({ annotator, item: item.item, answer: value });
  return request("api/answer", { method: "POST", headers: { "Content-Type": "application/json" }, body });
}

const answer = (value) =>
  items[position]?.picture.naturalWidth &&
  step(async () => {
    await save(items[position], value);
    if (position + 1 === items.length) await takeTask();
    else position++;
  });

const undo = () =>
  position > 0 &&
  step(async () => {
    await save(items[position - 1], null);
    position--;
  });

byId("name").value = localStorage.getItem("annotator") ?? "";
byId("signin").onsubmit = (event) => {
  event.preventDefault();
  localStorage.setItem("annotator", (annotator = byId("name").value.trim()));
  step(takeTask);
};
byId("undo").onclick = undo;
addEventListener("keydown", (event) => {
  if (!batch || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^[1-4]$/.test(event.key)) answer(Number(event.key));
  else if (["u", "U", "Backspace"].includes(event.key)) undo();
});
