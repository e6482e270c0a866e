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
from glassloop.base.metadata_keys import SHRUNK, STOP_REASON
from glassloop.base.upstream.ollama import ollama_address, ollama_show, ollama_unload, rewired
from glassloop.models.backend import Backend, Clean, Setup
from glassloop.models.binding import without_tools
from glassloop.models.clipping import tokens
from glassloop.models.ollama import prompts
from glassloop.models.ollama.content import sendable
from glassloop.models.ollama.errors import Overflow, Unparsed, explained
from glassloop.models.ollama.examples import EXAMPLE_TOKENS
from glassloop.models.ollama.facts import Facts
from glassloop.models.ollama.json_mode import NewCalls, only_calls, way_out
from glassloop.models.ollama.rounds import Made
from glassloop.models.ollama.schemas import calls_schema, tool_schema
from glassloop.models.replies import BadOutput, broken_call, marked
from glassloop.models.request import Model, Request, Sent
from glassloop.models.toolbox import tool_name
from glassloop.models.window import fit_window

MAX_REPLY_RESERVE = 2048
"""A quarter of the window, and at most this many tokens, is kept free for the reply."""
SQUEEZES = (1.0, 0.7, 0.45, 0.25, 0.0)
"""The shares of the budget to try. Tokens are only estimated here; the server counts them."""
HOPELESS = 1.5
"""A prompt estimated at this many windows is not even sent."""


class OllamaBackend(Backend):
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
        functions = self._functions(request)
        overhead = tokens(json.dumps(functions, ensure_ascii=False)) if functions else 0
        ask = partial(self._natively, facts) if functions else self._in_words
        if functions and self._json_mode(facts):
            made = self._made(request).after([] if _must_call(request) else messages)
            out = None if _must_call(request) or facts.is_tiny else way_out(self.toolbox(request))
            briefing = prompts.Briefing(functions, out, bool(out) and facts.has_tools)
            new = NewCalls(self.toolbox(request), made, request.note, out)
            ask = partial(self._in_json, new, briefing)
            overhead += EXAMPLE_TOKENS if out else 0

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
        functions = self._functions(request)
        dialogue = prompts.with_note(
            prompts.for_template(messages, self._made(request)), request.note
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
            return reply if reply.tool_calls else await self._in_words(request, messages, io)
        try:
            return await self.ask(request, sent, io)
        except BadOutput as error:
            if error.empty:  # Ollama's parser swallows a call that it cannot match to a tool.
                error.correction += prompts.OR_CALL
            raise

    async def _in_json(
        self,
        new: NewCalls,
        briefing: prompts.Briefing,
        request: Request,
        messages: list[BaseMessage],
        io: Io,
    ) -> AIMessage:
        functions, out = briefing.functions, briefing.way_out
        names = [function["name"] for function in functions] + ([out] if out else [])
        schema = calls_schema(new.tools, names, must_call=_must_call(request))
        is_for_answer = "response_format" in request.bound and request.note != new.doubt
        note = None if is_for_answer else request.note
        dialogue = prompts.with_note(briefing.for_calling(messages), note)
        options = {**_unformatted(request), "format": schema}
        sent = Sent(_for_copying(request.model) if out else request.model, dialogue, options)
        reply = await self.send(request, sent, io, new.in_list)
        if reply.tool_calls or STOP_REASON in reply.response_metadata:
            return reply
        if request.note == new.doubt:
            request = replace(request, note=None)
        if briefing.is_shared and "response_format" not in request.bound:
            notes = filter(None, [request.note, prompts.IN_WORDS])
            request = replace(request, note="\n".join(notes))
        return await self._in_words(request, briefing.for_answering(messages), io, new.in_answer)

    async def _in_words(
        self, request: Request, messages: list[BaseMessage], io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """A call with no tools. The results are given as text, which every template shows."""
        dialogue = prompts.with_note(prompts.for_answering(messages), request.note)
        wanted = request.bound.get("response_format")
        if isinstance(wanted, Mapping) and (schema := wanted.get("json_schema", {}).get("schema")):
            dialogue = prompts.with_note(dialogue, prompts.schema_note(schema))
        return await self.ask(request, Sent(request.model, dialogue, request.bound), io, vet)

    def _functions(self, request: Request) -> list[dict[str, Any]]:
        """The tools that the model may call."""
        tools, choice = self.toolbox(request), request.tool_choice
        chosen = tool_name(choice) if isinstance(choice, Mapping) else choice
        names = [] if choice == "none" else [chosen] if chosen in tools.names else tools.names
        return [tools.function(name) for name in names]

    def _made(self, request: Request) -> Made:
        return Made(self.toolbox(request), request.repeatable)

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
    fields = {key: value for key, value in options.items() if key in type(model).model_fields}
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


def _must_call(request: Request) -> bool:
    return request.tool_choice not in (None, False, "auto", "none")
