// The researcher's page: how far the batch has got, each annotator's record, and their links.
import { byId, copyable, counted, element, number, say } from "../common.js";
import { call } from "./server.js";

const POLL_MS = 2000;
const DECISIONS = { "": "Automatic", true: "Trust", false: "Set aside" };
const rows = new Map();
let base = null;

const fullLink = (link) => `${base ?? new URL(".", location.href)}${link}`;

async function attempt(action) {
  try {
    await action();
    say("");
  } catch (error) {
    say(error.message, true);
  }
}

// A row is made once and then updated, so that an open menu stays open.
function newRow(name) {
  const options = Object.entries(DECISIONS).map(([value, words]) => new Option(words, value));
  const decision = element("select", { ariaLabel: `Your decision about ${name}` }, ...options);
  decision.onchange = () => attempt(async () => show(await call("api/overrule", { name, trusted: decision.value ? decision.value === "true" : null })));
  const parts = { status: element("span"), answers: element("span"), why: element("small", { className: "quiet" }), decision };
  byId("annotators").append(element("li", {}, element("b", {}, name), parts.status, parts.answers, decision, parts.why));
  rows.set(name, parts);
  return parts;
}

function show({ name, candidates, settled, judgements_wanted: wanted, without_image: unseen, annotators, open, ...rest }) {
  base = rest.base;
  document.querySelector("main").hidden = false;
  byId("batch").textContent = name;
  byId("settled").textContent = `${number(settled)} of ${counted(candidates, "pair")} settled`;
  byId("progress").value = settled / candidates;
  const remaining = wanted ? `At least ${counted(wanted, "more judgement")} needed. Nobody judges a pair twice.` : "Every pair is settled. Run pairsift verify import.";
  byId("remaining").textContent = remaining + (unseen ? ` The image of ${counted(unseen, "pair")} is missing, or did not load for someone.` : "");
  for (const record of annotators) {
    const { status, answers, why, decision } = rows.get(record.annotator) ?? newRow(record.annotator);
    Object.assign(status, { textContent: record.status, className: record.status.replace(" ", "-") });
    answers.textContent = counted(record.answers, "answer") + (record.is_active ? ", here now" : "");
    why.textContent = record.why;
    if (document.activeElement !== decision) decision.value = record.overruled ?? "";
  }
  if (open && !byId("open").firstChild) byId("open").append(element("p", {}, "The open link, for a study's participants:"), copyable(fullLink(open), "open link"));
}

async function poll() {
  if (!document.hidden) await attempt(async () => show(await call("api/progress")));
  setTimeout(poll, POLL_MS);
}

byId("invite").onsubmit = async (event) => {
  event.preventDefault();
  const link = await call("api/link", { name: byId("name").value }).then(
    (made) => copyable(fullLink(made), "link"),
    (error) => element("p", { className: "error" }, error.message),
  );
  byId("link").replaceChildren(link);
};
poll();
