"""Tools and helpers that the tests of `models` share."""

from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from glassloop import ScriptedModel, create_agent


def forecast(town: str, days: int = 1) -> str:
    """Get the forecast."""
    return f"{town}: rain for {days} days"


def plus(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def save(path: str, text: str) -> str:
    """Save a text."""
    return f"saved {text}"


def ping() -> str:
    """Check the line."""
    return "pong"


TOOLS = [forecast, plus, save, ping]
READY_TOOLS = [tool(function) for function in TOOLS]  # making them takes as long as a turn
PLUS = '{"name": "plus", "arguments": {"a": 1, "b": 2}}'


def first_reply(*script, tools=READY_TOOLS, **options) -> AIMessage:
    """What the thread keeps of a scripted model's first step."""
    model = ScriptedModel([*script, "asked again", "done"])
    return create_agent(model, tools, **options).invoke("Go.")["messages"][1]


def calls_of(message):
    return [(call["name"], call["args"]) for call in message.tool_calls]


def streamed(agent, question="Go."):
    """The model's messages and chunks in `stream_mode="messages"`."""
    stream = agent.stream(question, stream_mode="messages")
    return [message for message, _ in stream if isinstance(message, AIMessage)]


def text_of(messages):
    return "".join(message.text for message in messages)
