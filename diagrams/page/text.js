// The run, and the only ways that its text enters the page: as text nodes, never as markup.
// The page's scripts are joined into one module, in the order that document.py lists.

const run = JSON.parse(document.getElementById("run").textContent);
const byId = (id) => document.getElementById(id);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const FOLD_LINES = 12;
const FOLD_CHARACTERS = 1200;
const MAX_MARKS = 200;

/** What is being searched for, as a regular expression; or null. */
let sought = null;

/** An element, from "tag.class.class" and its children. Those that are empty are left out. */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function button(name, action, ...children) {
  const element = el(`button.${name}`, ...children);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

/** Text, with what is being searched for marked. */
function marked(text) {
  const pieces = [];
  for (let match; pieces.length < 2 * MAX_MARKS && (match = sought?.exec(text)); ) {
    pieces.push(text.slice(0, match.index), el("mark", match[0]));
    text = text.slice(match.index + match[0].length);
  }
  return [...pieces, text];
}

/** Text of any length. A long one is folded, unless the search has a match in the fold. */
function folded(name, text) {
  const head = text.slice(0, FOLD_CHARACTERS).split("\n", FOLD_LINES).join("\n");
  const rest = text.slice(head.length);
  if (rest.length < 80 && !rest.includes("\n")) return el(`div.${name}`, marked(text));

  const lines = text.split("\n").length;
  const size = lines > FOLD_LINES ? counted(lines, "line") : counted(text.length, "character");
  const body = el("div");
  const toggle = button("more", () => show(toggle.ariaExpanded !== "true"));
  function show(all) {
    body.replaceChildren(...marked(all ? text : `${head} …`));
    toggle.textContent = all ? "Fold" : `Show all ${size}`;
    toggle.ariaExpanded = all;
  }
  show(Boolean(sought?.test(text) && !sought.test(head)));
  return el(`div.${name}`, body, toggle);
}

/** A disclosure whose content is made only when it is opened. */
function disclosure(summary, content, isOpen = false) {
  const details = el("details", el("summary", summary));
  const fill = () => details.childElementCount === 1 && details.append(el("div.stack", content()));
  details.addEventListener("toggle", fill);
  if ((details.open = isOpen)) fill();
  return details;
}

function fieldsView(fields) {
  return el("dl.fields", fields.flatMap(([name, value]) => [
    el("dt", marked(name)),
    el("dd", folded("value", value)),
  ]));
}

/** A message's text and calls. */
function bodyView(message) {
  const isData = message.role === "result" || message.role === "error";
  const calls = (message.calls ?? []).map((call) =>
    el("div.call", el("b", marked(call.name)), call.fields.length && fieldsView(call.fields)));
  if (!message.text && !calls.length) {
    return [el("div.prose.quiet", message.role === "missing" ? "No longer stored." : "Empty.")];
  }
  return [message.text && folded(isData ? "code" : "prose", message.text), ...calls];
}

function messageView(message, state = "", body = bodyView(message)) {
  const thinking = () => folded("prose.quiet", message.thinking);
  return el(`div.message.${state}`,
    el(`div.role.is-${message.role}`, message.role, state && el("i", state)),
    el("div.stack",
      message.ours && el("span.brand", "glassloop"),
      message.name && el("div.label", marked(message.name)),
      message.thinking && disclosure("thinking", thinking, sought?.test(message.thinking)),
      body));
}

/** All the text of a message, to search in. */
function wordsOf(message) {
  const calls = (message.calls ?? []).flatMap((call) => [call.name, ...call.fields.flat()]);
  return [message.name, message.text, message.thinking, ...calls].join("\n");
}
