"""What overhead.py compares: eight ways to run one scripted model over the same tools."""

import asyncio
import random
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import cycle, islice
from typing import Annotated, Any

from langchain.agents import AgentState
from langchain.agents import create_agent as prebuilt
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    before_model,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from pydantic import Field

import glassloop
from glassloop import by_hand

MAX_STEPS, WINDOW = 1000, 21


class Rounds(BaseChatModel):
    """Scripted: `rounds` replies of `parallel` calls each, then an answer, turn after turn.

    Unlike `ScriptedModel` it keeps no record of its inputs, which would count as memory.
    """

    rounds: int
    parallel: int
    seconds: float = 0
    """That an async reply takes on average."""
    barrier: list[Any] = Field(default_factory=list)
    """Put an `asyncio.Barrier` here, and each async turn waits at it before its answer."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        done = int(getattr(messages[-1], "tool_call_id", "call_0").split("_")[1])
        calls = [
            {"name": "fetch_0", "args": {"page": page}, "id": f"call_{done + 1}_{page}"}
            for page in random.sample(range(10**8), self.parallel)
        ]
        reply = AIMessage("Done.") if done == self.rounds else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if self.seconds:
            await asyncio.sleep(self.seconds * random.uniform(0.5, 1.5))
        if self.barrier and messages[-1].type == "tool":
            await self.barrier[0].wait()
        return self._generate(messages)


class Talker(Rounds):
    """Scripted: it streams an answer, a word at a time."""

    rounds: int = 0
    parallel: int = 0
    words: int

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        sentence = "On page 7, the letter (a short one) says that all is well.\n"
        for word in islice(cycle(sentence.split(" ")), self.words):
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))


def make_tools(count: int) -> list[BaseTool]:
    def fetch(page: int) -> str:
        """Fetch a page of 1 KB."""
        return f"{page:08}" * 128

    async def afetch(page: int) -> str:
        return fetch(page)

    return [StructuredTool.from_function(fetch, afetch, f"fetch_{n}") for n in range(count)]


@before_model
def sliding_window(state: Any, _: Any) -> dict[str, Any] | None:
    """LangChain's recipe for trimming a thread. With turns of one round, it keeps whole turns."""
    if len(messages := state["messages"]) <= WINDOW or messages[-1].type != "human":
        return None
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages[-WINDOW:]]}


class WhileLoop:
    """No graph, no storage, no protection."""

    def __init__(self, model: BaseChatModel, tools: list[BaseTool], **_: Any) -> None:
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


def bare_graph(
    model: BaseChatModel, tools: list[BaseTool], checkpointer: Any, middleware: list[Any]
) -> Any:
    """The floor for any agent on LangGraph: two nodes, and no protection."""
    loop = WhileLoop(model, tools)

    def trimmed(state: Any) -> tuple[list[Any], list[Any]]:
        update = middleware[0].before_model(state, None) if middleware else None
        return (update["messages"], update["messages"][1:]) if update else ([], state["messages"])

    def ask(state: Any) -> Any:
        removals, sent = trimmed(state)
        return {"messages": [*removals, loop.model.invoke(sent)]}

    async def aask(state: Any) -> Any:
        removals, sent = trimmed(state)
        return {"messages": [*removals, await loop.model.ainvoke(sent)]}

    def use(state: Any) -> Any:
        calls = state["messages"][-1].tool_calls
        return {"messages": [loop.tools[call["name"]].invoke(call) for call in calls]}

    async def ause(state: Any) -> Any:
        calls = state["messages"][-1].tool_calls
        return {"messages": [await loop.tools[call["name"]].ainvoke(call) for call in calls]}

    def route(state: Any) -> str:
        return "tools" if state["messages"][-1].tool_calls else END

    async def aroute(state: Any) -> str:
        return route(state)

    graph = StateGraph(MessagesState).add_edge(START, "agent").add_edge("tools", "agent")
    graph.add_node("agent", RunnableCallable(ask, aask, trace=False))
    graph.add_node("tools", RunnableCallable(use, ause, trace=False))
    graph.add_conditional_edges("agent", RunnableCallable(route, aroute, trace=False))
    return graph.compile(checkpointer)


class DeltaState(AgentState[Any]):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer, snapshot_frequency=1000)]


def _hardened(*args: Any, middleware: list[Any], **options: Any) -> Any:
    limit = ModelCallLimitMiddleware(run_limit=MAX_STEPS)
    guards = [limit, ToolRetryMiddleware(), ModelRetryMiddleware()]
    return prebuilt(*args, middleware=[*middleware, *guards], **options)


def _ours(**limits: Any) -> Callable[..., Any]:
    return partial(glassloop.create_agent, limits=glassloop.Limits(max_steps=MAX_STEPS, **limits))


def own_file(model: BaseChatModel, tools: list[BaseTool], checkpointer: Any, **_: Any) -> Any:
    """What `glassloop new` writes."""
    return by_hand.build(model, tools, max_steps=MAX_STEPS, checkpointer=checkpointer)


SUBJECTS: dict[str, Callable[..., Any]] = {
    "glassloop": _ours(),
    "create_agent": prebuilt,
    "bare graph": bare_graph,
    "hardened": _hardened,
    "delta": partial(prebuilt, state_schema=DeltaState),
    "while loop": WhileLoop,
    "no timeout": _ours(tool_timeout=None),
    "own file": own_file,
}


@asynccontextmanager
async def saver_for(subject: str, where: str | None, is_async: bool) -> AsyncIterator[Any]:
    """The saver that a user of the subject would take, with its tables made."""
    if where is None:
        yield None
    elif subject in ("glassloop", "no timeout", "own file"):
        with glassloop.open_checkpointer(where) as saver:
            yield saver
    elif is_async:
        kind = AsyncPostgresSaver if where.startswith("postgresql://") else AsyncSqliteSaver
        async with kind.from_conn_string(where) as async_saver:
            await async_saver.setup()
            yield async_saver
    else:
        with closing(sqlite3.connect(where, check_same_thread=False)) as connection:
            plain = SqliteSaver(connection)
            plain.setup()
            yield plain
