"""The one reading of a stored run, without the graph that wrote it.

The page, the trace, `threads list`, sweeps and replay all show what is read here. Code outside
this folder imports from this file alone.

- `source` reads a thread from a checkpointer, and `listing` all threads of a store.
- `records` is what comes of it, turns and their steps, and `calls` has their calls and pauses.
- `branches`, `turns`, `following`, `parallel` and `usage` get there from the checkpoints.
- `requests` reads what the models of a recorded thread were sent.
- `answers` and `trace` need only the messages.
"""

from glassloop.base.upstream.storage import Saver
from glassloop.threads.reading.answers import final_answer, is_question
from glassloop.threads.reading.branches import changes, messages_at, read_branches
from glassloop.threads.reading.calls import (
    Decision,
    Pause,
    StoredCall,
    calls_as_made,
    has_failed,
    has_run,
    was_invalid,
)
from glassloop.threads.reading.listing import ThreadInfo, each_thread, thread_info
from glassloop.threads.reading.records import (
    StepKind,
    StoredStep,
    StoredTurn,
    by_agent,
    content_key,
)
from glassloop.threads.reading.requests import RecordedCall, RecordedRequest, read_requests
from glassloop.threads.reading.source import (
    awaiting_approval,
    branch_named,
    choose_turn,
    latest_thread,
    read_messages,
    read_turns,
    thread_ids,
)
from glassloop.threads.reading.trace import call_text, format_trace, trace_entries

__all__ = [
    "Decision",
    "Pause",
    "RecordedCall",
    "RecordedRequest",
    "Saver",
    "StepKind",
    "StoredCall",
    "StoredStep",
    "StoredTurn",
    "ThreadInfo",
    "awaiting_approval",
    "branch_named",
    "by_agent",
    "call_text",
    "calls_as_made",
    "changes",
    "choose_turn",
    "content_key",
    "each_thread",
    "final_answer",
    "format_trace",
    "has_failed",
    "has_run",
    "is_question",
    "latest_thread",
    "messages_at",
    "read_branches",
    "read_messages",
    "read_requests",
    "read_turns",
    "thread_ids",
    "thread_info",
    "trace_entries",
    "was_invalid",
]
