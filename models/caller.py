"""The one seam between the graph and a model: a request goes in, a clean reply comes out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langchain_core.tools import BaseTool

from glassloop.base.errors import check_choice
from glassloop.base.io import Io

Model = Runnable[Any, Any]
ToolCalling = Literal["auto", "native", "json"]


@dataclass(frozen=True)
class Request:
    """One question to a model."""

    model: Model
    messages: Sequence[BaseMessage]
    """The whole input, system prompt included."""
    tools: Sequence[BaseTool | dict[str, Any]] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for `bind_tools`, such as `tool_choice` and `response_format`."""
    nudge: str | None = None
    """An instruction for this call alone, sent after the messages and never stored."""
    wrap_up: bool = False
    """The turn is over: no tool is on offer, not even one that the user bound to the model."""


class ModelCaller:
    """Calls models on behalf of one agent."""

    def __init__(
        self,
        *,
        tool_calling: ToolCalling = "auto",
        recover_calls: bool = True,
        repeatable: Collection[str] = (),
    ) -> None:
        check_choice("tool_calling", tool_calling, get_args(ToolCalling))
        self._bound: tuple[Request, Model] | None = None

    async def reply(self, request: Request, io: Io, config: RunnableConfig) -> AIMessage:
        from langchain_core.messages import HumanMessage

        nudge = [HumanMessage(request.nudge)] if request.nudge else []
        reply: AIMessage = await io.invoke(self._bind(request), [*request.messages, *nudge], config)
        return reply

    async def has_native_output(self, request: Request, io: Io) -> bool:
        """Whether the model can be held to a JSON schema through the `response_format` setting."""
        return bool((getattr(request.model, "profile", None) or {}).get("structured_output"))

    def _bind(self, request: Request) -> Model:
        model: Any = request.model
        if self._bound:
            last, bound = self._bound
            if last.model is model and last.tools is request.tools and last.settings == request.settings:
                return bound
        if request.wrap_up and isinstance(model, RunnableBinding):
            model = model.bound
        bound = model.bind_tools(request.tools, **request.settings) if request.tools else model
        self._bound = (request, bound)
        return bound
