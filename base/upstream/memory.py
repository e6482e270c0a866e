"""The private names of LangGraph that it takes for a nested graph to remember its earlier runs.

With `checkpointer=True` it has one history for each thread, under its namespace less the task ids.
"""

import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.checkpoint.base import CheckpointTuple, get_checkpoint_id
from langgraph.checkpoint.serde.types import ERROR
from langgraph.pregel import Pregel

from glassloop.base.branches import StoredThread
from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.upstream import private_names_of
from glassloop.base.upstream.loops import loop_of, task_id_of, up_to_root
from glassloop.base.upstream.nesting import Compiled
from glassloop.base.upstream.storage import due_nodes
from glassloop.base.upstream.stored_tasks import CALLING_TASK
from glassloop.base.upstream.tasks import saver_of

with private_names_of("langgraph"):
    from langgraph._internal._constants import (
        CONFIG_KEY_CHECKPOINT_MAP,
        CONFIG_KEY_REPLAY_STATE,
        CONFIG_KEY_RESUMING,
        CONFIG_KEY_RUNTIME,
        CONFIG_KEY_SCRATCHPAD,
    )
    from langgraph._internal._replay import ReplayState

    _ = Pregel._own_checkpoint_config


@contextmanager
def memory_named(name: str, child: Compiled) -> Iterator[RunnableConfig]:
    """Inside this, the child's history is apart from that of the node's other children.

    LangGraph tells them apart by a number, in the order in which they start. This one's comes from
    its name, and inside another graph from its caller's too, since all tools run in one node.
    """
    config = ensure_config()
    if loop_of(config).is_nested:
        name = f"{config['metadata'].get('lc_agent_name', '')}/{name}"
    around, task_id, _ = config["configurable"]["checkpoint_ns"].partition(task_id_of(config))
    namespace = f"{around}{task_id}|{zlib.crc32(name.encode())}"
    config["configurable"] |= {"checkpoint_ns": namespace, **_uncounted(config)}
    config["metadata"][CALLING_TASK + _namespace(child, config)] = task_id
    token = var_child_runnable_config.set(config)
    try:
        yield config
    finally:
        var_child_runnable_config.reset(token)


@asynccontextmanager
async def using_memory(child: Compiled, config: RunnableConfig, io: Io) -> AsyncIterator[bool]:
    """Around one turn of the child. False if another is under way, which this would write over."""
    if saver_of(config) is None:
        raise UsageError(
            "An agent that remembers keeps its turns in the parent's thread. Compile the "
            "outermost graph with a checkpointer, or leave out remember=True or checkpointer=True."
        )
    # Children of one task have histories of their own, which LangGraph numbers.
    task, root = config["configurable"]["checkpoint_ns"], up_to_root(loop_of(config))[-1]
    users = vars(root).setdefault("glassloop_users", {}).setdefault(_namespace(child, config), [])
    users.append(task)
    try:
        yield users[0] == task and not await _is_left_half_done(child, config, io)
    finally:
        users.remove(task)


async def _is_left_half_done(child: Compiled, config: RunnableConfig, io: Io) -> bool:
    """By another caller in this same step, which has paused or crashed and will resume it."""
    latest = await _latest(child, config, io)
    if not (latest and due_nodes(latest.checkpoint)):
        return False
    has_failed = any(channel == ERROR for _, channel, _ in latest.pending_writes or ())
    theirs, ours = latest.metadata.get("parents", {}), _parents_now(config)
    is_same_step = all(theirs[graph] == ours[graph] for graph in theirs.keys() & ours.keys())
    is_other_caller = bool(theirs.keys() - ours.keys())
    return is_same_step and is_other_caller and not has_failed


async def place_in_memory(child: Compiled, config: RunnableConfig, io: Io) -> dict[str, Any]:
    """What its `configurable` needs for the child to go on from the right place."""
    if not (saver_of(config) and loop_of(config)):
        return {}
    changes = await _if_resumed(child, config, io)
    if changes.get(CONFIG_KEY_RESUMING):
        return changes
    return changes | await _on_this_branch(child, config, io)


async def _if_resumed(child: Compiled, config: RunnableConfig, io: Io) -> dict[str, Any]:
    """When a run resumes or a node is retried, LangGraph tells each child to ignore its input.

    It would go on from its latest checkpoint, even if that ends the turn of an earlier task. On a
    retry LangGraph also takes the child for a second one, with a history of its own.
    """
    settings = config["configurable"]
    if not settings.get(CONFIG_KEY_RESUMING):
        return {}
    latest, here = await _latest(child, config, io), _parents_now(config)
    parents = latest.metadata.get("parents", {}) if latest else {}
    is_forked = here.keys() == {""} and parents.get("") in await _forked_from(config, io)
    changes: dict[str, Any] = {CONFIG_KEY_RESUMING: is_forked or parents.items() <= here.items()}
    if replay := settings.get(CONFIG_KEY_REPLAY_STATE):
        if not is_forked:
            return {}
        replay._is_first_visit(_namespace(child, config))  # for the later visits
        changes[CONFIG_KEY_REPLAY_STATE] = None
    if (info := settings[CONFIG_KEY_RUNTIME].execution_info) and info.node_attempt > 1:
        changes |= _uncounted(config)
    return changes


async def _on_this_branch(child: Compiled, config: RunnableConfig, io: Io) -> dict[str, Any]:
    """A `ReplayState` has a child load the last checkpoint before an id, on its first visit."""
    namespace, replay = (
        _namespace(child, config),
        config["configurable"].get(CONFIG_KEY_REPLAY_STATE),
    )
    loaded = up_to_root(loop_of(config))[-1]._initial_checkpoint_config["configurable"]
    if not (start := loaded.get("checkpoint_id")):
        return {}
    if replay and not replay._is_first_visit(namespace):
        return {}
    end = replay and min(replay.checkpoint_id, start)
    end = await _thread(config, io).end_on_branch(namespace, start, end)
    return {CONFIG_KEY_REPLAY_STATE: ReplayState(end)} if end else {}


async def _forked_from(config: RunnableConfig, io: Io) -> list[str]:
    """The checkpoints that this step's is a copy of, if each was then the thread's latest.

    A plain graph makes such a fork when it is resumed with `get_state(config).config`.
    """
    loop, found = loop_of(config), list[str]()
    fork, metadata = loop.checkpoint_config, loop.checkpoint_metadata
    parent = loop.prev_checkpoint_config
    while parent and metadata.get("source") == "fork":
        before = await _thread(config, io).before("", get_checkpoint_id(fork))
        if not (before and before.checkpoint["id"] == get_checkpoint_id(parent)):
            break
        found.append(before.checkpoint["id"])
        fork, _, metadata, parent, _ = before
    return found


async def _latest(child: Compiled, config: RunnableConfig, io: Io) -> CheckpointTuple | None:
    return await _thread(config, io).get(_namespace(child, config))


def _thread(config: RunnableConfig, io: Io) -> StoredThread:
    saver: Any = saver_of(config)
    return StoredThread(saver, config["configurable"]["thread_id"], io)


def _namespace(child: Compiled, config: RunnableConfig) -> str:
    return str(child._own_checkpoint_config(config)["configurable"]["checkpoint_ns"])


def _parents_now(config: RunnableConfig) -> dict[str, str]:
    """The checkpoint that each graph around a task is at, by its namespace."""
    return dict(config["configurable"][CONFIG_KEY_CHECKPOINT_MAP])


def _uncounted(config: RunnableConfig) -> dict[str, Any]:
    """With this, LangGraph adds no number to the child's namespace."""
    scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
    return {CONFIG_KEY_SCRATCHPAD: replace(scratchpad, subgraph_counter=lambda: 0)}
