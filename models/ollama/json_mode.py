"""Tool calling for a model that has none: a constrained list of calls, then a plain answer."""

from dataclasses import dataclass

from langchain_core.messages import AIMessage

from glassloop.models.endings import ending
from glassloop.models.ollama.rounds import Made
from glassloop.models.replies import (
    BadOutput,
    broken_call,
    cleaned,
    tool_calls,
    truncated,
    with_calls,
    with_text,
)
from glassloop.models.text.literals import Unreadable
from glassloop.models.text.reader import read
from glassloop.models.text.shapes import json_calls
from glassloop.models.toolbox import Toolbox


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
