"""Pausing for a person, such that an answer goes to the very question that they were shown.

`interrupt()` does not promise that. It forgets what it asked, and in a nested graph it takes the
parent's last answer again at each later pause. So this looks at the root graph: at the questions
that it has stored, which are the ones that a person saw, and at the input of this very run.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Interrupt

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of, up_to_root
from glassloop.base.upstream.subtasks import Slot

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_RESUME_MAP,
        CONFIG_KEY_RESUMING,
        CONFIG_KEY_SCRATCHPAD,
        CONFIG_KEY_SEND,
    )
    from langgraph.errors import _mark_invalid_resume
    from langgraph.types import _interrupt_id


class Dialogue:
    """A task's questions. It takes a `topic` if other code in the task may call `interrupt()`."""

    def __init__(self, config: RunnableConfig, topic: str = "") -> None:
        self._settings, self._loop, self._topic = config["configurable"], loop_of(config), topic
        self._slot = Slot(config, f" dialogue {topic}", RESUME)
        self.answered: list[Any] = list(self._slot.get() or ())
        """Pairs of a question and its answer."""
        self.was_answered_before = bool(self.answered)
        self.open_question: Any = None
        """What a person was shown, and has yet to answer."""

    async def listen(
        self,
        check: Callable[[Any, Any], object],
        io: Io,
        is_on_topic: Callable[[Any], object] = lambda _: True,
    ) -> None:
        """Take this run's answer. If `check(question, answer)` refuses it, the pause stays."""
        root = _root_of(self._loop)
        shown = questions_in(root.checkpoint_pending_writes)
        if not shown and root is self._loop:
            shown = await self._shown_before_update(io)
        ids = [self._id(number) for number in range(len(self.answered) + 1)]
        if not (id := next((id for id in reversed(ids) if id in shown), None)):
            return
        if self._topic and not is_on_topic(shown[id]):
            return  # the answer is for an `interrupt()` that the task has yet to reach
        by_id = root.config["configurable"].get(CONFIG_KEY_RESUME_MAP)
        answer = by_id.get(id) if by_id else _plain_answer(root)
        if answer is None:
            self.open_question = shown[id] if id == ids[-1] else None
            return
        try:
            check(shown[id], answer)
        except UsageError as refusal:
            _mark_invalid_resume(refusal)  # so that no tool around this takes it for its own error
            raise
        self._settings[CONFIG_KEY_SCRATCHPAD].get_null_resume(True)
        self.answered[ids.index(id) :] = [[shown[id], answer]]
        if self._topic:
            self._slot.put(self.answered)
        else:  # where LangGraph, and readers of the thread, look for a task's answers
            self._settings[CONFIG_KEY_SEND]([(RESUME, [answer for _, answer in self.answered])])

    def ask(self, question: Any) -> NoReturn:
        if not all(loop.checkpointer for loop in up_to_root(self._loop)[1:-1]):
            raise UsageError(
                "The agent must ask a person, but a graph around it has checkpointer=False, so no "
                "answer could reach it. Compile that graph with no checkpointer argument."
            )
        if self.answered:
            self._slot.put(self.answered)
        raise GraphInterrupt([Interrupt(question, id=self._id(len(self.answered)))])

    def _id(self, number: int) -> str:
        return _interrupt_id(self._settings["checkpoint_ns"] + self._topic, number)

    async def _shown_before_update(self, io: Io) -> dict[str, Any]:
        """`update_state` during a pause leaves the question at an earlier checkpoint."""
        loop, saver = self._loop, self._loop.checkpointer
        metadata, parent = loop.checkpoint_metadata, loop.prev_checkpoint_config
        while metadata.get("source") == "update" and parent:
            if not (saved := await io.either(saver.get_tuple, saver.aget_tuple, parent)):
                break
            if len(shown := questions_in(saved.pending_writes or ())) == 1:
                return {self._id(0): shown.popitem()[1]}
            metadata, parent = saved.metadata, saved.parent_config
        return {}


def is_resume(input: Any, config: RunnableConfig) -> bool:
    """Whether a run may go on with stored tasks. A nested one is told so by its parent."""
    by_input = input is None or isinstance(input, Command)
    return by_input or bool(config["configurable"].get(CONFIG_KEY_RESUMING))


def forget_old_answer(config: RunnableConfig) -> None:
    """For a graph that is about to run inside a task: no `interrupt()` of its own gets it again."""
    if (loop := loop_of(config)) and _plain_answer(_root_of(loop)) is None:
        config["configurable"][CONFIG_KEY_SCRATCHPAD].get_null_resume(True)
    answer_only_what_was_shown(config)


def answer_only_what_was_shown(config: RunnableConfig) -> None:
    """In this task and in all that it runs, a plain answer goes to no other `interrupt()`.

    One that is sent again after a crash would go to the next question, which nobody has seen.
    """
    if not (loop := loop_of(config)) or _plain_answer(root := _root_of(loop)) is None:
        return
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    take = scratchpad.get_null_resume

    def take_if_shown(consume: bool = False) -> Any:
        asker = get_config()
        settings, loops = asker["configurable"], up_to_root(loop_of(asker))
        id = _interrupt_id(settings["checkpoint_ns"], len(settings[CONFIG_KEY_SCRATCHPAD].resume))
        # A question gets a new id after `update_state`, and under a graph that stores nothing.
        is_edited = loops[0].checkpoint_metadata.get("source") == "update"
        is_renamed = is_edited or not all(one.checkpointer for one in loops)
        is_shown = id in questions_in(root.checkpoint_pending_writes)
        return take(consume) if is_shown or is_renamed else None

    object.__setattr__(scratchpad, "get_null_resume", take_if_shown)


def _root_of(loop: Any) -> Any:
    return up_to_root(loop)[-1]


def _plain_answer(root: Any) -> Any:
    """The run's `Command(resume=...)`, unless that names the pauses by their ids."""
    is_plain = CONFIG_KEY_RESUME_MAP not in root.config["configurable"]
    return root.input.resume if is_plain and isinstance(root.input, Command) else None


def questions_in(writes: Any) -> dict[str, Any]:
    return {pause.id: pause.value for w in writes if w[1] == INTERRUPT for pause in w[2]}
