// The chosen step, in full.

function partView(part) {
  let view;
  if (part.beside) view = el("div.beside", part.beside.map(partView));
  else if (part.fields) view = fieldsView(part.fields);
  else if ("request" in part) view = requestView(run.requests[part.request]);
  else if ("message" in part) view = (part.bare ? bodyView : messageView)(run.messages[part.message]);
  else if ("code" in part) view = folded("code", part.code);
  else view = folded(part.quiet ? "prose.quiet" : "prose", part.text);
  return el("div.stack", part.label && el("div.label", part.label), view);
}

/** All the text that a part adds to the run. What a request only repeats is found where it began. */
function wordsIn(part) {
  if (part.beside) return part.beside.map(wordsIn).join("\n");
  if (part.fields) return part.fields.flat().join("\n");
  if ("message" in part) return wordsOf(run.messages[part.message]);
  if (!("request" in part)) return part.code ?? part.text;
  return run.requests[part.request].only.map((index) => wordsOf(run.messages[index])).join("\n");
}

function sectionView(section) {
  return el(`section.is-${section.tone}`,
    el("h3", section.tone === "ours" && el("span.brand", "glassloop"), marked(section.title)),
    el("div.stack", section.parts.map(partView)));
}

function detailView(row) {
  const path = [`Turn ${row.turn.number}`];
  for (let inner = row; inner.above; inner = inner.above) path.splice(1, 0, inner.agent);
  if (row.number) path.push(`step ${row.number}`);
  const facts = row.facts.map(([name, value]) => el("div", el("dt", name), el("dd", value)));
  return [
    el("hgroup",
      el("p", path.join("  ›  ")),
      el(`h2.is-${row.problem ? "bad" : row.kind}`, el("span.dot"), row.title, row.kind !== row.title && el("small", row.kind))),
    el("dl.facts", facts),
    ...row.sections.map(sectionView),
    row.sections.length ? "" : el("p.prose.quiet", "This step only chose where the run went next."),
  ];
}
