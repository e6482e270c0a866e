"""An agent behind FastAPI: server-sent events, approvals, and threads in SQLite or Postgres.

    GLASSLOOP_DB=threads.db uvicorn web_server:app --app-dir examples --workers 2

It trusts its callers. In yours, check that a thread belongs to whoever asks for it.
"""

import os
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.messages import AIMessage
from langgraph.errors import EmptyInputError
from langgraph.types import Command

from glassloop import GlassloopError, create_agent, open_checkpointer
from glassloop.tools import calculator


def refund(order: str, amount: float) -> str:
    """Pay back an amount of money for an order."""
    return f"Refunded {amount:.2f} for order {order}."


def build(model, checkpointer=None):
    return create_agent(model, [calculator, refund], approve=["refund"], checkpointer=checkpointer)


@asynccontextmanager
async def lifespan(app):
    """Each worker opens a checkpointer of its own. Runs on one thread take turns across them."""
    async with open_checkpointer(os.environ.get("GLASSLOOP_DB", "threads.db")) as checkpointer:
        model = os.environ.get("GLASSLOOP_MODEL", "qwen3:4b-instruct")
        yield {"agent": build(model, checkpointer)}


app = FastAPI(lifespan=lifespan)


@app.post("/threads/{thread}/messages", response_class=EventSourceResponse)
async def ask(request: Request, thread: str, text: Annotated[str, Body(embed=True)]):
    async for event in events(request.state.agent, thread, text):
        yield event


@app.post("/threads/{thread}/decisions", response_class=EventSourceResponse)
async def decide(request: Request, thread: str, decisions: list[dict[str, Any]]):
    """Answer an `approval` event, with one decision for each call: `[{"type": "approve"}]`."""
    async for event in events(
        request.state.agent, thread, Command(resume={"decisions": decisions})
    ):
        yield event


@app.post("/threads/{thread}/finish", response_class=EventSourceResponse)
async def finish(request: Request, thread: str):
    """Go on with a turn whose client had left, or whose worker had died."""
    async for event in events(request.state.agent, thread, None):
        yield event


@app.get("/threads/{thread}")
async def show(request: Request, thread: str):
    state = await request.state.agent.aget_state({"configurable": {"thread_id": thread}})
    return {
        "messages": [shown(message) for message in state.values.get("messages", [])],
        "approvals": [pause.value for pause in state.interrupts],
        "is_finished": not state.next,
    }


async def events(agent, thread, input):
    """A run as events. A client that leaves stops it, and the thread keeps what had finished."""
    config = {"configurable": {"thread_id": thread}}
    stream = agent.astream(input, config, stream_mode=["messages", "updates"])
    try:
        async with aclosing(stream):
            async for mode, chunk in stream:
                if mode == "updates":
                    for event in step_events(chunk):
                        yield event
                elif isinstance(chunk[0], AIMessage) and chunk[0].text:
                    yield ServerSentEvent(event="token", data=chunk[0].text)
    except (GlassloopError, EmptyInputError) as error:  # a busy thread, a wrong decision, no thread
        yield ServerSentEvent(event="error", data=str(error))
    else:
        yield ServerSentEvent(event="end", data={})


def step_events(updates):
    for node, update in updates.items():
        if node == "__interrupt__":
            yield from (ServerSentEvent(event="approval", data=pause.value) for pause in update)
        elif isinstance(update, dict):
            for message in update.get("messages", []):
                yield ServerSentEvent(event="message", data=shown(message))


def shown(message):
    return {"role": message.type, "text": message.text, "calls": getattr(message, "tool_calls", [])}
