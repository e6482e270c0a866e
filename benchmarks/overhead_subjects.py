"""What overhead.py compares: six ways to run one scripted model over the same tools."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from langchain.agents import AgentState
from langchain.agents import create_agent as prebuilt
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer

import glassloop

MAX_STEPS = 1000


class Rounds(BaseChatModel):
    """Scripted: `rounds` replies of `parallel` calls each, then an answer, turn after turn.

    Unlike `ScriptedModel` it keeps no record of its inputs, which would count as memory.
    """

    rounds: int
    parallel: int
    replies: int = 0

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        self.replies += 1
        first = self.replies * self.parallel
        calls = [
            {"name": "fetch_0", "args": {"page": page}, "id": f"call_{page}"}
            for page in range(first, first + self.parallel)
        ]
        is_last = self.replies % (self.rounds + 1) == 0
        reply = AIMessage("Done.") if is_last else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return self._generate(messages)


def make_tools(count: int) -> list[BaseTool]:
    def fetch(page: int) -> str:
        """Fetch a page of 1 KB."""
        return f"{page:08}" * 128

    async def afetch(page: int) -> str:
        return fetch(page)

    return [StructuredTool.from_function(fetch, afetch, f"fetch_{n}") for n in range(count)]


class WhileLoop:
    """The floor: no graph, no storage, no protection."""

    def __init__(self, model: BaseChatModel, tools: list[BaseTool], _: Any) -> None:
        self.model, self.tools = model.bind_tools(tools), {tool.name: tool for tool in tools}

    def invoke(self, input: dict[str, str], _: Any) -> dict[str, Any]:
        messages: list[BaseMessage] = [HumanMessage(input["messages"])]
        while calls := (reply := self.model.invoke(messages)).tool_calls:
            messages += [reply, *(self.tools[call["name"]].invoke(call) for call in calls)]
        return {"messages": [*messages, reply]}

    async def ainvoke(self, input: dict[str, str], _: Any) -> dict[str, Any]:
        messages: list[BaseMessage] = [HumanMessage(input["messages"])]
        while calls := (reply := await self.model.ainvoke(messages)).tool_calls:
            messages += [reply, *[await self.tools[call["name"]].ainvoke(call) for call in calls]]
        return {"messages": [*messages, reply]}


class DeltaState(AgentState[Any]):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer, snapshot_frequency=1000)]


def _ours(model: BaseChatModel, tools: list[BaseTool], saver: Any, **limits: Any) -> Any:
    raised = glassloop.Limits(max_steps=MAX_STEPS, **limits)
    return glassloop.create_agent(model, tools, checkpointer=saver, limits=raised)


def _hardened(model: BaseChatModel, tools: list[BaseTool], saver: Any) -> Any:
    limit = ModelCallLimitMiddleware(run_limit=MAX_STEPS)
    middleware = [limit, ToolRetryMiddleware(), ModelRetryMiddleware()]
    return prebuilt(model, tools, checkpointer=saver, middleware=middleware)


SUBJECTS: dict[str, Callable[[Any, list[BaseTool], Any], Any]] = {
    "glassloop": _ours,
    "create_agent": lambda model, tools, saver: prebuilt(model, tools, checkpointer=saver),
    "hardened": _hardened,
    "delta": lambda model, tools, saver: prebuilt(
        model, tools, checkpointer=saver, state_schema=DeltaState
    ),
    "while loop": WhileLoop,
    "no timeout": partial(_ours, tool_timeout=None),
}


@asynccontextmanager
async def saver_for(subject: str, path: Path | None, is_async: bool) -> AsyncIterator[Any]:
    """The SQLite saver that a user of the subject would take, with its tables made."""
    if path is None:
        yield None
    elif subject in ("glassloop", "no timeout"):
        with glassloop.open_checkpointer(path) as saver:
            yield saver
    elif is_async:
        async with AsyncSqliteSaver.from_conn_string(str(path)) as async_saver:
            await async_saver.setup()
            yield async_saver
    else:
        with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
            plain = SqliteSaver(connection)
            plain.setup()
            yield plain
