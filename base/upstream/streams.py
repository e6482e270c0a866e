"""The private names by which LangChain tells the callback handlers that feed a stream."""

from glassloop.base.upstream import private_names_of

with private_names_of("langchain-core"):
    from langchain_core.tracers._streaming import _V2StreamingCallbackHandler


class WantsEvents(_V2StreamingCallbackHandler):
    """Marks a callback handler that takes content-block events in place of tokens."""


def wants_events(handler: object) -> bool:
    return isinstance(handler, _V2StreamingCallbackHandler)


def is_stream(handler: object) -> bool:
    """Whether a callback handler feeds `stream_mode="messages"` or `astream_events`."""
    return hasattr(handler, "tap_output_aiter")
