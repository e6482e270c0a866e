"""The `python` tool, and what it remembers of each conversation."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.prebuilt import InjectedState
from pydantic import Field

from glassloop.base.errors import UsageError, require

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
        config: RunnableConfig,
        state: Annotated[Any, InjectedState] = None,
    ) -> str:
        """Run Python code. Returns what it prints, and the value of its last line.

        Variables and functions are kept for later calls. There are no files, network or
        third-party packages. You can import math, statistics, random, datetime, json, re,
        collections and itertools.
        """
        if not 0 < len(code.strip()) <= MAX_CODE:
            raise ToolException(f"Send some code to run, up to {MAX_CODE} characters.")
        messages = _messages(state)
        workspace = workspaces.get(_conversation(config, messages))
        with workspace.lock:
            fresh = not workspace.used
            outcome = run_code(code, workspace.snapshot, max_seconds, max_memory_mb)
            workspace.snapshot, workspace.used = outcome.snapshot, True
        workspaces.trim()
        text = outcome.text
        if fresh and any(isinstance(m, ToolMessage) and m.name == "python" for m in messages):
            text = f"{_GONE}\n{text}"
        elif fresh and outcome.failed and "NameError" in text:
            text = f"{text}\n{_EMPTY}"
        if outcome.failed:
            raise ToolException(text)
        return text

    return python


@dataclass
class _Workspace:
    """One conversation's interpreter between calls. No process is kept for it."""

    snapshot: bytes = b""
    used: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Workspaces:
    """The workspaces of the conversations that ran code most recently."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: OrderedDict[Hashable, _Workspace] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, conversation: Hashable | None) -> _Workspace:
        if conversation is None:
            return _Workspace()
        with self._lock:
            workspace = self._kept.setdefault(conversation, _Workspace())
            self._kept.move_to_end(conversation)
            return workspace

    def trim(self) -> None:
        with self._lock:
            size = sum(len(workspace.snapshot) for workspace in self._kept.values())
            while len(self._kept) > self._limit or (size > MAX_KEPT_BYTES and len(self._kept) > 1):
                size -= len(self._kept.popitem(last=False)[1].snapshot)


def _messages(state: object) -> Sequence[object]:
    if isinstance(state, Mapping):
        return list(state.get("messages", ()))
    return state if isinstance(state, list) else getattr(state, "messages", ())


def _conversation(config: RunnableConfig, messages: Sequence[object]) -> Hashable | None:
    """Identify a conversation by its thread, or else by the reply that first asked for code."""
    if (thread := config.get("configurable", {}).get("thread_id")) is not None:
        return str(thread)
    for message in messages:
        if isinstance(message, AIMessage) and message.id:
            for call in message.tool_calls:
                if call["name"] == "python":
                    return message.id, call["id"]
    return None
