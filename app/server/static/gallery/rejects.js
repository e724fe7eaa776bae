// The rows that were not kept, by reason.
import { byId, counted, element, number, request } from "../common.js";
import { follow, query } from "./address.js";
import { cardItem } from "./cards.js";
import { dataset } from "./dataset.js";
import { barRow, showMore, shownCount } from "./widgets.js";

const PAGE = 24;

export const load = (state) => request(`api/rejects?${query({ reason: state.reason, k: shownCount(state, PAGE) })}`);

function retryAdvice({ is_transient }) {
  if (!is_transient) return "A retry cannot help: --retry-failed leaves these rows as they are.";
  return `A retry can help. Run the command that downloaded ${dataset.is_derived ? "the original dataset" : "this dataset"} again, with --retry-failed.`;
}

// A reject's URL is text and no link: nobody has seen where it leads.
function rejectItem({ caption, url, detail, similarity, original_width: width, original_height: height }) {
  const facts = [similarity !== null && `similarity ${similarity}`, width && `${width} × ${height}`, detail].filter(Boolean);
  const words = element("p", { dir: "auto" }, caption ?? element("i", {}, "No caption"));
  return element("li", { className: "reject" }, words, element("code", {}, url), element("small", {}, facts.join(" · ")));
}

function group({ kept, rows }) {
  if (!kept) return element("ol", { className: "plain-rejects" }, ...rows.map(rejectItem));
  return element("ol", { className: "group" }, cardItem({ ...kept, badge: "Kept" }), ...rows.map((row) => rejectItem({ ...row, detail: "dropped" })));
}

function explanation(chosen, examples) {
  return [
    element("h2", {}, chosen.title, " ", element("code", {}, chosen.reason)),
    element("p", {}, chosen.explanation, " ", element("b", {}, retryAdvice(chosen))),
    element("p", { className: "quiet", hidden: !examples.length }, "Rejected images are not stored. To see what a rule would drop, filter a dataset that still has them."),
  ];
}

export function show(state, { reasons, chosen, examples }) {
  const share = `${number(dataset.rejects)} of ${counted(dataset.rejects + dataset.pairs, "row")} ${dataset.rejects === 1 ? "was" : "were"} not kept.`;
  byId("reject-count").textContent = chosen ? share : "Every row was kept.";
  const hadFocus = byId("reasons").contains(document.activeElement);
  const links = reasons.map(({ reason, title, rows }) =>
    Object.assign(follow(barRow("a", title, rows, reasons[0].rows), { reason }), { ariaCurrent: reason === chosen.reason }),
  );
  byId("reasons").replaceChildren(...links);
  if (hadFocus) byId("reasons").querySelector("[aria-current=true]")?.focus();
  byId("reason").replaceChildren(...(chosen ? explanation(chosen, examples) : []));
  byId("rejected").replaceChildren(...(examples ?? []).map(group));
  showMore(byId("rejects-more"), { asked: shownCount(state, PAGE), found: examples?.length ?? 0, page: PAGE, advice: "The sql command can list them all." });
}
