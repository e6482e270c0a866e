// The list of steps, and the turns above it.

const OPEN_UP_TO = 60;
const RIBBON_PIECES = 80;

const { rows, turns } = run;
const byAddress = new Map();
const rowAt = (address) => byAddress.get(address.toLowerCase());

for (const turn of turns) {
  turn.rows = rows.slice(turn.first, turn.end);
  turn.rows.forEach((row, offset) => {
    const above = rows[row.parent ?? -1];
    Object.assign(row, { index: turn.first + offset, turn, above, depth: above ? above.depth + 1 : 0 });
    locate(row);
    if (above) Object.assign(above, { hasInner: true, isOpen: turn.rows.length <= OPEN_UP_TO });
    for (let outer = above; outer && row.problem; outer = outer.above) outer.hasProblem = true;
  });
}

/** Give a row its path, such as Turn 2 › step 3 › search, and the address that spells it. */
function locate(row) {
  const outer = row.above?.path ?? [`Turn ${row.turn.number}`];
  const name = row.kind === "input" ? row.above && "input" : !row.begins_step && row.title;
  const path = [...outer, row.number && `step ${row.number}`, name].filter(Boolean);
  const spell = (part) => encodeURIComponent(part.toLowerCase().replace(/[^\p{L}\p{M}\p{N}_]+/gu, " ").trim().replaceAll(" ", "-"));
  const spelled = (parts) => `#${parts.map(spell).join("/")}`;
  const namesake = rowAt(spelled(path));
  do {
    row.path = namesake ? path.with(-1, `${path.at(-1)} (${++namesake.namesakes})`) : path;
    row.address = spelled(row.path);
  } while (rowAt(row.address));
  row.namesakes = 1;
  byAddress.set(row.address.toLowerCase(), row);
}

function tagsOf(row) {
  const tagged = row.sections.filter((section) => section.tag);
  return [...Map.groupBy(tagged, (section) => section.tag)].map(([tag, all]) =>
    el(`span.tag.is-${all[0].tone}`, all.length > 1 ? `${tag} ×${all.length}` : tag));
}

const toneOf = (row) => (row.problem ? "bad" : row.waits ? "pause" : row.sections.length ? row.kind : "silent");

function rowView(row) {
  const view = el(`div.row.is-${toneOf(row)}.${row.hasProblem ? "holds-problem" : ""}`,
    el(row.hasInner ? "span.twisty" : "span.dot"),
    el("b", titleView(row.title), row.begins_step && el("small", ` ${row.number}`)),
    written("span.summary", row.summary),
    tagsOf(row),
    el("time", row.time));
  Object.assign(view, { id: `row-${row.index + 1}`, role: "treeitem", ariaLevel: row.depth + 1, row });
  view.style.setProperty("--depth", row.depth);
  row.shownIn = [view];
  return (row.view = view);
}

function listView(turn) {
  const date = el("span", new Date(turn.started).toLocaleString());
  const heading = el("div.heading", `Turn ${turn.number}`, date);
  heading.ariaHidden = true;
  turn.list = el("div", heading, turn.rows.map(rowView));
  turn.rows[0]?.shownIn.push(date);
  return Object.assign(turn.list, { role: "group", ariaLabel: `Turn ${turn.number}` });
}

/** Show the rows that are open or, during a search, those that match and all that lead to them. */
function arrange() {
  for (const row of rows) {
    row.isShown = sought ? row.matches : !row.above || (row.above.isShown && row.above.isOpen);
    for (let outer = row.above; outer && row.matches; outer = outer.above) outer.isShown = true;
  }
  for (const row of rows) {
    row.view.hidden = !row.isShown;
    if (row.hasInner) row.view.ariaExpanded = rows[row.index + 1].isShown || (Boolean(sought) && row.isShown);
  }
  for (const turn of turns) turn.list.hidden = !turn.rows.some((row) => row.isShown);
}

/** A turn's steps side by side, as wide as they were long. In a long turn, a piece holds several. */
function ribbonView(turn) {
  const leaves = turn.rows.filter((row) => !row.hasInner && row.kind !== "input");
  const size = Math.ceil(leaves.length / RIBBON_PIECES);
  const pieces = [...Map.groupBy(leaves, (_, index) => Math.floor(index / size)).values()];
  const total = leaves.reduce((sum, row) => sum + row.seconds, 0);
  const ribbon = el("div.ribbon", pieces.map((own) => {
    const longest = own.reduce((one, other) => (other.seconds > one.seconds ? other : one));
    const row = own.find((one) => one.problem || one.waits) ?? longest;
    const piece = Object.assign(el(`i.is-${toneOf(row)}`), { row, title: `${row.title}  ${row.time}` });
    piece.style.flexGrow = total ? (100 * own.reduce((sum, one) => sum + one.seconds, 0)) / total : 1;
    for (const one of own) one.piece = piece;
    return piece;
  }));
  ribbon.ariaHidden = true;
  return ribbon;
}

function turnView(turn) {
  const problems = turn.rows.filter((row) => row.problem);
  const last = turn.rows.findLast((row) => row.waits) ?? turn.rows.at(-1);
  const about = (row, view) => {
    row?.shownIn.push(view); // a search for its text leads to that row
    return view;
  };
  const link = (name, row, ...children) => about(row, Object.assign(el(`a.${name}`, ...children), row && { row, href: row.address }));
  turn.view = el(`div.turn.is-${turn.tone}`,
    link("question", turn.rows[0], el("span.number", `Turn ${turn.number}`), written("span", turn.question)),
    about(last, el("div.spent", turn.spent)),
    el("div.ending",
      link("outcome", last, turn.outcome),
      problems.length && !(problems[0] === last && turn.tone === "bad") && link("problem", problems[0],
        el("b", problems.length > 1 ? `First of ${problems.length} problems` : "Problem"), problems[0].problem)),
    ribbonView(turn),
    turn.next && about(last, el("div.next", turn.next)),
    turn.agents.length && about(last, el("ul.agents", turn.agents.map((line) => el("li", line)))));
  return turn.view;
}
