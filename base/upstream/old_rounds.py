"""Going on with a round of several calls that a release before 0.3 left on a plain graph.

Its calls shared their task's answers, and their nested graphs were numbered as they started.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.graph import START

from glassloop.base.io import Io
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of, may_have_run_before, task_id_of
from glassloop.base.upstream.subtasks import Subtask
from glassloop.base.upstream.tasks import saver_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
    from langgraph.types import _interrupt_id


class _Part(Subtask):
    """It stores nothing of its own."""

    def __init__(self, config: RunnableConfig, next_number: Any) -> None:
        shared = config["configurable"][CONFIG_KEY_SCRATCHPAD]
        own = {CONFIG_KEY_SCRATCHPAD: replace(shared, subgraph_counter=next_number)}
        self.config, self.output = patch_config(config, configurable=own), None

    def __exit__(self, *_: object) -> None:
        pass

    def store(self) -> None:
        pass


async def parts_of_old_round(
    calls: Sequence[ToolCall], config: RunnableConfig, io: Io
) -> list[Subtask] | None:
    """None unless something is stored as the task's own, which no `Subtask` does."""
    if not (may_have_run_before(config) and saver_of(config)):
        return None
    writes, task_id = loop_of(config).checkpoint_pending_writes, task_id_of(config)
    own = {channel: item for id, channel, item in writes if id == task_id}
    first_pause = _interrupt_id(config["configurable"]["checkpoint_ns"], 0)
    has_paused = RESUME in own or any(pause.id == first_pause for pause in own.get(INTERRUPT, ()))
    if not ((questions := await _questions_of_nested(config, io)) or has_paused):
        return None
    numbers: dict[int, str | None] = {}
    for call in calls:  # an agent goes back to the call that has its question as an argument
        asked = (n for n, text in enumerate(questions) if text in call["args"].values())
        numbers[next((n for n in asked if n not in numbers), -1)] = call["id"]
    taken = {id: number for number, id in numbers.items() if number >= 0}
    free = itertools.filterfalse(numbers.__contains__, itertools.count())
    return [
        _Part(config, itertools.chain([taken[c["id"]]] if c["id"] in taken else [], free).__next__)
        for c in calls
    ]


async def _questions_of_nested(config: RunnableConfig, io: Io) -> list[Any]:
    """What each graph that ran in this task was asked, in the order in which they started."""
    saver: Any = saver_of(config)
    thread, task = (config["configurable"][key] for key in ("thread_id", "checkpoint_ns"))
    questions: list[Any] = []
    while True:
        namespace, first = f"{task}|{len(questions)}" if questions else task, None
        where: Any = {"configurable": {"thread_id": thread, "checkpoint_ns": namespace}}
        while where and (saved := await io.either(saver.get_tuple, saver.aget_tuple, where)):
            first, where = saved.checkpoint["channel_values"].get(START, {}), saved.parent_config
        if first is None:
            return questions
        messages = first.get("messages") if isinstance(first, dict) else None
        questions.append(getattr(messages[-1], "content", messages) if messages else first)
