"""Tool calling for a model that has none: a constrained list of calls, then a plain answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from glassloop.base.io import Io
from glassloop.base.metadata_keys import STOP_REASON
from glassloop.models.backend import Backend, Clean
from glassloop.models.binding import Binding
from glassloop.models.endings import ending
from glassloop.models.ollama import prompts
from glassloop.models.ollama.rounds import Made
from glassloop.models.ollama.schemas import calls_schema
from glassloop.models.replies import (
    BadOutput,
    broken_call,
    cleaned,
    tool_calls,
    truncated,
    with_calls,
    with_text,
)
from glassloop.models.request import Request, Sent
from glassloop.models.text.literals import Unreadable
from glassloop.models.text.reader import read
from glassloop.models.text.shapes import json_calls
from glassloop.models.toolbox import Toolbox, tool_name


class JsonMode(Backend):
    """For a backend whose server can hold a reply to a schema."""

    def held_to(self, schema: dict[str, Any], request: Request, has_way_out: bool) -> Binding:
        """The model and its keyword arguments, such that the reply fits this schema alone."""
        raise NotImplementedError

    async def in_json(
        self,
        request: Request,
        messages: list[BaseMessage],
        io: Io,
        *,
        is_tiny: bool = False,
        knows_tools: bool = False,
    ) -> AIMessage:
        """`messages` is the request's thread, as far as it fits the window."""
        tools, functions, must = self.toolbox(request), self.functions(request), must_call(request)
        out = None if must or is_tiny else way_out(tools)
        briefing = prompts.Briefing(functions, out, bool(out) and knows_tools)
        made = self.made(request).after([] if must else request.messages)
        new = NewCalls(tools, made, request.note, out)
        names = [function["name"] for function in functions] + ([out] if out else [])
        schema = calls_schema(tools, names, must_call=must)
        model, options = self.held_to(schema, request, bool(out))
        is_for_answer = "response_format" in request.bound and request.note != new.doubt
        note = None if is_for_answer else request.note
        dialogue = prompts.with_note(briefing.for_calling(messages), note)
        reply = await self.send(request, Sent(model, dialogue, options), io, new.in_list)
        if reply.tool_calls or STOP_REASON in reply.response_metadata:
            return reply
        if request.note == new.doubt:
            request = replace(request, note=None)
        if briefing.is_shared and "response_format" not in request.bound:
            notes = filter(None, [request.note, prompts.IN_WORDS])
            request = replace(request, note="\n".join(notes))
        return await self.in_words(request, briefing.for_answering(messages), io, new.in_answer)

    async def in_words(
        self, request: Request, messages: list[BaseMessage], io: Io, vet: Clean | None = None
    ) -> AIMessage:
        """A call with no tools. The results are given as text, which every template shows."""
        dialogue = prompts.with_note(prompts.for_answering(messages), request.note)
        wanted = request.bound.get("response_format")
        if isinstance(wanted, Mapping) and (schema := wanted.get("json_schema", {}).get("schema")):
            dialogue = prompts.with_note(dialogue, prompts.schema_note(schema))
        return await super().ask(request, Sent(request.model, dialogue, request.bound), io, vet)

    def functions(self, request: Request) -> list[dict[str, Any]]:
        """The tools that the model may call."""
        tools, choice = self.toolbox(request), request.tool_choice
        chosen = tool_name(choice) if isinstance(choice, Mapping) else choice
        names = [] if choice == "none" else [chosen] if chosen in tools.names else tools.names
        return [tools.function(name) for name in names]

    def made(self, request: Request) -> Made:
        return Made(self.toolbox(request), request.repeatable)


def must_call(request: Request) -> bool:
    return request.tool_choice not in (None, False, "auto", "none")


def way_out(tools: Toolbox) -> str:
    """The name of a made-up tool that means "no more calls". Small models never send `[]`."""
    name = "answer"
    while name in tools.names:
        name += "_now"
    return name


def only_calls(tools: Toolbox, place: int, raw: AIMessage) -> AIMessage:
    """A reply without its words, and with those of its calls that name a tool."""
    reply = cleaned(raw, read(str(raw.text), tools), tools, place)
    calls = [call for call in reply.tool_calls if call["name"] in tools.names]
    return with_text(reply, "").model_copy(update={"tool_calls": calls})


@dataclass(frozen=True)
class NewCalls:
    """Keeps the calls of a reply that are worth running."""

    tools: Toolbox
    made: Made
    note: str | None
    out: str | None
    """The name of the made-up tool that means "no more calls", if one is on offer."""

    @property
    def doubt(self) -> str:
        """Small models repeat a call for no reason, and it may do harm. So they are asked."""
        stop = f"call {self.out}" if self.out else "make no call"
        return f"You have made that call. Unless its result must have changed, {stop}."

    def in_list(self, raw: AIMessage) -> AIMessage:
        """The listed calls as an ordinary reply. It has none if it is time to answer."""
        reply = with_text(raw, "")
        if ending(raw)[0] == "truncated":
            return truncated(reply)
        try:
            found = json_calls(raw.text, 0, self.tools)
        except Unreadable:
            raise broken_call() from None
        # A server that does not enforce the schema may send any dialect, or just an answer.
        listed = found.calls if found else read(str(raw.text), self.tools).calls
        wanted = [call for call in listed if call.name != way_out(self.tools)]
        reply = with_calls(reply, [*raw.tool_calls, *tool_calls(wanted)], self.tools)
        calls = reply.tool_calls
        new = self.made.news(calls)
        if not new and wanted == listed and self.made.may_be_meant(calls):
            if self.doubt not in (self.note or ""):
                raise BadOutput("a call that was already made", self.doubt)
            new = self.made.news(calls, insisted=True)
        return reply.model_copy(update={"tool_calls": new})

    def in_answer(self, answer: AIMessage) -> AIMessage:
        """An answer may still turn out to be calls, which have to be new as well."""
        new = self.made.news(answer.tool_calls)
        if answer.tool_calls and not new:
            raise BadOutput("a call that was already made", "Answer in words. Call no tool.")
        return answer.model_copy(update={"tool_calls": new})
