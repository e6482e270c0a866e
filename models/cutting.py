"""Giving up a model call that is under way, and keeping the words that a person has seen."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from glassloop.base.counter import with_callback
from glassloop.base.deadline import Deadline
from glassloop.base.errors import ToolTimeout
from glassloop.base.frozen import replace
from glassloop.base.io import Io
from glassloop.base.limits import LimitReached
from glassloop.base.metadata_keys import CUT_SHORT, STOP_REASON
from glassloop.base.meter import Meter
from glassloop.base.sockets import HangUp, shutting_sockets
from glassloop.models.request import Request

T = TypeVar("T")


class Line(BaseCallbackHandler):
    """The caller's end of one request. A thread cannot be cancelled, so this stops it."""

    run_inline = True

    def __init__(self) -> None:
        self.is_given_up = False
        self.run_id: Any = None
        self.reply_id: str | None = None
        self.words: list[str] = []
        """What a stream has shown of the latest reply. `stream_filter` keeps these two."""

    def check(self, *_: Any, **__: Any) -> None:
        if self.is_given_up:
            raise HangUp

    on_llm_new_token = on_stream_event = check

    def on_chat_model_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self.check()
        self.run_id, self.words = run_id, []


async def until_aborted(meter: Meter, logic: Callable[[Io], Awaitable[T]], io: Io) -> T:
    """Raises `LimitReached` as soon as the run is cancelled or out of time."""
    deadline = Deadline(None, meter.abort_reason, abort_rings=not meter.has_deadline)
    try:
        return cast(T, await deadline.run(logic, io))
    except ToolTimeout:
        if reason := meter.aborted():
            raise meter.stopped(reason) from None
        raise


async def reply_in_time(
    ask: Callable[[Request, Io], Awaitable[AIMessage]], request: Request, io: Io
) -> AIMessage:
    """The reply, or else what was shown of it in time. `LimitReached` if that is nothing."""
    meter = Meter.of(request.config)
    if not meter.can_abort:
        return await ask(request, io)
    line = Line()
    request = replace(request, config=with_callback(request.config, line))
    with shutting_sockets():  # A silent server sends no token to hang up at.
        try:
            return await until_aborted(meter, partial(ask, request), io)
        except LimitReached as error:
            line.is_given_up = True
            if not (words := "".join(line.words)).strip():
                raise
            marks = {STOP_REASON: error.reason, CUT_SHORT: True}
            # With the id of its chunks, a stream does not show it again.
            reply = AIMessage(words, id=line.reply_id, response_metadata=marks)
            # A hung call may never end, so what it has sent is counted now.
            so_far = LLMResult(generations=[[ChatGeneration(message=reply)]])
            meter.counter.on_llm_end(so_far, run_id=line.run_id)
            return reply
        finally:
            line.is_given_up = True
