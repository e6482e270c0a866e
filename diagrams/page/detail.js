// The chosen step, in full.

function partView(part) {
  let view;
  if (part.beside) view = el("div.beside", part.beside.map(partView));
  else if (part.fields) view = fieldsView(part.fields, part.whole ? written : folded);
  else if ("request" in part) view = requestView(run.requests[part.request]);
  else if ("message" in part) view = (part.bare ? bodyView : messageView)(run.messages[part.message]);
  else if ("code" in part) view = folded("div.code", part.code);
  else view = folded(part.quiet ? "div.prose.quiet" : "div.prose", part.text);
  return el("div.stack", part.label && el("div.label", part.label), view);
}

function sectionView(section) {
  return el(`section.is-${section.tone}`,
    el("h3", section.tone === "ours" && el("span.brand", "glassloop"), section.title),
    el("div.stack", section.parts.map(partView)));
}

function detailView(row) {
  const facts = row.facts.map(([name, value]) => el("div", el("dt", name), el("dd", value)));
  return el("div",
    el("hgroup",
      el("p", row.path.flatMap((name, index) => [index && " › ", titleView(name)])),
      el(`h2.is-${row.problem ? "bad" : row.kind}`, el("span.dot"), titleView(row.title), row.kind !== row.title && el("small", row.kind))),
    el("dl.facts", facts),
    row.sections.map(sectionView),
    !row.sections.length && el("p.prose.quiet", "This step only chose where the run went next."));
}
