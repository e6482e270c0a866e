"""An agent behind FastAPI: server-sent events, approvals, steering, and stored threads.

    GLASSLOOP_DB=threads.db uvicorn web_server:app --app-dir examples --workers 2

It trusts its callers. In yours, check that a thread belongs to whoever asks for it.
"""

import os
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from langchain_core.messages import AIMessage
from langgraph.errors import EmptyInputError
from langgraph.types import Command
from pydantic import BaseModel, Field

from glassloop import GlassloopError, Limits, Threads, UsageError, create_agent, open_checkpointer
from glassloop.tools import calculator

LIMITS = Limits(max_steps=25, max_seconds=300)


class Question(BaseModel, extra="forbid"):
    """A client may lower the server's limits for its turn. Asking for more is refused."""

    text: str
    max_steps: int = Field(LIMITS.max_steps, gt=0, le=LIMITS.max_steps)
    max_seconds: float = Field(LIMITS.max_seconds, gt=0, le=LIMITS.max_seconds)


def refund(order: str, amount: float) -> str:
    """Pay back an amount of money for an order."""
    return f"Refunded {amount:.2f} for order {order}."


def build(model, checkpointer=None):
    tools = [calculator, refund]
    return create_agent(model, tools, approve=["refund"], limits=LIMITS, checkpointer=checkpointer)


@asynccontextmanager
async def lifespan(app):
    """Each worker opens a checkpointer of its own. Runs on one thread take turns across them."""
    async with open_checkpointer(os.environ.get("GLASSLOOP_DB", "threads.db")) as checkpointer:
        model = os.environ.get("GLASSLOOP_MODEL", "qwen3:4b-instruct")
        yield {"agent": build(model, checkpointer), "threads": Threads(checkpointer)}


app = FastAPI(lifespan=lifespan)


@app.post("/threads/{thread}/messages", response_class=EventSourceResponse)
async def ask(request: Request, thread: str, question: Question):
    limits = replace(LIMITS, max_steps=question.max_steps, max_seconds=question.max_seconds)
    async for event in events(request.state.agent, thread, question.text, limits=limits):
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


@app.post("/threads/{thread}/steer")
async def steer(request: Request, thread: str, text: Annotated[str, Body(embed=True)]):
    """Add to the turn under way, in whichever worker. If that is not accepted, ask anew."""
    try:
        return {"accepted": await request.state.threads.asteer(thread, text)}
    except UsageError as error:  # it is empty, or too long
        raise HTTPException(422, str(error)) from error


@app.post("/threads/{thread}/stop")
async def stop(request: Request, thread: str):
    return {"accepted": await request.state.threads.astop(thread)}


@app.get("/threads/{thread}")
async def show(request: Request, thread: str):
    state = await request.state.agent.aget_state({"configurable": {"thread_id": thread}})
    return {
        "messages": [shown(message) for message in state.values.get("messages", [])],
        "approvals": [pause.value for pause in state.interrupts],
        "is_finished": not state.next,
    }


async def events(agent, thread, input, **settings):
    """A run as events. A client that leaves stops it, and the thread keeps what had finished."""
    config = {"configurable": {"thread_id": thread, **settings}}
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
            if update.get("stop_reason"):
                yield ServerSentEvent(event="stop_reason", data=update["stop_reason"])


def shown(message):
    return {"role": message.type, "text": message.text, "calls": getattr(message, "tool_calls", [])}
