"""Asking an Ollama model: natively or in JSON mode, and always within its window."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_ollama import ChatOllama

from glassloop.base.errors import ModelError
from glassloop.base.io import Io
from glassloop.base.metadata_keys import SHRUNK, STOP_REASON
from glassloop.base.upstream.models import ollama_address, ollama_show, rewired
from glassloop.models.binding import without_tools
from glassloop.models.line import Line
from glassloop.models.ollama import prompts
from glassloop.models.ollama.clipping import tokens
from glassloop.models.ollama.content import sendable
from glassloop.models.ollama.examples import EXAMPLE_TOKENS
from glassloop.models.ollama.json_mode import Repeats, calls_made, calls_schema, way_out
from glassloop.models.ollama.server import Facts, Overflow, explained
from glassloop.models.ollama.window import fit_window
from glassloop.models.replies import marked
from glassloop.models.request import ToolCalling
from glassloop.models.retries import with_retries
from glassloop.models.toolbox import tool_name

MAX_REPLY_RESERVE = 2048
"""A quarter of the window, and at most this many tokens, is kept free for the reply."""
SQUEEZES = (1.0, 0.7, 0.45, 0.25, 0.0)
"""The shares of the budget to try. Tokens are only estimated here; the server counts them."""
HOPELESS = 1.5
"""A prompt estimated at this many windows is not even sent."""


class OllamaBackend:
    def __init__(self, tool_calling: ToolCalling, repeatable: Collection[str]) -> None:
        self._tool_calling = tool_calling
        self._repeatable = repeatable
        self._facts: dict[tuple[str, str], Facts] = {}

    async def is_in_json_mode(self, model: ChatOllama, io: Io) -> bool:
        return self._json_mode(await with_retries(lambda: self._learn(model, io), io))

    async def ask(
        self,
        line: Line,
        model: Any,
        messages: Sequence[BaseMessage],
        options: Mapping[str, Any],
        note: str | None,
    ) -> AIMessage:
        model, options = _with_settings(model, {**options, **line.request.settings})
        facts = await self._learn(model, line.io)
        window = facts.window(options.get("options", {}).get("num_ctx") or model.num_ctx)
        step = _Step.prepare(line, model, options, window, note)
        line.habits.thinks_unopened |= facts.opens_thinking and model.reasoning is False
        messages = [sendable(message, facts.has_vision) for message in messages]
        overhead = tokens(json.dumps(step.schemas, ensure_ascii=False)) if step.schemas else 0
        ask = step.natively
        if self._json_mode(facts):
            made = [] if step.must_call else calls_made(messages)
            out = None if step.must_call or facts.is_tiny else way_out(line.tools)
            ask = partial(step.in_json, Repeats(line.tools, made, self._repeatable), out)
            overhead += EXAMPLE_TOKENS if out and step.names else 0
        elif step.names:
            messages = prompts.with_repeats_noted(messages, self._repeatable)

        budget = window - min(window // 4, MAX_REPLY_RESERVE) - overhead
        refused = None
        for share in SQUEEZES:
            fitted = fit_window(messages, int(budget * share))
            if fitted.messages == refused or fitted.tokens + overhead > HOPELESS * window:
                continue
            try:
                with explained(ollama_address(model), model.model):
                    reply = await ask(fitted.messages)
            except Overflow:
                refused = fitted.messages
            else:
                return marked(reply, SHRUNK, fitted.note) if fitted.note else reply
        raise ModelError(
            f"The question, with the system prompt and the tools, does not fit the {window}-token "
            f"context window of {model.model}. Shorten them, or use a larger window: "
            "ChatOllama(num_ctx=...), with a model that has one."
        )

    def _json_mode(self, facts: Facts) -> bool:
        return self._tool_calling == "json" or (
            self._tool_calling == "auto" and not facts.has_tools
        )

    async def _learn(self, model: ChatOllama, io: Io) -> Facts:
        key = (ollama_address(model), model.model)
        if key not in self._facts:
            with explained(*key):
                self._facts[key] = Facts.from_shown(await ollama_show(model, io))
        return self._facts[key]


def _with_settings(
    model: ChatOllama, options: Mapping[str, Any]
) -> tuple[ChatOllama, dict[str, Any]]:
    """A copy with the options that are its own fields, such as `temperature`, and the others."""
    fields = {key: value for key, value in options.items() if key in type(model).model_fields}
    others = {key: value for key, value in options.items() if key not in fields}
    return model.model_copy(update=fields), others


@dataclass(frozen=True)
class _Step:
    """The calls to Ollama that make one reply."""

    line: Line
    model: ChatOllama
    options: dict[str, Any]
    must_call: bool
    note: str | None
    names: list[str]
    """The tools on offer."""

    @classmethod
    def prepare(
        cls, line: Line, model: ChatOllama, given: Mapping[str, Any], window: int, note: str | None
    ) -> "_Step":
        options = without_tools(given)
        options.pop("stream", None)
        if "options" in options:
            options["options"] = {**options["options"], "num_ctx": window}
        wired = rewired(model.model_copy(update={"num_ctx": window}))
        choice = given.get("tool_choice")
        chosen = tool_name(choice) if isinstance(choice, Mapping) else choice
        names = [chosen] if chosen in line.tools.names else list(line.tools.names)
        offered = [] if line.request.wrap_up or choice == "none" else names
        return cls(line, wired, options, choice not in (None, False, "auto"), note, offered)

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [{"type": "function", "function": self.line.tools.function(n)} for n in self.names]

    async def natively(self, messages: list[BaseMessage]) -> AIMessage:
        if not self.names:
            return await self._answer(messages)
        options = {**self.options, "tools": self.schemas}
        return await self.line.ask(self.model, prompts.with_note(messages, self.note), options)

    async def in_json(
        self, repeats: Repeats, out: str | None, messages: list[BaseMessage]
    ) -> AIMessage:
        if not self.names:
            return await self._answer(messages)
        tools = self.line.tools
        options = {key: value for key, value in self.options.items() if key != "response_format"}
        names = [*self.names, out] if out else self.names
        options["format"] = calls_schema(tools, names, must_call=self.must_call)
        note = None if "response_format" in self.options else self.note  # That is for the answer.
        functions = [tools.function(name) for name in self.names]
        dialogue = prompts.with_note(prompts.for_calling(messages, functions, out), note)
        reply = await self.line.send(self.model, dialogue, options, repeats.new_in_list)
        if reply.tool_calls or STOP_REASON in reply.response_metadata:
            return reply
        return await self._answer(messages, repeats.new_in_answer)

    async def _answer(
        self, messages: list[BaseMessage], vet: Callable[[AIMessage], AIMessage] | None = None
    ) -> AIMessage:
        """A call with no tools. The results are given as text, which every template shows."""
        dialogue = prompts.with_note(prompts.for_answering(messages), self.note)
        wanted = self.options.get("response_format")
        if isinstance(wanted, Mapping) and (schema := wanted.get("json_schema", {}).get("schema")):
            dialogue = prompts.with_note(dialogue, prompts.schema_note(schema))
        return await self.line.ask(self.model, dialogue, self.options, vet)
