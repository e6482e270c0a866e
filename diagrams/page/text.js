// The run, and the only ways that its text enters the page: as text nodes, never as markup.
// The page's scripts are joined into one module, in the order that document.py lists.

const run = JSON.parse(document.getElementById("run").textContent);
const byId = (id) => document.getElementById(id);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const FOLD_LINES = 12;
const FOLD_CHARACTERS = /^.{0,1200}/su;

/** An element, from "tag.class.class" and its children. Those that are empty are left out. */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** An element whose text reads in the direction of its own language. */
const written = (name, ...children) => Object.assign(el(name, ...children), { dir: "auto" });

/** A title such as worker[input], whose input may read in another direction. */
const titleView = (title) => el("bdi", title.split(/(?<=^[^[]*\[)(.*)(?=\]$)/).map((part, index) => (index === 1 ? el("bdi", part) : part)));

const button = (label, onclick) => Object.assign(el("button", label), { type: "button", onclick });

/** Text of any length. The end of a long one is there, but hidden until it is asked for. */
function folded(name, text) {
  const head = text.match(FOLD_CHARACTERS)[0].split("\n", FOLD_LINES).join("\n");
  const tail = text.slice(head.length);
  if (tail.length < 80 && !tail.includes("\n")) return written(name, text);

  const lines = text.split("\n").length;
  const label = `Show all ${lines > FOLD_LINES ? counted(lines, "line") : counted(text.length, "character")}`;
  const rest = Object.assign(el("span.rest", tail), { hidden: true });
  const toggle = button(label, () => {
    toggle.ariaExpanded = rest.hidden;
    toggle.textContent = rest.hidden ? "Fold" : label;
    rest.hidden = !rest.hidden;
  });
  toggle.ariaExpanded = false;
  return written(name, head, rest, toggle);
}

const disclosure = (summary, content) => el("details", el("summary", summary), el("div.stack", content));

/** A disclosure for what an earlier step shows. It is made when opened, so search finds it there. */
function repeated(summary, content) {
  const details = el("details", el("summary", summary));
  function fill() {
    details.append(el("div.stack", content()));
    if (sought) markMatches(details.lastChild);
  }
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

function fieldsView(fields, valueView = folded) {
  return el("dl.fields", fields.flatMap(([name, value]) => [el("dt", name), el("dd", valueView("div.value", value))]));
}

/** A message's text, images and calls. */
function bodyView(message) {
  const isData = message.role === "result" || message.role === "error";
  const calls = (message.calls ?? []).map((call) =>
    el("div.call", el("b", call.name), call.fields.length && fieldsView(call.fields)));
  const images = (message.images ?? []).map((src) => Object.assign(el("img"), { loading: "lazy", alt: "An image", src }));
  if (!message.text && !calls.length && !images.length) {
    return [el("div.prose.quiet", message.role === "missing" ? "No longer stored." : "Empty.")];
  }
  return [message.text && folded(isData ? "div.code" : "div.prose", message.text), ...images, ...calls];
}

function copyButton(text) {
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "The browser allows no copying here. Select the text instead.";
    }
  });
  return copy;
}

function messageView(message, state = "") {
  return el(`div.message.${state}`,
    el(`div.role.is-${message.role}`, message.role, state && el("i", state)),
    el("div.stack",
      message.ours && el("span.brand", "glassloop"),
      message.label && el("div.label", message.label),
      message.thinking && disclosure("thinking", folded("div.prose.quiet", message.thinking)),
      bodyView(message),
      message.role === "system" && copyButton(message.exact ?? message.text)));
}
