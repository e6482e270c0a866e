"""The `python` tool, and what it remembers of each conversation.

Each result names the workspace that its call left, and the next call starts from a copy of that.
So only a conversation that holds the result can reach what the call defined.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any
from uuid import uuid4

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.prebuilt import ToolRuntime
from pydantic import Field

from glassloop.base.errors import UsageError, require
from glassloop.base.metadata_keys import SANDBOX

MAX_CODE = 50_000
MAX_KEPT_BYTES = 256 * 2**20

_GONE = "[The sandbox was reset, so what earlier calls defined is gone. Define it again.]"
_EMPTY = "[The sandbox was empty at the start of this call. Define all that the code uses.]"


def python_sandbox(
    *, max_seconds: float = 10, max_memory_mb: int = 128, max_threads: int = 100
) -> BaseTool:
    """Return a `python` tool, which runs code without files or a network.

    Args:
        max_seconds: How long one call may compute.
        max_memory_mb: How much memory one conversation's code may use.
        max_threads: For how many conversations, the latest ones, variables and functions are kept.
    """
    limits = {
        "max_seconds": max_seconds,
        "max_memory_mb": max_memory_mb,
        "max_threads": max_threads,
    }
    for name, limit in limits.items():
        if not isinstance(limit, int | float) or not 0 < limit < 10**9:
            raise UsageError(f"{name} must be a positive, finite number, not {limit!r}.")
    require("pydantic_monty", "python")
    from glassloop.tools.interpreter import run_code

    workspaces = _Workspaces(max_threads)

    @tool
    def python(
        code: Annotated[str, Field(description="The code to run", coerce_numbers_to_str=True)],
        runtime: ToolRuntime[Any, Any] = None,  # type: ignore[assignment]
    ) -> str | ToolMessage:
        """Run Python code. Returns what it prints, and the value of its last line.

        Variables and functions are kept for later calls. There are no files, network or
        third-party packages. You can import math, statistics, random, datetime, json, re,
        collections and itertools.
        """
        if not 0 < len(code.strip()) <= MAX_CODE:
            raise ToolException(f"Send some code to run, up to {MAX_CODE} characters.")
        if runtime is None:  # Outside a graph there is no conversation to remember.
            outcome = run_code(code, b"", max_seconds, max_memory_mb)
            if outcome.failed:
                raise ToolException(outcome.text)
            return outcome.text

        name, previous = _workspace_names(runtime)
        workspace = workspaces.open(name, previous)
        with workspace.lock:
            was_empty = not workspace.snapshot
            outcome = run_code(code, workspace.snapshot, max_seconds, max_memory_mb)
            workspace.snapshot = outcome.snapshot
        workspaces.trim()
        text = outcome.text
        if was_empty and workspace.lost_previous:
            text = f"{_GONE}\n{text}"
        elif was_empty and outcome.failed and "NameError" in text:
            text = f"{text}\n{_EMPTY}"
        return ToolMessage(
            text,
            name="python",
            tool_call_id=runtime.tool_call_id,
            status="error" if outcome.failed else "success",
            response_metadata={SANDBOX: name},
        )

    return python


@dataclass
class _Workspace:
    """The interpreter as the calls of one reply left it. No process is kept for it."""

    snapshot: bytes
    lost_previous: bool
    is_latest: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Workspaces:
    """The workspaces that were used most recently, by name."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[str, _Workspace] = {}  # oldest first
        self._lock = threading.Lock()

    def open(self, name: str, previous: str | None) -> _Workspace:
        """The workspace of that name. A new one starts as a copy of `previous`."""
        with self._lock:
            if before := self._kept.get(previous or ""):
                before.is_latest = False
            new = _Workspace(before.snapshot if before else b"", bool(previous) and not before)
            return self._kept.setdefault(name, new)

    def trim(self) -> None:
        """Drop first what only a return to an earlier checkpoint would need."""
        with self._lock:
            size = sum(len(workspace.snapshot) for workspace in self._kept.values())
            for name in sorted(self._kept, key=lambda name: self._kept[name].is_latest)[:-1]:
                if len(self._kept) > self._limit or size > MAX_KEPT_BYTES:
                    size -= len(self._kept.pop(name).snapshot)


def _workspace_names(runtime: ToolRuntime[Any, Any]) -> tuple[str, str | None]:
    """Name this call's workspace, and the one that the conversation's last result came from.

    The calls of one reply share a workspace. Run again on another branch, they get another.
    """
    messages = _messages(runtime.state)
    replies = [message.id for message in messages if isinstance(message, AIMessage)]
    results = [message for message in messages if isinstance(message, ToolMessage)]
    names = [name for result in results if (name := result.response_metadata.get(SANDBOX))]
    step = runtime.execution_info.checkpoint_id if runtime.execution_info else uuid4()
    return f"{step}:{replies[-1] if replies else ''}", names[-1] if names else None


def _messages(state: object) -> Sequence[object]:
    if isinstance(state, Mapping):
        return list(state.get("messages", ()))
    return state if isinstance(state, list) else getattr(state, "messages", ())
