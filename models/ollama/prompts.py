"""How tools, calls and results are put into words for a small model."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from glassloop.models.ollama.content import images_of, rewritten

CALLING = """\
You can call these tools:
{tools}

Reply with a JSON list of the calls that are needed to answer the user:
[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]"""
WAY_OUT = (
    "- {way_out}(): Answer without a tool: for chat, general knowledge, or when the results "
    "are enough."
)
NEED_NO_TOOL = ("Hi there!", "Who painted the Mona Lisa?")
"""Shown with the way out as their reply. Without examples, a small model never takes it."""
RESULTS = "Tool results:\n{results}"
CALL_AGAIN = "If something is still missing, call a tool for it. Otherwise call {way_out}."
ANSWER = "Using these results, answer directly: {question}"
REPEAT = "[You made this call before and got the same result. Do not repeat it: use the result.]"
SCHEMA = "Reply with JSON that follows this schema: {schema}"


def _signature(function: Mapping[str, Any]) -> str:
    """A tool in about a third of the tokens that its JSON schema takes."""
    schema = function.get("parameters") or {}
    about = " ".join(function.get("description", "").split())
    notes = [
        f"    {name}: {field['description']}"
        for name, field in schema.get("properties", {}).items()
        if isinstance(field, dict) and field.get("description")
    ]
    return "\n".join([f"- {function['name']}({_fields(schema)}): {about}", *notes])


def _fields(schema: Mapping[str, Any]) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(field)}"
        for name, field in schema.get("properties", {}).items()
    )


def _type(schema: Any) -> str:
    match schema:
        case {"enum": members}:
            return " | ".join(map(_json, members))
        case {"anyOf": choices}:
            return " | ".join(map(_type, choices))
        case {"properties": _}:
            return f"{{{_fields(schema)}}}"
        case {"items": item}:
            return f"[{_type(item)}]"
        case {"format": str(name)} | {"type": str(name)}:
            return name
    return "any"


def for_calling(
    messages: Sequence[BaseMessage], functions: Sequence[Mapping[str, Any]], way_out: str | None
) -> list[BaseMessage]:
    """The thread as a dialogue in which the model lists calls and is told their results.

    `way_out` names the made-up tool that means "no more calls", if one is on offer.
    """
    lines, examples, closing = list(map(_signature, functions)), [], ""
    if way_out:
        lines.append(WAY_OUT.format(way_out=way_out))
        taken = AIMessage(_json([{"name": way_out, "arguments": {}}]))
        examples = [each for text in NEED_NO_TOOL for each in (HumanMessage(text), taken)]
        closing = CALL_AGAIN.format(way_out=way_out)
    system = [str(message.text) for message in messages if isinstance(message, SystemMessage)]
    system.append(CALLING.format(tools="\n".join(lines)))
    dialogue: list[BaseMessage] = [SystemMessage("\n\n".join(system)), *examples]
    for message, results in _with_results(messages):
        if isinstance(message, AIMessage) and results:
            calls = [{"name": c["name"], "arguments": c["args"]} for c in message.tool_calls]
            dialogue += [AIMessage(_json(calls)), _report(results, closing)]
        elif not isinstance(message, SystemMessage):
            dialogue.append(message)
    return dialogue


def for_answering(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The thread with no call in it to imitate: each turn's results come with its question."""
    dialogue: list[BaseMessage] = []
    question: BaseMessage | None = None
    gathered: list[Result] = []
    for message, results in _with_results(messages):
        if not results:
            dialogue.append(message)
            question, gathered = message if isinstance(message, HumanMessage) else None, []
            continue
        if question or gathered:
            dialogue.pop()
        gathered += results
        closing = ANSWER.format(question=question.text) if question else ""
        dialogue.append(_report(gathered, closing, question))
    return dialogue


def with_repeats_noted(
    messages: Sequence[BaseMessage], repeatable: Collection[str]
) -> list[BaseMessage]:
    """The thread with a remark on each result that the same call gave before in its turn."""
    noted: list[BaseMessage] = []
    seen: set[tuple[str, str]] = set()
    for message, results in _with_results(messages):
        noted.append(message)
        if isinstance(message, HumanMessage):
            seen.clear()
        for call, result in results:
            outcome = (_spelled(call, result), str(result.text))
            is_repeat = outcome in seen and call and call["name"] not in repeatable
            noted.append(rewritten(result, f"{result.text}\n\n{REPEAT}") if is_repeat else result)
            seen.add(outcome)
    return noted


def with_note(messages: list[BaseMessage], note: str | None) -> list[BaseMessage]:
    """Some templates want roles to alternate, so a note joins a last message from the user."""
    if not note:
        return messages
    if messages and isinstance(last := messages[-1], HumanMessage):
        return [*messages[:-1], rewritten(last, f"{last.text}\n\n{note}")]
    return [*messages, HumanMessage(note)]


def schema_note(schema: Any) -> str:
    return SCHEMA.format(schema=_json(schema))


Result = tuple[ToolCall | None, ToolMessage]


def _with_results(messages: Sequence[BaseMessage]) -> list[tuple[BaseMessage, list[Result]]]:
    grouped: list[tuple[BaseMessage, list[Result]]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            grouped.append((message, []))
        elif grouped and isinstance(asker := grouped[-1][0], AIMessage):
            call = next((c for c in asker.tool_calls if c["id"] == message.tool_call_id), None)
            grouped[-1][1].append((call, message))
        else:
            grouped.append((HumanMessage(message.content), []))
    return grouped


def _report(
    results: list[Result], closing: str, question: BaseMessage | None = None
) -> BaseMessage:
    lines = "\n".join(f"{_spelled(call, result)}: {result.text}" for call, result in results)
    sources = [*([question] if question else []), *(result for _, result in results)]
    images: list[Any] = [image for source in sources for image in images_of(source)]
    return rewritten(HumanMessage(images), f"{RESULTS.format(results=lines)}\n\n{closing}".strip())


def _spelled(call: ToolCall | None, result: ToolMessage) -> str:
    if call is None:
        return result.name or "tool"
    arguments = ", ".join(f"{key}={_json(value)}" for key, value in call["args"].items())
    return f"{call['name']}({arguments})"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
