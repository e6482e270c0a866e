// Choosing a step, by mouse, keyboard, search or address.

const [list, detail, search] = ["steps", "detail", "search"].map(byId);
let chosen;

/** Scroll a pane, and never the page, as little as it takes to show something in it. */
function reveal(element, pane, margin) {
  if (!element) return;
  const [inner, outer] = [element, pane].map((one) => one.getBoundingClientRect());
  const by = (start, end) => Math.min(inner[start] - outer[start] - margin, Math.max(inner[end] - outer[end] + margin, 0));
  pane.scrollBy(by("left", "right"), by("top", "bottom"));
}

function choose(row) {
  if (!row) return;
  if (!row.isShown) {
    for (let outer = row.above; outer; outer = outer.above) outer.isOpen = true;
    seek("");
  }
  chosen?.view.removeAttribute("aria-selected");
  for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit");
  chosen = row;
  row.view.ariaSelected = true;
  list.setAttribute("aria-activedescendant", row.view.id);
  for (const element of [...row.lit.map(byId), row.piece, row.turn.view]) element?.classList.add("lit");
  detail.replaceChildren(...detailView(row));
  detail.scrollTop = 0;
  reveal(detail.querySelector("mark"), detail, 60);
  reveal(row.view, list, 90);
  reveal(row.turn.view, byId("turns"), 0);
  reveal(byId(row.lit[0]), byId("picture"), 30);
  history.replaceState(null, "", `#${row.index + 1}`);
}

function seek(words) {
  search.value = words;
  const literal = words.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  sought = literal ? new RegExp(literal, "iu") : null;
  for (let outer = chosen?.above; outer; outer = outer.above) outer.isOpen = true;
  arrange();
  byId("found").value = sought ? counted(rows.filter((row) => row.matches).length, "step") : "";
}

function move(by) {
  const shown = rows.filter((row) => row.isShown);
  choose(shown[Math.max(0, Math.min(shown.indexOf(chosen) + by, shown.length - 1))]);
}

/** The next row of some sort, or the previous one. It goes round at the ends. */
function next(isWanted, backwards) {
  const others = [...rows.slice(chosen.index + 1), ...rows.slice(0, chosen.index)];
  return backwards ? others.findLast(isWanted) : others.find(isWanted);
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

const turnBy = (by) => choose(turns[turns.indexOf(chosen.turn) + by]?.rows[0]);

const ANYWHERE = {
  j: () => move(1),
  k: () => move(-1),
  n: () => choose(next((row) => row.problem)),
  p: () => choose(next((row) => row.problem, true)),
  "]": () => turnBy(1),
  "[": () => turnBy(-1),
  t: switchTheme,
  "/": () => search.select(),
  Escape() {
    if (!detail.contains(document.activeElement)) {
      seek("");
      choose(chosen);
    }
    list.focus();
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
const IN_THE_SEARCH = {
  ArrowDown: ANYWHERE.j,
  ArrowUp: ANYWHERE.k,
  Enter: (event) => choose(next((row) => row.matches, event.shiftKey)),
  Escape: ANYWHERE.Escape,
};

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const isAltGr = event.getModifierState("AltGraph"); // which some keyboards need for [ and ]
  if (!chosen || event.isComposing || ((event.ctrlKey || event.metaKey || event.altKey) && !isAltGr)) return;
  const action = target === search ? IN_THE_SEARCH[key]
    : target === list && key === "Enter" ? () => detail.focus()
    : ANYWHERE[key] ?? (detail.contains(target) ? null : OUTSIDE_THE_STEP[key]);
  if (!action) return;
  event.preventDefault();
  action(event);
});

document.addEventListener("click", (event) => {
  const drawn = event.target.closest("#picture .node, #picture .edge, #picture .cluster");
  const row = drawn ? next((one) => one.lit.includes(drawn.id)) : event.target.closest(".row, .turn a, .ribbon i")?.row;
  if (!row) return;
  event.preventDefault();
  if (row.hasInner && (row === chosen || event.target.matches(".twisty"))) setOpen(row, !row.isOpen);
  choose(row);
  list.focus({ preventScroll: true });
});

search.addEventListener("input", () => {
  seek(search.value);
  choose(sought && !chosen?.matches ? rows.find((row) => row.matches) : chosen);
});
byId("theme").addEventListener("click", switchTheme);

const addressed = () => rows[location.hash.slice(1) - 1];
addEventListener("hashchange", () => choose(addressed()));

// A picture shrinks to fit its pane, but only so far that it can still be read.
const svg = document.querySelector("#picture svg");
if (svg) document.body.style.setProperty("--natural", `${svg.viewBox.baseVal.width}px`);

for (const turn of turns) {
  list.append(listView(turn));
  byId("turns").append(turnView(turn));
}
arrange();
choose(addressed()
  ?? rows.find((row) => row.problem)
  ?? turns.at(-1).rows.find((row) => row.waits)
  ?? rows.findLast((row) => row.kind === "model")
  ?? rows[0]);
list.focus({ preventScroll: true });
