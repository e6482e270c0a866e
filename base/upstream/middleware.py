"""The private names of `langchain` that the middleware adapter uses. It alone imports this."""

from typing import Any

from langsmith import traceable

from glassloop.base.upstream import private_names_of

with private_names_of("langchain"):
    from langchain.agents._subagent_transformer import SubagentTransformer
    from langchain.agents.factory import (
        _get_can_jump_to,
        _handle_structured_output_error,
        _wrap_trace_kwargs,
    )
    from langchain.agents.middleware import ToolSearchMiddleware
    from langchain.agents.middleware._trace_policy import _node_trace_policy

SUBAGENT_TRANSFORMER = SubagentTransformer


def declared_jumps(middleware: Any, hook: str) -> list[str]:
    return list(_get_can_jump_to(middleware, hook))


def trace_policy_of(middleware: Any) -> Any:
    """What a hook's node may put in a trace."""
    return _node_trace_policy(middleware.trace_policy)


def traced_twins(middleware: Any, hook: str) -> tuple[Any, Any]:
    """A wrapper and its async twin, each with the span that LangChain gives it in LangSmith."""

    def traced(name: str) -> Any:
        span = traceable(name=f"{middleware.name}.{name}", **_wrap_trace_kwargs(middleware))
        return span(getattr(middleware, name))

    return traced(hook), traced(f"a{hook}")


def correction_for(error: Exception, strategy: Any) -> str | None:
    """What a strategy tells the model about an invalid result; None if it raises instead."""
    asks_again, text = _handle_structured_output_error(error, strategy)
    return text if asks_again else None


def hides_callable_tools(middleware: object) -> bool:
    """A tool search that never binds what it finds hides tools to save tokens, not to bar them."""
    return isinstance(middleware, ToolSearchMiddleware) and middleware.loading in (None, "dispatch")
