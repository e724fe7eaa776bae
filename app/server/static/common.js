export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

// Captions and URLs are strangers' text. As children here, strings are never parsed as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export async function request(path, options) {
  let response, body;
  try {
    response = await fetch(path, options);
    body = await response.text();
  } catch {
    throw new Error("The server does not answer. Check that it is still running, and your connection.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  if (response.ok && isJson) return JSON.parse(body);
  const message = (isJson && JSON.parse(body).error) || `The server could not answer (status ${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const asJson = (value) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(value) });

export function say(message, isError = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("error", isError);
}

// Off localhost, a page served over plain HTTP has no clipboard API.
function copyButton(source, what) {
  const button = element("button", { className: "copy", ariaLabel: `Copy the ${what}` }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(source);
    const copied = await (navigator.clipboard?.writeText(source.textContent).then(() => true, () => false) ?? document.execCommand("copy"));
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}

export function copyable(text, what) {
  const code = element("code", {}, text);
  return element("div", { className: "copyable" }, code, copyButton(code, what));
}
