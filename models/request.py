"""What the graph asks of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

Model = Runnable[Any, Any]
Tool = BaseTool | dict[str, Any]
ToolCalling = Literal["auto", "native", "json"]


@dataclass(frozen=True)
class Request:
    """One question to a model."""

    model: Model
    messages: Sequence[BaseMessage]
    """The whole input, system prompt included."""
    tools: Sequence[Tool] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for `bind_tools`, such as `tool_choice` and `response_format`."""
    nudge: str | None = None
    """An instruction for this call alone, sent after the messages and never stored."""
    wrap_up: bool = False
    """The turn is over: no tool is on offer, not even one that the user bound to the model."""
    patient: bool = True
    """Whether to wait out a busy server. False where the caller does that itself."""
