// Choosing a step, by mouse, keyboard, search or address.

const [list, detail, search, notice] = ["steps", "detail", "search", "notice"].map(byId);
let chosen;
/** The first mark of each match in the chosen step. */
let marks = [];
/** What was on show when typing in the search box began. */
let place = null;
/** Steps that are walked through one after another make one entry in the browser's history. */
let isWalking = false;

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
}

/** Show a step, and put it in the address. */
function choose(row, walks = false) {
  if (!row) return;
  show(row);
  record(walks);
}

function record(walks = false) {
  place = null;
  if (rowAt(location.hash) === chosen) return;
  history[walks && isWalking ? "replaceState" : "pushState"](null, "", chosen.address);
  isWalking = walks;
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
  byId("found").value = count ? counted(count, "step") : sought ? "no match" : "";
  search.ariaInvalid = Boolean(sought) && !count;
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

const turnBy = (by) => choose(turns[turns.indexOf(chosen.turn) + by]?.rows[0]);

const ANYWHERE = {
  j: () => move(1),
  k: () => move(-1),
  n: () => choose(next((row) => row.problem)),
  p: () => choose(next((row) => row.problem, true)),
  "]": () => turnBy(1),
  "[": () => turnBy(-1),
  t: switchTheme,
  g: () => enlarge(!isEnlarged()),
  "/"() {
    enlarge(false);
    search.focus();
    search.select();
  },
  Escape() {
    if (isEnlarged()) return enlarge(false);
    if (!detail.contains(document.activeElement)) seek("");
    list.focus();
    reveal(chosen.view, list, 90);
  },
};
const OUTSIDE_THE_STEP = {
  ArrowDown: ANYWHERE.j,
  ArrowUp: ANYWHERE.k,
  PageDown: () => move(15),
  PageUp: () => move(-15),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowRight: () => (chosen.hasInner && !chosen.isOpen ? setOpen(chosen, true) : move(1)),
  ArrowLeft: () => (chosen.isOpen ? setOpen(chosen, false) : chosen.above ? choose(chosen.above) : move(-1)),
};
const IN_THE_SEARCH = { ArrowDown: ANYWHERE.j, ArrowUp: ANYWHERE.k, Enter: toMatch, Escape: ANYWHERE.Escape };

function actionFor({ target, key }) {
  if (target === search) return IN_THE_SEARCH[key];
  if (key === "Enter" && (target.matches("mark") || (target === list && sought))) return toMatch;
  if (key === "Enter" && target === list) return () => detail.focus();
  return ANYWHERE[key] ?? (detail.contains(target) || isEnlarged() ? null : OUTSIDE_THE_STEP[key]);
}

document.addEventListener("keydown", (event) => {
  const isAltGr = event.getModifierState("AltGraph"); // which some keyboards need for [ and ]
  if (!chosen || event.isComposing || ((event.ctrlKey || event.metaKey || event.altKey) && !isAltGr)) return;
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action(event);
});

document.addEventListener("click", (event) => {
  const drawn = event.target.closest("#picture .node, #picture .edge, #picture .cluster");
  const isLit = (one) => one.lit.includes(drawn.id);
  const row = drawn ? next(isLit) ?? [chosen].find(isLit) : event.target.closest(".row, .turn a, .ribbon i")?.row;
  if (!row) return;
  event.preventDefault();
  if (!drawn && row.hasInner && (row === chosen || event.target.matches(".twisty"))) setOpen(row, !row.isOpen);
  enlarge(false);
  choose(row);
  list.focus({ preventScroll: true });
  if (drawn) detail.firstChild.firstChild.scrollIntoView({ block: "nearest" }); // on a phone, it is far above
});

search.addEventListener("input", onTyping);
search.addEventListener("blur", () => place && record());
byId("theme").addEventListener("click", switchTheme);
byId("enlarge").addEventListener("click", ANYWHERE.g);
addEventListener("hashchange", followAddress);

// A picture shrinks to fit its pane, but only so far that it can still be read.
const svg = document.querySelector("#picture svg");
if (svg) document.body.style.setProperty("--natural", `${svg.viewBox.baseVal.width}px`);

for (const turn of turns) {
  list.append(listView(turn));
  byId("turns").append(turnView(turn));
}
arrange();
followAddress();
list.focus({ preventScroll: true });
