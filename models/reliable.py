"""The only door into this folder."""

from glassloop.models.outline import as_asked
from glassloop.models.request import Reply, Request, ToolCalling
from glassloop.models.resolve import resolve_model
from glassloop.models.structured import Output, Shape

__all__ = ["Output", "Reply", "Request", "Shape", "ToolCalling", "as_asked", "resolve_model"]
