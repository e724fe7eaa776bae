// Images marked as wanted or not. They stay in this browser, apart for each dataset.
import { element } from "../common.js";
import { dataset } from "./dataset.js";

const place = () => `pairsift marks ${dataset.id}`;
const stored = () => new Map(JSON.parse(localStorage.getItem(place())));

function store(marks) {
  localStorage.setItem(place(), JSON.stringify([...marks]));
  dispatchEvent(new Event("markschanged"));
}

export const allMarks = () => [...stored().values()];
export const clearMarks = () => store(new Map());

// Marking an image in the same way again takes the mark off.
export function toggleMark({ image_id, key, uid }, wanted) {
  const marks = stored();
  if (marks.get(image_id)?.wanted === wanted) marks.delete(image_id);
  else marks.set(image_id, { key, uid, wanted });
  store(marks);
}

export function markButtons(card, withWords = false) {
  return [true, false].map((wanted) => {
    const words = wanted ? "Wanted" : "Not wanted";
    const properties = { className: `mark ${wanted ? "yes" : "no"}`, title: words, ariaLabel: words, onclick: () => toggleMark(card, wanted) };
    const button = element("button", properties, wanted ? "✓" : "✕", withWords && ` ${words}`);
    button.dataset.image = card.image_id;
    return button;
  });
}

export function showMarks() {
  const marks = stored();
  for (const button of document.querySelectorAll(".mark")) {
    button.ariaPressed = marks.get(button.dataset.image)?.wanted === button.classList.contains("yes");
  }
}

addEventListener("storage", () => dispatchEvent(new Event("markschanged")));
