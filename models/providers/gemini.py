"""Google's Gemini."""

from glassloop.models.blocks import Block
from glassloop.models.providers.hosted import Hosted
from glassloop.models.replies import ENDINGS

_FILTERS = (
    "safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor",
    "image_safety", "image_prohibited_content", "image_recitation",
)  # fmt: skip
_BAD_CALLS = ("malformed_function_call", "unexpected_tool_call")


class Gemini(Hosted):
    no_calls = "none"
    endings = ENDINGS | dict.fromkeys(_FILTERS, "refused") | dict.fromkeys(_BAD_CALLS, "bad_call")

    def takes_in_result(self, block: Block) -> bool:
        return True

    def client_tries(self, error: Exception) -> int:
        """This client's `max_retries` counts the first try too."""
        return max(super().client_tries(error) - 1, 1)
