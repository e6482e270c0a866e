"""Parts of one task that run side by side, each of which pauses and is stored on its own.

LangGraph's `@task` does that too, but it adds to every stream, and it waits for a place under
`max_concurrency`, which the task around it may hold.
"""

import asyncio
import threading
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import wait
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config, var_child_runnable_config
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME
from langgraph.errors import GraphInterrupt

from glassloop.base.io import Io, run_now
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of, task_id_of
from glassloop.base.workers import in_thread

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_RESUME_MAP,
        CONFIG_KEY_SCRATCHPAD,
        CONFIG_KEY_SEND,
        RETURN,
    )
    from langgraph.pregel._algo import _scratchpad
    from langgraph.pregel._task_status import read_task_statuses

_OUTPUT_OF = "glassloop_subtask_of"
_LOCK = threading.Lock()  # `put_writes` replaces the loop's list of writes


class Slot:
    """A value that is stored beside a task's writes, and so outlasts its pause or its crash."""

    def __init__(self, config: RunnableConfig, name: str, channel: str) -> None:
        self._loop, self._channel = loop_of(config), channel
        self.id = str(
            uuid.uuid5(uuid.NAMESPACE_OID, config["configurable"]["checkpoint_ns"] + name)
        )

    def get(self) -> Any:
        writes = self._loop.checkpoint_pending_writes
        return next((w[2] for w in writes if w[0] == self.id and w[1] == self._channel), None)

    def put(self, value: Any) -> None:
        """A store replaces a value in `RESUME`, and keeps the first in any other channel."""
        with _LOCK:
            self._loop.put_writes(self.id, [(self._channel, value)])


class Subtask:
    """`number` is its place among the parts, and `name` says what it does.

    Both must be the same when the task runs again. Enter it in a thread or a context of its own.
    """

    def __init__(self, config: RunnableConfig, number: int, name: str) -> None:
        loop, outer = loop_of(config), config["configurable"]
        self._owner, send = task_id_of(config), outer[CONFIG_KEY_SEND]
        namespace = f"{outer['checkpoint_ns']}|{number}"  # as LangGraph numbers a task's subgraphs
        self._output = Slot(config, f"output of {name}", RETURN)
        self._answers = Slot(config, f"answers of {name}", RESUME)
        self._scratchpad = _scratchpad(
            outer[CONFIG_KEY_SCRATCHPAD],
            [(self._answers.id, RESUME, list(self._answers.get() or ()))],
            self._answers.id,
            namespace,
            outer.get(CONFIG_KEY_RESUME_MAP),
            loop.step,
            loop.stop,
        )
        own = {
            "checkpoint_ns": namespace,
            CONFIG_KEY_SCRATCHPAD: self._scratchpad,
            CONFIG_KEY_SEND: lambda writes: send([w for w in writes if w[0] != RESUME]),
        }
        self.config = patch_config(config, configurable=own)
        stored = None if loop.is_replaying else self._output.get()
        self.output = stored and stored["output"]
        """None until it has finished, in this run or an earlier one."""

    def __enter__(self) -> None:
        var_child_runnable_config.set(self.config)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and self._scratchpad.resume:
            self._answers.put(self._scratchpad.resume)

    def store(self) -> None:
        self._output.put({_OUTPUT_OF: self._owner, "output": self.output})


async def run_together(
    parts: Sequence[Callable[[], Awaitable[None]]], config: RunnableConfig, io: Io
) -> None:
    """Run all, `max_concurrency` at a time. Then raise the first failure, or the pauses as one."""
    waiting, raised = enumerate(parts), dict[int, BaseException]()

    async def work() -> None:
        for number, part in waiting:
            try:
                await part()
            except BaseException as error:
                raised[number] = error
                if not isinstance(error, Exception):  # the run is cancelled, or the process ends
                    return

    workers = [work() for _ in parts[: config.get("max_concurrency") or None]]
    if io.is_async:
        await asyncio.gather(*workers, return_exceptions=True)
    else:
        try:
            wait([in_thread(run_now, worker) for worker in workers])
        finally:
            deque(waiting, maxlen=0)  # after Ctrl-C, no further part starts
    errors = [raised[number] for number in sorted(raised)]
    for error in errors:
        if not isinstance(error, GraphInterrupt):
            raise error
    if errors:
        raise GraphInterrupt([pause for error in errors for pause in error.args[0]])


def outputs_of_unfinished(saved: CheckpointTuple) -> Iterator[Any]:
    """What the finished parts gave, of each task that has not finished as a whole."""
    statuses = read_task_statuses(saved.pending_writes or ())
    finished = {task_id for task_id, status in statuses.items() if status.finished}
    for _, channel, item in saved.pending_writes or ():
        owner = item.get(_OUTPUT_OF) if channel == RETURN and isinstance(item, dict) else None
        if owner and owner not in finished:
            yield item["output"]
