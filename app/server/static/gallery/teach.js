// The ranking of a probe that is learnt from the marks.
import { asJson, byId, counted, element, number, request } from "../common.js";
import { current, go, query } from "./address.js";
import { fill } from "./cards.js";
import { allMarks, clearMarks } from "./marks.js";
import { showProblem } from "./problems.js";
import { showCommand, showMore, shownCount } from "./widgets.js";

const PAGE = 24;

export function load(state) {
  const asked = query({ filters: state.filters, descending: state.order === "desc", k: shownCount(state, PAGE) });
  return request(`api/probe?${asked}`, asJson(allMarks()));
}

function summary({ wanted, unwanted, ranking, passing, auc, fewest_of_each: fewest }) {
  const marked = `${number(wanted.length)} wanted and ${number(unwanted.length)} not.`;
  if (!ranking) return `To teach a filter, go to Pairs and mark images with ✓ and ✕. One of each is enough to start. So far: ${marked}`;
  const quality = auc === undefined ? `The score command needs ${fewest} of each.` : `Cross-validated AUC ${auc.toFixed(2)}.`;
  return `${marked} It would keep ${counted(passing, "pair")}. ${quality}`;
}

export function show(state, lesson) {
  const hasMarks = lesson.wanted.length + lesson.unwanted.length > 0;
  byId("lesson").textContent = summary(lesson);
  byId("save").hidden = byId("forget").hidden = byId("marked").hidden = !hasMarks;
  byId("learnt").hidden = byId("teach-command").hidden = !lesson.ranking;
  byId("teach-direction").textContent = state.order === "desc" ? "↓ Most wanted first" : "↑ Least wanted first";
  showCommand(byId("teach-command"), "Commands that apply the saved labels", lesson.command);
  for (const name of ["doubtful", "ranking", "wanted", "unwanted"]) fill(byId(name), lesson[name] ?? []);
  showMore(byId("teach-more"), { asked: shownCount(state, PAGE), found: lesson.ranking?.length ?? 0, page: PAGE, advice: "Score the dataset to see all." });
}

async function save() {
  try {
    const href = URL.createObjectURL(new Blob([await request("api/labels", asJson(allMarks()))], { type: "text/csv" }));
    element("a", { href, download: "labels.csv" }).click();
  } catch (error) {
    showProblem(error, save);
  }
}

byId("save").onclick = save;
byId("forget").onclick = () => confirm("Take the marks off all images?") && clearMarks();
byId("teach-direction").onclick = () => go({ order: current().order === "desc" ? "asc" : "desc" }, { replace: true });
