// Which step is on show, and how the address, the search and the graph follow it.

const [list, detail, search, notice] = ["steps", "detail", "search", "notice"].map(byId);
let chosen;
/** The first mark of each match in the chosen step. */
let marks = [];
/** What was on show when typing in the search box began. */
let place = null;
/** Steps that are walked through one after another make one entry in the browser's history. */
let isWalking = false;
let nextTry;

/** Scroll a pane, and never the page, as little as it takes to show something in it. */
function reveal(element, pane, margin) {
  if (!pane.contains(element ?? null)) return;
  const [inner, outer] = [element, pane].map((one) => one.getBoundingClientRect());
  const by = (start, end) => Math.min(inner[start] - outer[start] - margin, Math.max(inner[end] - outer[end] + margin, 0));
  pane.scrollBy(by("left", "right"), by("top", "bottom"));
}

function show(row, view = detailView(row), scrollTop = 0) {
  if (!row.isShown) {
    openAround(row);
    seek("");
  }
  chosen?.view.removeAttribute("aria-selected");
  for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit");
  const hadFocus = detail.contains(document.activeElement) || marks.includes(document.activeElement);
  clearMarks();
  chosen = row;
  row.view.ariaSelected = true;
  list.setAttribute("aria-activedescendant", row.view.id);
  for (const element of [...row.lit.map(byId), row.piece, row.turn.view]) element?.classList.add("lit");
  notice.textContent = "";
  detail.replaceChildren(view);
  detail.scrollTop = scrollTop;
  if (hadFocus) detail.focus({ preventScroll: true });
  if (sought) marks = [view, ...row.shownIn].map(markMatches).find((found) => found.length) ?? [];
  reveal(marks[0], detail, 60);
  reveal(row.view, list, 90);
  reveal(row.turn.view, byId("turns"), 0);
  reveal(byId(row.lit[0]), byId("picture"), 30);
  if (!sought) reveal(document.querySelector(".found"), byId("picture"), 30); // only the graph matches
}

/** Show a step, and put it in the address. */
function choose(row, walks = false) {
  if (!row) return;
  show(row);
  record(walks);
}

function record(walks = false) {
  place = null;
  clearTimeout(nextTry);
  if (rowAt(location.hash) === chosen) return;
  try {
    history[walks && isWalking ? "replaceState" : "pushState"](null, "", chosen.address);
    isWalking = walks;
  } catch { // WebKit takes 100 changes in ten seconds, and a held key makes more
    nextTry = setTimeout(record, 1000, walks);
  }
}

function followAddress() {
  const row = rowAt(location.hash);
  const nearest = rows.findLast((one) => location.hash.startsWith(`${one.address}/`));
  isWalking = false;
  show(row ?? nearest ?? chosen ?? opening());
  if (row) return;
  if (!location.hash) return history.replaceState(null, "", chosen.address);
  notice.textContent = `This page has no step at ${location.hash}. It shows ${chosen.path.join(" › ")} instead.`;
}

const opening = () => rows.find((row) => row.problem)
  ?? turns.at(-1).rows.find((row) => row.waits)
  ?? rows.findLast((row) => row.kind === "model")
  ?? rows[0];

function clearMarks() {
  if (marks.length) [detail, ...chosen.shownIn].forEach(unmark);
  marks = [];
}

/** Narrow the list to the steps that match. If none does, it stays whole. */
function seek(query) {
  clearMarks();
  if (search.value !== query) search.value = query;
  sought = patternOf(query);
  for (const row of rows) row.matches = Boolean(sought) && holdsMatch(row);
  const count = rows.filter((row) => row.matches).length;
  const drawn = markInPicture();
  byId("found").value = count ? counted(count, "step") : drawn ? "in the graph" : sought ? "no match" : "";
  search.ariaInvalid = Boolean(sought) && !count && !drawn;
  if (!count) sought = null;
  if (chosen) openAround(chosen);
  arrange();
}

function onTyping() {
  clearMarks();
  place ??= { row: chosen, view: detail.firstChild, scrollTop: detail.scrollTop };
  seek(search.value);
  if (sought) return show(place.row.matches ? place.row : rows.find((row) => row.matches));
  if (!search.value.trim() && chosen !== place.row) return show(chosen);
  openAround(place.row);
  arrange();
  show(place.row, place.view, place.scrollTop);
}

/** From the box into the step's first match, and from a match to the next one. */
function toMatch({ shiftKey: backwards }) {
  if (!sought) return;
  let mark = marks[marks.indexOf(document.activeElement) + (backwards ? -1 : 1)];
  if (!mark) {
    choose(next((row) => row.matches, backwards) ?? chosen, true);
    mark = marks.at(backwards ? -1 : 0);
  }
  mark.focus({ preventScroll: true });
  mark.scrollIntoView({ block: "center" });
}

function move(by) {
  const shown = rows.filter((row) => row.isShown);
  choose(shown[Math.max(0, Math.min(shown.indexOf(chosen) + by, shown.length - 1))], Math.abs(by) === 1);
}

/** The next row of some sort, or the previous one. It goes round at the ends. */
function next(isWanted, backwards) {
  const others = [...rows.slice(chosen.index + 1), ...rows.slice(0, chosen.index)];
  return backwards ? others.findLast(isWanted) : others.find(isWanted);
}

function openAround(row) {
  for (let outer = row.above; outer; outer = outer.above) outer.isOpen = true;
}

function setOpen(row, isOpen) {
  row.isOpen = isOpen;
  arrange();
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

const isEnlarged = () => byId("graph").classList.contains("is-large");

function enlarge(isLarge) {
  if (isLarge === isEnlarged()) return;
  byId("graph").classList.toggle("is-large", isLarge);
  byId("enlarge").textContent = isLarge ? "Close" : "Enlarge";
  for (const covered of [list, detail, byId("turns"), document.querySelector("header")]) covered.inert = isLarge;
  (isLarge ? byId("picture") : list).focus({ preventScroll: true });
  reveal(byId(chosen.lit[0]), byId("picture"), 30);
}
