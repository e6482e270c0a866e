"""`as_node`: an agent as a node of a graph with any state."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.io import Io
from glassloop.base.messages import as_messages
from glassloop.base.upstream.memory import using_memory
from glassloop.base.upstream.nesting import Compiled, ParentTask, node_around
from glassloop.graph.echoes import new_messages, without_echoes
from glassloop.graph.embedding.child import own_name, run_child
from glassloop.graph.runner import check_compiled
from glassloop.nodes.turn import value
from glassloop.threads.history.reducer import apply_writes

_MESSAGES = (str, list, tuple, BaseMessage)


def as_node(
    agent: Compiled,
    *,
    input: Callable[[Any], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    remember: bool = False,
) -> Runnable[Any, Any]:
    """A node that runs one turn of the agent. The two states share only what you pass.

    Args:
        agent: A compiled agent.
        input: From the parent's state to text, messages or the agent's input. By default the
            agent gets the parent's `messages`, or the text that a `Send` carries.
        output: From the agent's result to the parent's update. By default the turn's new
            messages are added to the parent's `messages`.
        remember: Let the agent see its own earlier turns in the parent's thread.
    """
    check_compiled(agent)
    for name, function in (("input", input), ("output", output)):
        if function is not None and not callable(function):
            raise UsageError(f"{name} must be a function of a state, not {function!r}.")

    async def run(child: Compiled, state: Any, config: RunnableConfig, io: Io) -> Any:
        task = ParentTask(config)
        if output is None and task.in_graph and not task.has_key("messages"):
            raise UsageError(
                "The parent's state has no `messages` to take the answer. Say where it goes: "
                "as_node(agent, output=lambda result: {'answer': final_answer(result)})."
            )
        if input or isinstance(state, _MESSAGES):
            given = _question(await io.call(input, state) if input else state, task)
        else:
            given = _thread_of(state)
        result = await run_child(child, given, task, io, own_name(child))
        if output is None:
            kept = task.read("messages").get("messages", []) if task.replaces("messages") else []
            return {"messages": [*kept, *new_messages(given["messages"], result["messages"])]}
        return without_echoes(await io.call(output, result), given, task)

    async def run_alone(child: Compiled, state: Any, config: RunnableConfig, io: Io) -> Any:
        async with using_memory(child, config, io) as is_free:
            if (task := ParentTask(config)).sends_to_this_node() > 1 or not is_free:
                raise UsageError(
                    f"The agent in {task.node!r} remembers one conversation, so it cannot take "
                    "several Sends, or several runs of its graph, at once. Send one at a time, or "
                    "leave out remember=True."
                )
            return await run(child, state, config, io)

    agent = agent.copy({"checkpointer": True}) if remember else agent
    return node_around(agent, run_alone if agent.checkpointer is True else run)


def _thread_of(state: Any) -> dict[str, Any]:
    """The parent's messages. One without an id gets the same id in every turn."""
    if not (messages := value(state, "messages")):
        raise UsageError(
            "The parent's state has no messages for the agent. Say what it is asked: "
            "as_node(agent, input=lambda state: state['question'])."
        )
    return {"messages": apply_writes([], [messages])}


def _question(asked: Any, task: ParentTask) -> dict[str, Any]:
    """The agent's input. Its messages get ids that a resumed task arrives at again."""
    given = {"messages": asked} if isinstance(asked, _MESSAGES) else asked
    if not isinstance(given, Mapping):
        raise UsageError(
            f"as_node's input gave a {type(asked).__name__}. Return text, messages, or a dict "
            "such as {'messages': [...]}."
        )
    written = given.get("messages")
    if not (written.strip() if isinstance(written, str) else written):
        raise UsageError(
            f"as_node's input gave no messages, or an empty question, for {task.node!r}. Return "
            "text, messages, or a dict such as {'messages': [...]}."
        )
    messages = as_messages(written)
    for index, message in enumerate(messages):
        if message.id is None:
            derived = uuid.uuid5(uuid.NAMESPACE_OID, f"{task.path}/{index}")
            messages[index] = message.model_copy(update={"id": str(derived)})
    return {**given, "messages": messages}
