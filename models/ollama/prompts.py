"""How tools, calls and results are put into words for a small model."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from glassloop.base.failures import gist
from glassloop.base.metadata_keys import NOT_RUN, UNKNOWN
from glassloop.models.blocks import images_of, rewritten
from glassloop.models.ollama.examples import example_turns

CALLING = """\
You can call these tools:
{tools}

Reply with a JSON list of the calls that are needed to answer the user:
[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]"""
WAY_OUT = (
    "- {way_out}(): Answer without a tool: for chat, general knowledge, or when the results "
    "are enough."
)
RESULTS = "Tool results:\n{results}"
NEXT = "Next calls for: {question}"
LONGEST_REMINDER = 300
"""A longer question, in characters, is not repeated after each round."""
CORRECT = "Try again as the error suggests, with a different call."
ANSWER = "Using these results, answer directly: {question}"
REPEAT = "[You made this call before and got the same result. Do not repeat it: use the result.]"
SCHEMA = "Reply with JSON that follows this schema: {schema}"

Result = tuple[ToolCall | None, ToolMessage]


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
    lines = list(map(_signature, functions))
    system = [str(message.text) for message in messages if isinstance(message, SystemMessage)]
    thread = [message for message in messages if not isinstance(message, SystemMessage)]
    if way_out:
        lines.append(WAY_OUT.format(way_out=way_out))
        has_results = bool(thread) and isinstance(thread[-1], ToolMessage)
        thread = [*example_turns(_listed([(way_out, {})]), has_results=has_results), *thread]
    system.append(CALLING.format(tools="\n".join(lines)))
    dialogue: list[BaseMessage] = [SystemMessage("\n\n".join(system))]
    question = ""
    for message, results in _with_results(thread):
        if isinstance(message, AIMessage) and results:
            calls = _listed((call["name"], call["args"]) for call in message.tool_calls)
            dialogue += [calls, _report(results, _what_next(results, question) if way_out else "")]
        else:
            dialogue.append(message)
            question = message.text if isinstance(message, HumanMessage) else question
    return dialogue


def _listed(calls: Iterable[tuple[str, Mapping[str, Any]]]) -> AIMessage:
    return AIMessage(_json([{"name": name, "arguments": arguments} for name, arguments in calls]))


def _what_next(results: list[Result], question: str) -> str:
    """A call that a person rejected, or that may have taken effect, is not one to try again."""
    errors = [result.response_metadata for _, result in results if result.status == "error"]
    if errors and not any(NOT_RUN in error or UNKNOWN in error for error in errors):
        return CORRECT
    return NEXT.format(question=question if 0 < len(question) <= LONGEST_REMINDER else "my request")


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
    lines = "\n".join(f"{_spelled(call, result)}{_outcome(result)}" for call, result in results)
    sources = [*([question] if question else []), *(result for _, result in results)]
    images: list[Any] = [image for source in sources for image in images_of(source)]
    return rewritten(HumanMessage(images), f"{RESULTS.format(results=lines)}\n\n{closing}".strip())


def _outcome(result: ToolMessage) -> str:
    """A small model that is offered to tell the user about an error never tries anything else."""
    if result.status == "error":
        return f" failed: {gist(result.text)}"
    return f": {result.text}"


def _spelled(call: ToolCall | None, result: ToolMessage) -> str:
    if call is None:
        return result.name or "tool"
    arguments = ", ".join(f"{key}={_json(value)}" for key, value in call["args"].items())
    return f"{call['name']}({arguments})"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
