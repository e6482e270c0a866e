"""Running an agent inside a task of its parent."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphDrained

from glassloop.base.io import Io
from glassloop.base.upstream.memory import place_in_memory
from glassloop.base.upstream.nesting import Compiled, ParentTask


def own_name(agent: Compiled) -> str | None:
    return None if agent.name == "LangGraph" else agent.name


async def run_child(
    agent: Compiled, input: Mapping[str, Any], task: ParentTask, io: Io, name: str | None
) -> dict[str, Any]:
    """One turn. The thread, context and store come from the surrounding run's config."""
    is_quiet = TAG_NOSTREAM in (agent.config or {}).get("tags", ())
    config: RunnableConfig = {
        "callbacks": [] if is_quiet else task.relays(),
        "configurable": task.settings_for(agent),
        "metadata": {"lc_agent_name": name or task.node},
    }
    if agent.checkpointer is True:
        config["configurable"] |= await place_in_memory(agent, task.config, io)
    result: dict[str, Any] = await io.either(
        partial(_invoke_while_wanted, agent, task), agent.ainvoke, input, config
    )
    return result


def _invoke_while_wanted(
    agent: Compiled, task: ParentTask, input: Any, config: RunnableConfig
) -> Any:
    """`invoke`, but left off between supersteps, ready to resume, once the parent's run ends.

    An async run cancels its tasks when it fails or is closed. A sync run waits for them.
    """
    states: Any = agent.stream(
        input, config, stream_mode="values", output_keys=agent.output_channels
    )
    state = None
    with closing(states):
        for state in states:  # noqa: B007
            if task.is_abandoned:
                raise GraphDrained("the parent's run has ended")
    return state
