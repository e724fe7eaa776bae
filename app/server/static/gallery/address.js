// The address holds all that the page shows, so Back, reload and bookmarks work.
const DEFAULTS = { view: "pairs", text: "", like: "", upload: "", among: "images", sort: "", order: "desc", column: "", reason: "", shown: "", pair: "" };
export const NO_QUERY = { text: "", like: "", upload: "" };

function parsedFilter(text) {
  try {
    const [column, test, value = ""] = JSON.parse(text);
    return [[column, test, value].map(String)];
  } catch {
    return [];
  }
}

export function current() {
  const given = new URLSearchParams(location.search);
  const state = Object.fromEntries(Object.entries(DEFAULTS).map(([name, value]) => [name, given.get(name) ?? value]));
  return { ...state, filters: given.getAll("filter").flatMap(parsedFilter) };
}

// For an address or a request. Empty values are left out.
export function query({ filters = [], ...rest }) {
  const entries = Object.entries(rest).filter(([, value]) => value !== "");
  return new URLSearchParams([...entries, ...filters.map((filter) => ["filter", JSON.stringify(filter)])]);
}

// Any change but opening a pair starts from the first results again.
export function addressOf(changes) {
  const keepsList = Object.keys(changes).every((name) => ["pair", "column"].includes(name));
  const state = { ...current(), ...(keepsList ? {} : { shown: "", pair: "" }), ...changes };
  return `?${query(Object.fromEntries(Object.entries(state).filter(([name, value]) => value !== DEFAULTS[name])))}`;
}

export function remember(facts) {
  history.replaceState({ ...history.state, ...facts }, "");
}

export function go(changes, { replace = false } = {}) {
  const address = addressOf(changes);
  const isSame = address === addressOf({});
  const entry = { scroll: "pair" in changes || "filters" in changes ? scrollY : 0, isOverView: "pair" in changes && !current().pair };
  remember({ scroll: scrollY });
  if (replace || isSame) history.replaceState(history.state, "", address);
  else history.pushState(entry, "", address);
  dispatchEvent(new CustomEvent("navigated", { detail: { again: isSame } }));
}

// Makes a link that also opens in a new tab.
export function follow(link, changes, options) {
  link.href = addressOf(changes);
  link.onpointerenter = link.onfocus = () => (link.href = addressOf(changes));
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes, options);
  };
  return link;
}
