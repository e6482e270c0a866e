"""Asking an Ollama model: natively or in JSON mode, and always within its window."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_ollama import ChatOllama

from glassloop.base.errors import ModelError
from glassloop.base.io import Io
from glassloop.base.messages import mend
from glassloop.base.metadata_keys import SHRUNK
from glassloop.base.upstream.ollama import ollama_address, ollama_show, ollama_unload, rewired
from glassloop.models.backend import Setup
from glassloop.models.binding import Binding, without_tools
from glassloop.models.clipping import tokens
from glassloop.models.ollama import prompts
from glassloop.models.ollama.content import sendable
from glassloop.models.ollama.errors import Overflow, Unparsed, explained
from glassloop.models.ollama.examples import EXAMPLE_TOKENS
from glassloop.models.ollama.facts import Facts
from glassloop.models.ollama.json_mode import JsonMode, must_call, only_calls
from glassloop.models.ollama.schemas import tool_schema
from glassloop.models.replies import BadOutput, broken_call, marked
from glassloop.models.request import Model, Request, Sent
from glassloop.models.window import fit_window

MAX_REPLY_RESERVE = 2048
"""A quarter of the window, and at most this many tokens, is kept free for the reply."""
SQUEEZES = (1.0, 0.7, 0.45, 0.25, 0.0)
"""The shares of the budget to try. Tokens are only estimated here; the server counts them."""
HOPELESS = 1.5
"""A prompt estimated at this many windows is not even sent."""


class OllamaBackend(JsonMode):
    def __init__(self, model: ChatOllama, setup: Setup) -> None:
        super().__init__(model, setup)
        self.maker = None  # Here a name such as `gpt-4` is the user's own for an open model.

    async def has_native_output(self, with_tools: bool, io: Io) -> bool:
        return not with_tools or self._json_mode(await self._learn(self.model, io))

    async def answer(self, request: Request, io: Io) -> AIMessage:
        model, options = _with_settings(self.model, {**request.bound, **request.settings})
        facts = await self._learn(model, io)
        window = facts.window(options.get("options", {}).get("num_ctx") or model.num_ctx)
        model = _for_thinking(model, facts)
        request = _for_window(request, model, options, window)
        self.thinks_unopened |= facts.always_thinks and not facts.has_thinking
        # Templates show no ids, so only its place tells which call a result is for.
        messages = [sendable(message, facts.has_vision) for message in mend(request.messages)]
        request, functions = replace(request, messages=messages), self.functions(request)
        overhead = tokens(json.dumps(functions, ensure_ascii=False)) if functions else 0
        ask = partial(self._natively, facts) if functions else self.in_words
        if functions and self._json_mode(facts):
            ask = partial(self.in_json, is_tiny=facts.is_tiny, knows_tools=facts.has_tools)
            overhead += 0 if must_call(request) or facts.is_tiny else EXAMPLE_TOKENS

        budget = window - min(window // 4, MAX_REPLY_RESERVE) - overhead
        refused = None
        for share in SQUEEZES:
            fitted = fit_window(messages, int(budget * share))
            if fitted.messages == refused or fitted.tokens + overhead > HOPELESS * window:
                continue
            try:
                with explained(ollama_address(model), model.model):
                    reply = await ask(request, fitted.messages, io)
            except Overflow:
                refused = fitted.messages
            except Unparsed as error:
                # Ollama may never free the failed request's slot, and the next would wait for good.
                # https://github.com/ollama/ollama/issues/17825
                if not facts.is_remote:
                    await ollama_unload(model, io)
                raise broken_call() from error
            else:
                return marked(reply, SHRUNK, fitted.note) if fitted.note else reply
        raise ModelError(
            f"The question, with the system prompt and the tools, does not fit the {window}-token "
            f"context window of {model.model}. Shorten them, or use a larger window: "
            "ChatOllama(num_ctx=...), with a model that has one."
        )

    async def _natively(
        self, facts: Facts, request: Request, messages: list[BaseMessage], io: Io
    ) -> AIMessage:
        functions = self.functions(request)
        dialogue = prompts.with_note(
            prompts.for_template(messages, self.made(request)), request.note
        )
        if facts.hides_tools:
            dialogue = prompts.with_tools_named(dialogue, functions)
        options = {**_unformatted(request), "tools": list(map(tool_schema, functions))}
        sent = Sent(request.model, dialogue, options)
        if "response_format" in request.bound or getattr(request.model, "format", None):
            # A reply that is held to a format can never be a call, so calls are asked for first.
            options["format"] = None
            reply = await self.send(
                request, sent, io, partial(only_calls, self.toolbox(request), len(messages))
            )
            return reply if reply.tool_calls else await self.in_words(request, messages, io)
        try:
            return await self.ask(request, sent, io)
        except BadOutput as error:
            if error.empty:  # Ollama's parser swallows a call that it cannot match to a tool.
                error.correction += prompts.OR_CALL
            raise

    def held_to(self, schema: dict[str, Any], request: Request, has_way_out: bool) -> Binding:
        model = _for_copying(request.model) if has_way_out else request.model
        return model, {**_unformatted(request), "format": schema}

    def _json_mode(self, facts: Facts) -> bool:
        mode = self.setup.tool_calling
        return mode == "json" or (mode == "auto" and (facts.blurs_results or not facts.has_tools))

    async def _learn(self, model: ChatOllama, io: Io) -> Facts:
        key = (ollama_address(model), model.model)
        if key not in self.setup.learned:
            with explained(*key):
                shown = await ollama_show(model, io)
            self.setup.learned[key] = Facts.from_shown(shown, *key)
        facts: Facts = self.setup.learned[key]
        return facts


def _with_settings(
    model: ChatOllama, options: Mapping[str, Any]
) -> tuple[ChatOllama, dict[str, Any]]:
    """A copy with the options that are its own fields, such as `temperature`, and the others."""
    fields = {key: value for key, value in options.items() if key in model.__class__.model_fields}
    others = {key: value for key, value in options.items() if key not in fields}
    return model.model_copy(update=fields), others


def _for_thinking(model: ChatOllama, facts: Facts) -> ChatOllama:
    """Told not to think, such a model still does, and Ollama runs the calls that it drafts."""
    if not (facts.always_thinks and facts.has_thinking):
        return model
    update: dict[str, Any] = {"reasoning": model.reasoning or True}
    if "temperature" not in model.model_fields_set:
        update["temperature"] = None  # At 0, thinking goes round in circles.
    return model.model_copy(update=update)


def _for_copying(model: Any) -> Model:
    """Arguments are copied from the last few lines, which is what Ollama's default penalizes.

    Only beside a way out: with none, and no penalty, a tiny model takes to sending `[]`.
    """
    copy: Model = model.model_copy(update={"repeat_penalty": model.repeat_penalty or 1.0})
    return copy


def _for_window(
    request: Request, model: ChatOllama, given: Mapping[str, Any], window: int
) -> Request:
    """The request with the model to invoke, and with all of its keyword arguments in `bound`."""
    options = without_tools(given)
    options.pop("stream", None)
    if "options" in options:
        options["options"] = {**options["options"], "num_ctx": window}
    return replace(
        request,
        model=rewired(model.model_copy(update={"num_ctx": window})),
        tools=request.tools or given.get("tools") or (),
        tool_choice=request.tool_choice or given.get("tool_choice"),
        bound=options,
    )


def _unformatted(request: Request) -> dict[str, Any]:
    return {key: value for key, value in request.bound.items() if key != "response_format"}
