"""`Threads.steer` and `Threads.stop`: make an offer, and learn what became of it."""

import json
import time
import uuid

from langchain_core.messages import HumanMessage

from glassloop.base.errors import UsageError
from glassloop.base.text import well_formed
from glassloop.base.upstream.storage import Saver
from glassloop.threads.errors import ThreadBusy
from glassloop.threads.locks.thread_lock import lock_thread
from glassloop.threads.reading import thread_info
from glassloop.threads.recovery.progress import NOTE
from glassloop.threads.steering.inbox import Entry, Inbox, TableInbox, inbox_of
from glassloop.threads.steering.live import hand_out, live_turn
from glassloop.threads.stores.checkpointer import INBOX, Checkpointer

MAX_BYTES = 1_000_000

PATIENCE_SECONDS = 2
"""How long another process gets to answer. It looks twenty times in that time."""


def steer(saver: Saver, thread_id: str, message: str | HumanMessage) -> bool:
    message = HumanMessage(message) if isinstance(message, str) else message
    if not isinstance(message, HumanMessage):
        raise UsageError(f"Steer with text or a HumanMessage, not {type(message).__name__}.")
    fields = message.model_dump(mode="json", include={"content", "name", "additional_kwargs"})
    if len(json.dumps(fields, ensure_ascii=False).encode(errors="replace")) > MAX_BYTES:
        raise UsageError("The message is over the limit of 1 MB. Send it as a new turn.")
    if not (message.content.strip() if isinstance(message.content, str) else message.content):
        raise UsageError("The message is empty. Give the text that the agent is to read.")
    return _send(saver, Entry(thread_id, str(uuid.uuid4()), json.dumps(well_formed(fields))))


def stop(saver: Saver, thread_id: str) -> bool:
    return _send(saver, Entry(thread_id, str(uuid.uuid4()), None))


def _send(saver: Saver, offer: Entry) -> bool:
    inbox, until = inbox_of(saver), time.monotonic() + PATIENCE_SECONDS
    inbox.add(offer)
    try:
        while _state(inbox, offer) == "offered" and time.monotonic() < until:
            if live_turn(inbox, offer.thread_id):
                hand_out(inbox)
            elif not _settle_if_idle(saver, inbox, offer, has_waited=False):
                time.sleep(0.02)
        if _state(inbox, offer) == "offered":
            _settle_if_idle(saver, inbox, offer, has_waited=True)
    finally:
        is_refused = inbox.settle(offer.id, "refused")  # unless it has been accepted
        if is_refused or offer.body is None:
            inbox.remove(offer.thread_id, [offer.id])
    return not is_refused


def _state(inbox: Inbox, offer: Entry) -> str | None:
    return next((entry.state for entry in inbox.find("id", offer.id)), None)


def _settle_if_idle(saver: Saver, inbox: Inbox, offer: Entry, *, has_waited: bool) -> bool:
    """With no run to decide, a paused turn takes a message, and nothing else is accepted."""
    try:
        with lock_thread(saver, offer.thread_id, timeout=0):
            saved = saver.get_tuple({"configurable": {"thread_id": offer.thread_id}})
            status = thread_info(saver, saved).status if saved else "finished"
            takes_no_lock = saved and NOTE not in saved.metadata and isinstance(inbox, TableInbox)
            if takes_no_lock and status != "finished" and not has_waited:
                return False  # an agent may be running inside this plain graph
            is_wanted = status == "paused" and offer.body is not None
            if is_wanted:
                _check_has_table(saver)
            inbox.settle(offer.id, "accepted" if is_wanted else "refused")
            return True
    except ThreadBusy:
        if has_waited:
            _check_has_table(saver)
        return False


def _check_has_table(saver: Saver) -> None:
    """Without it, True would store nothing, and False would deny a turn that is running."""
    if isinstance(saver, Checkpointer) and not saver.has_inbox:
        raise saver.error(
            f"only the table {INBOX} reaches a turn that is not running in this process. Open the "
            f"database once as its owner, GRANT SELECT, INSERT, UPDATE, DELETE ON {INBOX} to this "
            "role, and start again."
        )
