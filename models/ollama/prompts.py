"""How tools, calls and results are put into words for a small model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from glassloop.base.failures import gist, is_placeholder
from glassloop.base.metadata_keys import NOTE
from glassloop.models.blocks import media_of, rewritten
from glassloop.models.ollama.examples import example_turns
from glassloop.models.ollama.rounds import Made, Result, with_results

CALLING = """\
You can call these tools:
{tools}

Reply with a JSON list of the calls that are needed to answer the user:
[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]"""
WAY_OUT = (
    "- {way_out}(): Answer without a tool: for chat, general knowledge, or when the results "
    "are enough."
)
EXAMPLES = """\
Examples, with other tools:
{turns}

Never guess an argument: first call the tool that gives it."""
IN_WORDS = "Reply in plain words now, not in JSON."
RESULTS = "Tool results:\n{results}"
NEXT = "Next calls for: {question}"
ONLY_ASKED = "\nDo nothing that I did not ask for."
"""Asked only for its next calls, a model that was trained on tools thinks of some."""
LONGEST_REMINDER = 300
"""A longer question, in characters, is not repeated after each round."""
CORRECT = "Try again as the error suggests, with a different call."
ANSWER = "Using these results, answer directly: {question}"
REPEAT = "[You made this call before and got the same result. Do not repeat it: use the result.]"
OR_CALL = " If you meant to call a tool, call one of those listed, by its exact name."
STILL_THERE = "[If the results are not enough, you can still call these tools:\n{tools}]"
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


@dataclass(frozen=True)
class Briefing:
    """What a model in JSON mode is told before the thread."""

    functions: Sequence[Mapping[str, Any]]
    way_out: str | None
    """The name of the made-up tool that means "no more calls", if one is on offer."""
    is_shared: bool
    """The examples are in the system prompt, and the request for the answer has that too, so
    that Ollama reads it only once. A model with no training in tools needs them as turns."""

    def for_calling(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The thread as a dialogue in which the model lists calls and is told their results."""
        system, *thread = self._briefed(messages)
        if self.way_out and not self.is_shared:
            has_results = bool(thread) and isinstance(thread[-1], ToolMessage)
            thread = [*self._examples(has_results), *thread]
        return [system, *self._dialogue(thread, NEXT + ONLY_ASKED if self.is_shared else NEXT)]

    def for_answering(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return self._briefed(messages) if self.is_shared else messages

    def _briefed(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        lines = list(map(_signature, self.functions))
        lines += [WAY_OUT.format(way_out=self.way_out)] if self.way_out else []
        parts = [str(message.text) for message in messages if isinstance(message, SystemMessage)]
        parts.append(CALLING.format(tools="\n".join(lines)))
        if self.way_out and self.is_shared:
            turns = self._dialogue(self._examples(True), NEXT)
            said = (f"{'User' if m.type == 'human' else 'You'}: {m.text}" for m in turns)
            parts.append(EXAMPLES.format(turns="\n".join(said).replace("\n\n", "\n")))
        thread = [message for message in messages if not isinstance(message, SystemMessage)]
        return [SystemMessage("\n\n".join(parts)), *thread]

    def _examples(self, has_results: bool) -> list[BaseMessage]:
        return example_turns(_listed([(self.way_out or "", {})]), has_results=has_results)

    def _dialogue(self, thread: Sequence[BaseMessage], go_on: str) -> list[BaseMessage]:
        dialogue: list[BaseMessage] = []
        question = ""
        for message, results in with_results(thread):
            if isinstance(message, AIMessage) and results:
                calls = _listed((call["name"], call["args"]) for call in message.tool_calls)
                closing = _what_next(results, question, go_on) if self.way_out else ""
                dialogue += [calls, _report(results, closing)]
            else:
                dialogue.append(message)
                question = message.text if isinstance(message, HumanMessage) else question
        return dialogue


def _listed(calls: Iterable[tuple[str, Mapping[str, Any]]]) -> AIMessage:
    return AIMessage(_json([{"name": name, "arguments": arguments} for name, arguments in calls]))


def _what_next(results: list[Result], question: str, go_on: str) -> str:
    """A call that a person rejected, or that may have taken effect, is not one to try again."""
    errors = [result for _, result in results if result.status == "error"]
    if errors and not any(map(is_placeholder, errors)):
        return CORRECT
    return go_on.format(
        question=question if 0 < len(question) <= LONGEST_REMINDER else "my request"
    )


def for_answering(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The thread with no call in it to imitate: each turn's results come with its question."""
    dialogue: list[BaseMessage] = []
    question: BaseMessage | None = None
    gathered: list[Result] = []
    for message, results in with_results(messages):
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


def for_template(messages: Sequence[BaseMessage], made: Made) -> list[BaseMessage]:
    """The thread with our earlier notes in their places, and a remark on each repeated result."""
    noted: list[BaseMessage] = []
    for message, results in with_results(messages):
        noted = [*with_note(noted, message.response_metadata.get(NOTE)), message]
        repeats = made.add(message, results)
        noted += [_extended(one, REPEAT) if one in repeats else one for _, one in results]
    return noted


def with_tools_named(
    messages: list[BaseMessage], functions: Sequence[Mapping[str, Any]]
) -> list[BaseMessage]:
    """The thread with the tools after its last result, for a template that hides them there."""
    if not isinstance(messages[-1], ToolMessage):
        return messages
    reminder = STILL_THERE.format(tools="\n".join(map(_signature, functions)))
    return [*messages[:-1], _extended(messages[-1], reminder)]


def with_note(messages: list[BaseMessage], note: str | None) -> list[BaseMessage]:
    """Some templates want roles to alternate, so a note joins a last message from the user."""
    if not note:
        return messages
    if messages and isinstance(messages[-1], HumanMessage):
        return [*messages[:-1], _extended(messages[-1], note)]
    return [*messages, HumanMessage(note)]


def _extended(message: BaseMessage, words: str) -> BaseMessage:
    return rewritten(message, f"{message.text}\n\n{words}")


def schema_note(schema: Any) -> str:
    return SCHEMA.format(schema=_json(schema))


def _report(
    results: list[Result], closing: str, question: BaseMessage | None = None
) -> BaseMessage:
    lines = "\n".join(f"{_spelled(call, result)}{_outcome(result)}" for call, result in results)
    sources = [*([question] if question else []), *(result for _, result in results)]
    images: list[Any] = [image for source in sources for image in media_of(source)]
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
