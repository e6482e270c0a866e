// What the keys and the mouse do, and the page's start.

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
  const drawn = event.target.closest(DRAWN);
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
if (rows.length) followAddress();
else notice.textContent = "No step of this thread is stored, and it has no messages.";
search.disabled = byId("enlarge").disabled = !rows.length;
list.focus({ preventScroll: true });
