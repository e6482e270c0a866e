"""Amazon Bedrock: the Converse API, and InvokeModel, which passes on a maker's own format."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.io import Io
from glassloop.base.sockets import shutting_sockets
from glassloop.base.upstream.clients import reporting_sockets
from glassloop.models.backend import Setup
from glassloop.models.binding import Binding
from glassloop.models.providers.anthropic import Anthropic
from glassloop.models.providers.hosted import Hosted
from glassloop.models.request import Request, Sent


class Bedrock(Hosted):
    signs_thinking = True

    def __init__(self, model: Any, setup: Setup) -> None:
        super().__init__(model, setup)
        self._is_converse = getattr(model, "beta_use_converse_api", True)
        # Converse needs the tools whenever the thread has calls, and has no way to forbid one.
        # Through InvokeModel, only Claude has tools.
        self.no_calls = False if self._is_converse else Anthropic.no_calls
        if "amazon.nova" in self.name:  # The client takes this out of some replies, not a stream.
            self.thinking_tag = "thinking"

    async def has_native_output(self, with_tools: bool, io: Io) -> bool:
        """InvokeModel would get `response_format` in its body, and refuse it."""
        return self._is_converse and await super().has_native_output(with_tools, io)

    def bind(self, request: Request) -> Binding:
        choices = getattr(self.model, "supports_tool_choice_values", None) or ()
        is_forced = request.wrap_up and request.tool_choice != "none"
        if self._is_converse and is_forced and "tool" not in choices:
            request = replace(request, tool_choice="any" if "any" in choices else None)
        return super().bind(request)

    async def invoke(self, sent: Sent, config: RunnableConfig, io: Io) -> Any:
        """The client is sync in an async run too, where its thread outlives a cancelled task."""
        if not (io.is_async and self.can_hang_up):
            return await super().invoke(sent, config, io)
        with shutting_sockets():
            sent = replace(sent, model=reporting_sockets(sent.model))
            return await super().invoke(sent, config, io)
