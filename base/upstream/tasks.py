"""What a running task can see and do, and what its config holds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT as LANGCHAINS_LIMIT
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_READ,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    TASKS,
)
from langgraph.errors import GraphBubbleUp, _mark_invalid_resume, is_invalid_resume
from langgraph.graph import END
from langgraph.types import Send, interrupt
from pydantic import AfterValidator, ValidationError

T = TypeVar("T")

TRIGGER = "branch:to:"


def is_control_flow(error: BaseException) -> bool:
    """Whether an exception is LangGraph's way to pause or hand off, and must not be caught."""
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


def ask_person(question: Any, read: Callable[[Any], T], *, is_answer: bool) -> T:
    """Pause for an answer. One that `read` refuses is not stored, so the pause stays as it was."""
    # pydantic reads the signature, and would take a partial's bound keywords for parameters.
    schema: Any = Annotated[Any, AfterValidator(lambda given: read(given))]
    try:
        answer: T = interrupt(question, response_schema=schema)
    except ValidationError as invalid:
        if not is_answer:  # LangGraph has kept the answer that an earlier run refused
            return ask_person(question, read, is_answer=False)
        refusal = invalid.errors()[0]["ctx"]["error"]
        _mark_invalid_resume(refusal)
        raise refusal from None
    return answer


def read_state(config: RunnableConfig, keys: Sequence[str], *, own_writes: bool) -> dict[str, Any]:
    """Some keys of the state, whatever the task's input schema is. Empty outside a graph."""
    read = config.get("configurable", {}).get(CONFIG_KEY_READ)
    return read(list(keys), own_writes) if read else {}


def write_state(config: RunnableConfig, update: Mapping[str, Any]) -> None:
    config["configurable"][CONFIG_KEY_SEND](list(update.items()))


def routes_on(config: RunnableConfig) -> bool:
    """Whether this task has so far chosen any node to run next."""
    task = config["configurable"][CONFIG_KEY_READ].args[3]
    return any(_is_route(channel) for channel, _ in task.writes)


def reroute(config: RunnableConfig, routes: Sequence[str | Send]) -> None:
    """Take back the nodes that this task has chosen so far, and choose these."""
    writes = config["configurable"][CONFIG_KEY_READ].args[3].writes
    kept = [write for write in writes if not _is_route(write[0])]
    writes.clear()
    writes.extend(kept)
    for route in routes:
        if route != END:
            writes.append((TASKS, route) if isinstance(route, Send) else (TRIGGER + route, None))


def _is_route(channel: str) -> bool:
    return channel == TASKS or channel.startswith(TRIGGER)


def running_now(config: RunnableConfig, nodes: Collection[str]) -> set[str]:
    """Those of the nodes that run in this superstep."""
    found = read_state(config, [TASKS, *(TRIGGER + node for node in nodes)], own_writes=False)
    sent = {send.node for send in found.pop(TASKS, ())}
    return {node for node in nodes if node in sent or TRIGGER + node in found}


def full_config(graph: Any, config: RunnableConfig | None) -> RunnableConfig:
    """The config that a run of the graph gets: the surrounding run's, the graph's, the given."""
    full = ensure_config(graph.config, config)
    # A task's config leaves a default limit out, and each tool or chain on the way down fills in
    # LangChain's 25. That shows: the surrounding graph has more supersteps left than that.
    around, limit = full["configurable"].get(CONFIG_KEY_SCRATCHPAD), full["recursion_limit"]
    if limit == LANGCHAINS_LIMIT and around and around.stop - around.step > limit + 1:
        full["recursion_limit"] = DEFAULT_RECURSION_LIMIT
    return full


def is_nested(config: RunnableConfig) -> bool:
    return CONFIG_KEY_TASK_ID in config.get("configurable", {})


def is_default_limit(recursion_limit: int) -> bool:
    """Whether LangGraph filled this limit in, because the user gave none."""
    return isinstance(recursion_limit, type(DEFAULT_RECURSION_LIMIT))
