// What a model call was sent, and how that differs from the call before.

const LONG_STRETCH = 100;

function messagesOf(request) {
  return request.messages.flatMap(([first, last]) =>
    Array.from({ length: last - first + 1 }, (_, offset) => first + offset));
}

/** Which of a request's messages are new, and which of the last one's it lacks. */
function compare(request) {
  const before = run.requests[request.before];
  const left = new Map();
  for (const index of before ? messagesOf(before) : []) left.set(index, (left.get(index) ?? 0) + 1);
  const sent = messagesOf(request).map((index) => {
    const isNew = !left.get(index);
    if (!isNew) left.set(index, left.get(index) - 1);
    return { message: run.messages[index], isNew };
  });
  const dropped = [...left].filter(([, times]) => times).map(([index]) => run.messages[index]);
  const isReworded = sent[0]?.isNew && [sent[0].message, dropped[0]].every((m) => m?.role === "system");
  return { before, sent, oldPrompt: isReworded && dropped.shift(), dropped };
}

function changesOf(request, { before, sent, oldPrompt, dropped }) {
  if (!before) return [el("span.chip", "the first call")];
  const added = sent.filter(({ isNew }) => isNew).length - Boolean(oldPrompt);
  const names = (one) => run.toolsets[one.tools].map((tool) => tool.name);
  const only = (one, other) => names(one).filter((name) => !names(other).includes(name));
  const tools = [...only(request, before).map((n) => `+${n}`), ...only(before, request).map((n) => `−${n}`)];
  const settings = Object.keys({ ...before.settings, ...request.settings })
    .filter((key) => before.settings[key] !== request.settings[key]);
  const others = [
    oldPrompt && "system prompt changed",
    dropped.length && `${counted(dropped.length, "message")} no longer sent`,
    request.tools !== before.tools && `tools: ${tools.join(", ") || "changed"}`,
    settings.length && `settings: ${settings.join(", ")}`,
    request.model !== before.model && `model: was ${before.model}`,
  ].filter(Boolean);
  return [
    el("span", "Since the call before:"),
    added && el("span.chip.new", `+${counted(added, "message")}`),
    ...others.map((change) => el("span.chip.changed", change)),
    !others.length && el("span", added ? "all else is the same" : "nothing changed"),
  ];
}

/** A new text, with the one stretch marked in which it differs from the old. */
function differenceView(old, now) {
  const [a, b] = [old, now].map((text) => text.split(/(\s+)/));
  const shortest = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shortest && a[start] === b[start]) start++;
  while (end < shortest - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  const piece = (words, from, to) => marked(words.slice(from, to).join(""));
  return el("div.prose",
    piece(b, 0, start),
    el("del", piece(a, start, a.length - end)),
    el("ins", piece(b, start, b.length - end)),
    piece(b, b.length - end));
}

/** Messages behind one line. Of a long stretch, each hundred opens by itself. */
function stretchView(messages, summary, state) {
  const part = (from) => disclosure(
    `${from + 1} to ${Math.min(from + LONG_STRETCH, messages.length)}`,
    () => messages.slice(from, from + LONG_STRETCH).map((message) => messageView(message, state)));
  return disclosure(summary, () => messages.length > LONG_STRETCH
    ? messages.flatMap((_, index) => (index % LONG_STRETCH ? [] : [part(index)]))
    : messages.map((message) => messageView(message, state)));
}

function sentView({ before, sent, oldPrompt, dropped }) {
  const stretches = [];
  for (const { message, isNew } of sent) {
    if (stretches.at(-1)?.isNew !== isNew) stretches.push({ isNew, messages: [] });
    stretches.at(-1).messages.push(message);
  }
  const newView = (message) => (oldPrompt && message === sent[0].message
    ? messageView(message, "changed", differenceView(oldPrompt.text, message.text))
    : messageView(message, before ? "new" : ""));
  return [
    ...stretches.flatMap(({ isNew, messages }) => {
      if (isNew) return messages.map(newView);
      const hasPrompt = messages[0].role === "system";
      const rest = messages.length - hasPrompt;
      const what = [hasPrompt && "the system prompt", rest && counted(rest, "message")];
      return stretchView(messages, `${what.filter(Boolean).join(" and ")}, as before`);
    }),
    dropped.length && stretchView(dropped, `${counted(dropped.length, "message")} no longer sent`, "dropped"),
  ];
}

function requestView(request) {
  const comparison = compare(request);
  const tools = run.toolsets[request.tools];
  const toolView = (tool) => el("div.call",
    el("b", marked(tool.name)), folded("prose", tool.description), folded("value", tool.schema));
  const names = tools.map((tool) => tool.name).join(", ");
  const settings = Object.entries({ model: request.model, ...request.settings });
  return el("div.stack.request",
    el("div.changes", changesOf(request, comparison)),
    sentView(comparison),
    tools.length
      ? disclosure(`${counted(tools.length, "tool")}: ${names}`, () => tools.map(toolView))
      : el("div.label", "No tools were offered."),
    disclosure(`model and settings: ${request.model}`, () => fieldsView(settings)));
}
