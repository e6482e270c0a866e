"""The turns that this process is running, and the one watcher that hands them their offers."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from langchain_core.messages import HumanMessage

from glassloop.threads.steering.inbox import Entry, Inbox

POLL_SECONDS = 0.1
IDLE_POLLS = 50
"""With no turn to watch, the watcher ends after so many."""


@dataclass(eq=False)
class LiveTurn:
    """A thread's turn. In a workflow, several runs share it: the workflow's and its agents'."""

    inbox: Inbox
    thread_id: str
    cancels: dict[object, Callable[[], None]] = field(default_factory=dict)
    """How to stop each run."""
    listeners: set[object] = field(default_factory=set)
    """The runs that will still look for a message. With none, a message is refused."""
    waiting: dict[str, HumanMessage] = field(default_factory=dict)
    claims: dict[str, object] = field(default_factory=dict)
    """Which run has each message, since agents may run side by side."""
    mutex: threading.RLock = field(default_factory=threading.RLock)

    def load(self, is_new: bool) -> None:
        """Take up what earlier runs have left.

        An open offer, as from a sender that has died, was not meant for a new turn, and a stop was
        not meant for this run.
        """
        for entry in self.inbox.find("thread_id", self.thread_id):
            if entry.state == "offered" and (is_new or entry.body is None):
                self.inbox.settle(entry.id, "refused")
            elif entry.state == "accepted" and entry.body:
                self.waiting[entry.id] = entry.message()

    def decide(self, offer: Entry) -> None:
        with self.mutex:
            if not self.cancels:
                return  # the runs have left, and the sender will see whether they have paused
            if offer.body and not self.listeners:
                self.inbox.settle(offer.id, "refused")
            elif not self.inbox.settle(offer.id, "accepted"):
                return  # its sender has given up
            elif offer.body is None:
                for cancel in self.cancels.values():
                    cancel()
            else:
                self.waiting.setdefault(offer.id, offer.message())

    def claim(self, run: object, delivered: Collection[str]) -> HumanMessage | None:
        """The oldest message that this run has yet to deliver, and no other has claimed."""
        with self.mutex:
            for id, message in self.waiting.items():
                if self.claims.setdefault(id, run) is run and id not in delivered:
                    return message
        return None

    def forget(self, ids: Collection[str]) -> None:
        self.inbox.remove(self.thread_id, ids)
        with self.mutex:
            for id in ids:
                self.waiting.pop(id, None)


_turns: dict[tuple[object, str], LiveTurn]
_mutex: threading.RLock
_is_watching: bool


def _reset() -> None:
    global _turns, _mutex, _is_watching
    _turns, _mutex, _is_watching = {}, threading.RLock(), False


_reset()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset)


def live_turn(inbox: Inbox, thread_id: str) -> LiveTurn | None:
    return _turns.get((inbox.store, thread_id))


def join(turn: LiveTurn, run: object, cancel: Callable[[], None], *, listens: bool) -> LiveTurn:
    """Add a run to its thread's turn. That is the given one, unless one is under way already."""
    global _is_watching
    with _mutex:
        turn = _turns.get((turn.inbox.store, turn.thread_id), turn)
        turn.listeners.update([run] if listens else ())
        turn.cancels = {**turn.cancels, run: cancel}
        _turns[turn.inbox.store, turn.thread_id] = turn
        if not _is_watching:
            threading.Thread(target=_watch, name="glassloop-inbox", daemon=True).start()
            _is_watching = True
    return turn


def leave(turn: LiveTurn, run: object) -> None:
    with turn.mutex, _mutex:  # an offer that is being accepted is stored before the thread is free
        turn.listeners.discard(run)
        turn.claims = {id: other for id, other in turn.claims.items() if other is not run}
        turn.cancels = {other: cancel for other, cancel in turn.cancels.items() if other is not run}
        if not turn.cancels:
            _turns.pop((turn.inbox.store, turn.thread_id), None)


def hand_out(inbox: Inbox) -> None:
    """Decide on the offers to the turns of one store, with one query."""
    turns = _turns.copy()  # first, so that a stop cannot reach a turn that began after it
    for offer in inbox.find("state", "offered"):
        if turn := turns.get((inbox.store, offer.thread_id)):
            turn.decide(offer)


def _watch() -> None:
    global _is_watching
    idle = 0
    while True:
        time.sleep(POLL_SECONDS)
        with _mutex:
            if (idle := 0 if _turns else idle + 1) > IDLE_POLLS:
                _is_watching = False
                return
        _poll()


def _poll() -> None:
    for inbox in {turn.inbox.store: turn.inbox for turn in _turns.copy().values()}.values():
        try:
            hand_out(inbox)
        except Exception:  # the store's own runs report what is wrong with it
            logging.getLogger("glassloop").debug("An inbox cannot be read.", exc_info=True)
