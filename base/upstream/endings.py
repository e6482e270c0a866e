"""What a task can find out about the end of its step and of its run."""

import sys
import threading
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of as loop_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import CONFIG_KEY_CHECKPOINT_MAP


def is_ending(loop: Any) -> bool:
    """Whether a run has ended, or only waits for its tasks so that it can."""
    return not loop.stack._exit_callbacks


def waits_after_ctrl_c(config: RunnableConfig) -> bool:
    """Ctrl-C reaches only the main thread, where LangGraph then waits for the other threads."""
    if not ((loop := loop_of(config)) and is_ending(loop)):
        return False
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    return isinstance(error, KeyboardInterrupt)


def checkpoint_of(config: RunnableConfig) -> str | None:
    """The id of the checkpoint that this task's step began from."""
    own_last = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINT_MAP) or {}
    return next(reversed(own_last.values()), None)
