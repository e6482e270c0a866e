"""Amazon Bedrock's Converse API."""

from dataclasses import replace

from glassloop.models.binding import Binding
from glassloop.models.providers.hosted import Hosted
from glassloop.models.replies import ENDINGS
from glassloop.models.request import Request
from glassloop.models.retries import aws_response


class Bedrock(Hosted):
    no_calls = False
    """It needs the tools whenever the thread has calls, and has no way to forbid one."""
    signed = ("reasoning_content", "reasoning")
    endings = ENDINGS | {
        "guardrail_intervened": "refused",
        "content_filtered": "refused",
        "malformed_tool_use": "bad_call",
    }

    def bind(self, request: Request) -> Binding:
        choices = getattr(self.model, "supports_tool_choice_values", None) or ()
        if request.wrap_up and request.tool_choice != "none" and "tool" not in choices:
            request = replace(request, tool_choice="any" if "any" in choices else None)
        return super().bind(request)

    def thinking_tag(self) -> str:
        """The client takes Nova's out of some replies, but not out of a stream."""
        return "thinking" if "amazon.nova" in self.name else super().thinking_tag()

    def client_tries(self, error: Exception) -> int:
        return 1 + int(aws_response(error).get("RetryAttempts", 0))
