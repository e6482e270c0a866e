"""The text of the result of a tool that raised, and the way back to its bare message."""

import re

_WAYS_ON = "\nTry other arguments or another tool, or tell the user what went wrong."
_OPENING = re.compile(r"\AError in \S+: (?:(?:ValueError|RuntimeError|Exception): )?")


def failure_text(tool: str, error: Exception, message: str) -> str:
    return f"Error in {tool}: {type(error).__name__}: {message}{_WAYS_ON}"


def gist(text: str) -> str:
    """A failure without our words around it, and without a type that says nothing."""
    return _OPENING.sub("", text.removesuffix(_WAYS_ON))
