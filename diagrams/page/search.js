// Search. It reads the elements that show a step, so it finds whatever the page says about it.

const MAX_MARKS = 10_000;
const DRAWN = "#picture :is(.node, .edge, .cluster)";

/** What is being searched for, as a regular expression; or null. */
let sought = null;

function patternOf(query) {
  const words = query.split(/[\s›]+/).filter(Boolean);
  const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return words.length ? new RegExp(literal.join("[\\s›]+"), "giu") : null;
}

/** An element's text, folded or not, and where in it each text node starts. */
function read(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const starts = new Map();
  let text = "";
  for (let node; (node = walker.nextNode()); ) {
    if (node.parentElement.localName === "button") continue;
    const isRunOn = node.parentElement.matches(".rest, bdi bdi") || node.previousSibling?.localName === "bdi";
    if (!isRunOn) text += " ";
    starts.set(node, text.length);
    text += node.data;
  }
  return { text, starts };
}

function holdsMatch(row) {
  row.texts ??= [detailView(row), ...row.shownIn].map((element) => read(element).text);
  return row.texts.some((text) => text.search(sought) >= 0);
}

/** Mark the matches in an element, and open the folds around them. Gives each one's first mark. */
function markMatches(element) {
  const { text, starts } = read(element);
  const matches = [...text.matchAll(sought)].slice(0, MAX_MARKS);
  const firsts = [];
  let at = 0;
  for (const [node, start] of starts) {
    const [end, pieces] = [start + node.length, []];
    let done = start;
    for (; matches[at]?.index < end; at++) {
      const [from, to] = [Math.max(matches[at].index, start), matches[at].index + matches[at][0].length];
      const mark = Object.assign(el("mark", text.slice(from, Math.min(to, end))), { tabIndex: -1 });
      pieces.push(text.slice(done, from), mark);
      firsts[at] ??= mark;
      done = to;
      if (to > end) break; // it goes on in the next node
    }
    if (pieces.length) node.replaceWith(...pieces, text.slice(done, end));
  }
  const closed = "details:has(> div mark):not([open]) > summary, .rest[hidden]:has(mark) + button";
  for (const opener of element.querySelectorAll(closed)) opener.click();
  return firsts;
}

/** Mark the nodes, boxes and edges whose labels match. Gives whether there are any. */
function markInPicture() {
  const matches = (part) => Boolean(sought) && read(part).text.search(sought) >= 0;
  return [...document.querySelectorAll(DRAWN)].filter((part) => part.classList.toggle("found", matches(part))).length > 0;
}

function unmark(element) {
  for (const mark of element.querySelectorAll("mark")) mark.replaceWith(mark.textContent);
  element.normalize();
}
