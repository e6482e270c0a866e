"""LangChain's `ToolStrategy` and `ProviderStrategy`, with their own rules for raising."""

from typing import Any

from langchain.agents.structured_output import (
    AutoStrategy,
    MultipleStructuredOutputsError,
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.messages import AIMessage, ToolCall

from glassloop.base.metadata_keys import STOP_REASON
from glassloop.base.upstream.middleware import correction_for
from glassloop.models.reliable import Output, Reply, Shape


def as_output(response_format: Any) -> Output | None:
    if isinstance(response_format, ToolStrategy | ProviderStrategy):
        return _Explicit(response_format)
    is_auto = isinstance(response_format, AutoStrategy)
    return Output.of(response_format.schema if is_auto else response_format)


def as_strategy(output: Output | None) -> Any:
    """What middleware expects to find in `request.response_format`."""
    if isinstance(output, _Explicit):
        return output.strategy
    return output and AutoStrategy(output.schema)


class _Explicit(Output):
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        is_native = isinstance(strategy, ProviderStrategy)
        specs = [strategy.schema_spec] if is_native else strategy.schema_specs
        shapes = [Shape(spec.schema, name=spec.name) for spec in specs]
        super().__init__(strategy.schema, shapes, "native" if is_native else "tool")

    def native_settings(self) -> dict[str, Any]:
        return dict(self.strategy.to_model_kwargs())

    def read(self, message: AIMessage, *, native: bool) -> Reply:
        if native and message.response_metadata.get(STOP_REASON) == "refused":
            fault = ValueError(message.text)
            raise StructuredOutputValidationError(self.shapes[0].name, fault, message)
        return super().read(message, native=native)

    def confirm(self, result: Any) -> str:
        return self.strategy.tool_message_content or super().confirm(result)

    def complain(self, fault: ValueError, message: AIMessage, calls: list[ToolCall]) -> str:
        names = [call["name"] for call in calls] or [self.shapes[0].name]
        error = (
            MultipleStructuredOutputsError(names, message)
            if len(names) > 1
            else StructuredOutputValidationError(names[0], fault, message)
        )
        correction = correction_for(error, self.strategy)
        if correction is None:
            raise error from fault
        return correction
