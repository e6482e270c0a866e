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
  if (request.diff) dropped.shift(); // the old system prompt
  return { before, sent, dropped };
}

function changesOf(request, { before, sent, dropped }) {
  if (!before) return [el("span.chip", "the first call")];
  const added = sent.filter(({ isNew }) => isNew).length - Boolean(request.diff);
  const names = (one) => run.toolsets[one.tools].map((tool) => tool.name);
  const only = (one, other) => names(one).filter((name) => !names(other).includes(name));
  const tools = [...only(request, before).map((n) => `+${n}`), ...only(before, request).map((n) => `−${n}`)];
  const settings = Object.keys({ ...before.settings, ...request.settings })
    .filter((key) => before.settings[key] !== request.settings[key]);
  const others = [
    request.diff && "system prompt changed",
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

function diffView(lines) {
  const tags = { "+": "ins", "-": "del" };
  return disclosure("what changed in it, by lines",
    el("div.code.diff", lines.map((line) => written(tags[line[0]] ?? "span", line.slice(1)))));
}

/** Messages behind one line. Of a long stretch, each hundred opens by itself. */
function stretchView(messages, summary, state) {
  const part = (from) => repeated(
    `${from + 1} to ${Math.min(from + LONG_STRETCH, messages.length)}`,
    () => messages.slice(from, from + LONG_STRETCH).map((message) => messageView(message, state)));
  return repeated(summary, () => messages.length > LONG_STRETCH
    ? messages.flatMap((_, index) => (index % LONG_STRETCH ? [] : [part(index)]))
    : messages.map((message) => messageView(message, state)));
}

function sentView(request, { before, sent, dropped }) {
  const stretches = [];
  for (const { message, isNew } of sent) {
    if (stretches.at(-1)?.isNew !== isNew) stretches.push({ isNew, messages: [] });
    stretches.at(-1).messages.push(message);
  }
  const newView = (message) => (request.diff && message === sent[0].message
    ? [messageView(message, "changed"), diffView(request.diff)]
    : messageView(message, before ? "new" : ""));
  return [
    ...stretches.flatMap(({ isNew, messages }) => {
      if (isNew) return messages.flatMap(newView);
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
  const { before } = comparison;
  const tools = run.toolsets[request.tools];
  const toolViews = () => tools.map((tool) =>
    el("div.call", el("b", tool.name), folded("div.prose", tool.description), folded("div.value", tool.schema)));
  const settingsOf = (one) => Object.entries({ model: one.model, ...one.settings });
  const settingsView = () => fieldsView(settingsOf(request));
  const count = counted(tools.length, "tool");
  return el("div.stack.request",
    el("div.changes", changesOf(request, comparison)),
    sentView(request, comparison),
    !tools.length ? el("div.label", "No tools were offered.")
      : before?.tools === request.tools ? repeated(`${count}, as before`, toolViews)
      : disclosure(`${count}: ${tools.map((tool) => tool.name).join(", ")}`, toolViews()),
    before && `${settingsOf(before)}` === `${settingsOf(request)}`
      ? repeated("model and settings, as before", settingsView)
      : disclosure(`model and settings: ${request.model}`, settingsView()));
}
