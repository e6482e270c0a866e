"""One run's part in its thread's live turn."""

from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.errors import ParentCommand

from glassloop.threads.steering import live
from glassloop.threads.steering.inbox import Inbox


class Listener:
    """It is an agent's, or that of a workflow, which keeps messages for its first agent."""

    def __init__(
        self,
        inbox: Inbox,
        thread_id: str,
        cancel: Callable[[], None],
        *,
        takes_messages: bool,
        starts_turn: bool,
        workflow: "Listener | None" = None,
    ) -> None:
        self.inbox, self.thread_id, self._cancel = inbox, thread_id, cancel
        self._takes_messages, self._workflow = takes_messages, workflow
        self._starts_turn = starts_turn
        self._turn = live.LiveTurn(inbox, thread_id)
        self._delivered: set[str] = set()

    def during(self, chunks: Any) -> Iterator[Any]:
        """The run's stream. A message leaves the inbox once the run ends well or hands off."""
        self._load()
        self._join()
        try:
            yield from chunks
            self._turn.forget(self._delivered)
        except ParentCommand:
            self._turn.forget(self._delivered)
            raise
        finally:
            live.leave(self._turn, self)

    async def aduring(self, chunks: Any) -> AsyncGenerator[Any, None]:
        if await self.inbox.has_any(self.thread_id):
            await self.inbox.aside(self._load)
        self._join()
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
            if self._delivered:
                await self.inbox.aside(self._turn.forget, self._delivered)
        except ParentCommand:
            await self.inbox.aside(self._turn.forget, self._delivered)
            raise
        finally:
            live.leave(self._turn, self)

    def next_message(self, in_state: Collection[str], *, is_last_look: bool) -> HumanMessage | None:
        """After a last look that finds nothing, senders are told that the turn is over."""
        turn = self._turn
        with turn.mutex:
            self._delivered.update(turn.waiting.keys() & in_state)
            if (message := turn.claim(self, in_state)) or not is_last_look:
                turn.listeners.add(self)
            else:
                turn.listeners -= {self, self._workflow}
            return message

    def deliver(self, message: HumanMessage) -> list[str]:
        """The ids that the state must hold, so that no later run delivers them again."""
        self._delivered.add(str(message.id))
        return sorted(self._delivered)

    def _load(self) -> None:
        if not live.live_turn(self.inbox, self.thread_id):
            self._turn.load(self._starts_turn)

    def _join(self) -> None:
        self._turn = live.join(self._turn, self, self._cancel, listens=self._takes_messages)
