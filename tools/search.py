"""The `web_search` tool."""

from typing import Annotated, Any

from langchain_core.tools import ToolException, tool
from pydantic import Field

from glassloop.base.errors import require

# Checked on import: an error in the call would reach the model, who cannot install anything.
_ddgs = require("ddgs", "search")
_errors = require("ddgs.exceptions", "search")

MAX_QUERY = 500
MAX_RESULTS = 5
TIMEOUT_SECONDS = 10

_WIDTHS = {"title": 150, "href": 500, "body": 400}


@tool
def web_search(
    query: Annotated[str, Field(description="A few keywords", coerce_numbers_to_str=True)],
) -> str:
    """Search the web. Returns the title, address and a short extract of the top pages."""
    query = query.strip()
    if not 0 < len(query) <= MAX_QUERY:
        raise ToolException(f"Give a few keywords to search for, up to {MAX_QUERY} characters.")
    try:
        results = _ddgs.DDGS(timeout=TIMEOUT_SECONDS).text(query, max_results=MAX_RESULTS)
    except _errors.DDGSException as error:
        raise ToolException(_explain(error)) from error
    if not results:
        raise ToolException(_NOTHING)
    return "\n\n".join(f"{n}. {_describe(hit)}" for n, hit in enumerate(results[:MAX_RESULTS], 1))


# ddgs takes any reply but HTTP 200 for an empty one, so a rate limit looks like no results.
_NOTHING = (
    "No results: nothing matched, or the search engines are limiting requests. "
    "Try once with other keywords, or answer without searching."
)


def _explain(error: Exception) -> str:
    if isinstance(error, _errors.TimeoutException):
        return "The search timed out. Try once more, or answer without searching."
    if isinstance(error, _errors.RatelimitException):
        return "The search engines are limiting requests. Answer without searching."
    if "No results found" in str(error):
        return _NOTHING
    return f"The search failed ({str(error)[:200]}). Answer without searching, and say so."


def _describe(hit: dict[str, Any]) -> str:
    lines = []
    for field, width in _WIDTHS.items():
        if text := " ".join(str(hit.get(field) or "").split()):
            lines.append(text if len(text) <= width else f"{text[:width]}…")
    return "\n".join(lines)
