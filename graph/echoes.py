"""What goes down to a nested graph comes back with its result, and must not be appended again."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import add_messages
from langgraph.types import Command

from glassloop.base.errors import UsageError
from glassloop.base.messages import as_messages
from glassloop.base.upstream.nesting import ParentTask
from glassloop.nodes.turn import value
from glassloop.threads.history.reducer import apply_writes


async def run_as_node(
    graph: Any, input: Any, config: RunnableConfig, invoke: Callable[[Any], Awaitable[Any]]
) -> Any:
    """Run a nested graph. Where it is the node itself, its whole result is the parent's update."""
    if not (task := ParentTask(config)).runs(graph):
        return await invoke(input)
    taken = graph.builder.schemas[graph.builder.input_schema]
    given = {key: value(input, key) for key in taken if task.has_key(key)}
    echoes = {key: sent for key, sent in given.items() if _would_double(key, sent, task)}
    reducer = getattr(graph.channels.get("messages"), "operator", None)
    if "messages" in echoes and (graph.is_agent_graph or reducer is add_messages):  # ids tell
        messages = apply_writes([], [echoes.pop("messages")])
        state = input if isinstance(input, Mapping) else vars(input)
        result = await invoke({**state, "messages": messages})
        result["messages"] = new_messages(messages, result["messages"])
    else:
        result = await invoke(input)
    for key in echoes.keys() & result.keys() if echoes else ():
        result[key] = _added(echoes[key], result[key])
        if result[key] is None:
            raise UsageError(
                f"The parent adds what {task.node!r} returns to its {key!r}, but that node has "
                "changed what was there. Embed it with as_node(agent, output=...), and return "
                "only what is to be added."
            )
    return result


def new_messages(given: list[BaseMessage], thread: list[BaseMessage]) -> list[BaseMessage]:
    """What follows the last of the given messages that the agent has kept."""
    known = {message.id for message in given}
    last = max((index for index, message in enumerate(thread) if message.id in known), default=-1)
    return thread[last + 1 :]


def without_echoes(update: Any, given: Mapping[str, Any], task: ParentTask) -> Any:
    """The update that `as_node`'s `output` gave, less the lists that only came back."""
    if isinstance(update, Command) and update.graph is None:
        return replace(update, update=without_echoes(update.update, given, task))
    if not isinstance(update, Mapping):
        return update
    update = dict(update)
    for key, sent in given.items():
        if key in update and isinstance(sent, list) and _would_double(key, sent, task):
            added = _added(sent, update[key])
            update[key] = update[key] if added is None else added
    return update


def _would_double(key: str, sent: Any, task: ParentTask) -> bool:
    """Whether the parent holds what was sent, and its reducer would add that once more."""
    reducer, is_sequence = task.reducer(key), isinstance(sent, list | tuple | str)
    if not (reducer and (is_sequence or type(sent) in (int, float)) and sent):
        return False
    with suppress(Exception):  # a reducer whose updates are of another type than its value
        sample = sent[-1:] if is_sequence else sent
        if reducer(copy.copy(sample), copy.copy(sample)) == sample + sample:
            held = task.read(key)[key]
            if not isinstance(sent, list):
                return bool(sent == held)
            items = iter(_comparable(key, held))
            return all(item in items for item in _comparable(key, sent))
    return False


def _added(sent: Any, back: Any) -> Any:
    """What has to be added to `sent` to give `back`. None if nothing can do that."""
    if isinstance(sent, int | float):
        return back - sent if isinstance(back, int | float) else None
    goes_on = isinstance(back, type(sent)) and back[: len(sent)] == sent
    return back[len(sent) :] if goes_on else None


def _comparable(key: str, items: list[Any]) -> list[Any]:
    """A parent may hold messages as pairs or dicts, and without ids."""
    return [(m.type, m.content) for m in as_messages(items)] if key == "messages" else items
