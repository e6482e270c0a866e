"""The one reading of a stored run, without the graph that wrote it.

The page, the trace, `threads list`, sweeps and replay all show what is read here. Code outside
this folder imports from this file alone.

- `source` reads a thread from a checkpointer, and `listing` all threads of a store.
- `records` is what comes of it: turns, their steps, and their calls with their fates.
- `branches`, `turns` and `ledger` get there from the checkpoints.
- `sent` reads what a recorded thread's models were sent.
- `results` reads the messages alone: the answer, and the trace.
"""

from glassloop.threads.reading.branches import branches, changes
from glassloop.threads.reading.listing import ThreadInfo, each_thread, thread_info
from glassloop.threads.reading.records import (
    Kind,
    Pause,
    Step,
    StoredTurn,
    by_agent,
    has_failed,
    has_run,
    mark,
    seconds_in,
)
from glassloop.threads.reading.results import call_text, final_answer, format_trace, trace_entries
from glassloop.threads.reading.sent import Asked, Sent, read_asked
from glassloop.threads.reading.source import (
    Saver,
    awaiting_approval,
    choose_turn,
    read_messages,
    read_turns,
    thread_ids,
)

__all__ = [
    "Asked",
    "Kind",
    "Pause",
    "Saver",
    "Sent",
    "Step",
    "StoredTurn",
    "ThreadInfo",
    "awaiting_approval",
    "branches",
    "by_agent",
    "call_text",
    "changes",
    "choose_turn",
    "each_thread",
    "final_answer",
    "format_trace",
    "has_failed",
    "has_run",
    "mark",
    "read_asked",
    "read_messages",
    "read_turns",
    "seconds_in",
    "thread_ids",
    "thread_info",
    "trace_entries",
]
