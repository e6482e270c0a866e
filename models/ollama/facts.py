"""What an Ollama server says about a model, and what follows from its template."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from glassloop.base.usage import in_ollamas_cloud
from glassloop.models.retries import logger

MAX_WINDOW = 16_384
"""The most context that is asked for unless the user asks for more. Memory grows with it."""
TINY_PARAMETERS = 500_000_000

_OBEYS_THINK = re.compile(r"\.Think\b|{%[^%]*[\s(](enable_)?thinking\b")
"""In Go, or in the Jinja that newer servers show. The patterns below find nothing in Jinja."""
_ALWAYS_THINKING_PARSER = re.compile(r"^PARSER (harmony|\S+-think(ing)?)$", re.MULTILINE)
_TOOLS_IF = re.compile(r"\band\b[^}]*\.Tools\b[^}]*")
_POSITION = re.compile(r"\bslice\b|\blen\s+\$?\.Messages|\.Role\s+\"tool\"")
_USER_OR_TOOL = re.compile(r"\bor(\s*\(eq \S+ \"(user|tool)\"\)){2}|\"user\" \"tool\"")
_TELLS_ROLES = re.compile(r"\"tool\"|\.ToolResults|(?:{{-?|print\w*[^}]*)\s*\S*\.Role\b")
_STRUCTS = re.compile(r"\.Tools\s*-?}}[^$]*?{{-?\s*(\.|\.Function)\s*-?}}")


@dataclass(frozen=True)
class Facts:
    has_tools: bool
    has_vision: bool
    has_thinking: bool
    """Ollama can tell its thinking from its answer."""
    always_thinks: bool
    """Its prompt opens a thinking block, whether thinking is on or off."""
    hides_tools: bool
    """Its template shows the tools beside a question, and no longer once a result follows."""
    blurs_results: bool
    """Its template shows a result as if the user had said it, or not at all."""
    is_tiny: bool
    """So small that it copies any example in its prompt, whatever the question is."""
    is_remote: bool
    trained_window: int | None
    modelfile_window: int | None

    @classmethod
    def from_shown(cls, shown: Mapping[str, Any], address: str, name: str) -> Self:
        template, abilities = shown.get("template") or "", shown.get("capabilities")
        if _STRUCTS.search(template):
            logger.info(
                "The template of %s prints tools as Go structs. For JSON, which the model was "
                "trained on, use {{ json . }} in its `range .Tools`.",
                name,
            )
        info = shown.get("model_info") or {}
        lengths = [value for key, value in info.items() if key.endswith(".context_length")]
        stated = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        return cls(
            has_tools="tools" in abilities if abilities else ".Tools" in template,
            has_vision=not abilities or "vision" in abilities,
            has_thinking="thinking" in (abilities or ()),
            always_thinks=_opens_thinking(template)
            or info.get("general.architecture") in ("gptoss", "gpt-oss")
            or bool(_ALWAYS_THINKING_PARSER.search(shown.get("modelfile") or "")),
            hides_tools=_hides_tools(template),
            blurs_results=_blurs_results(template),
            is_tiny=0 < (info.get("general.parameter_count") or 0) < TINY_PARAMETERS,
            is_remote=in_ollamas_cloud(name, address, shown),
            trained_window=max(lengths, default=None),
            modelfile_window=int(stated[1]) if stated else None,
        )

    def window(self, asked: int | None) -> int:
        """A window costs this machine memory, unless the model runs in Ollama's cloud."""
        setting = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip("\"' ")
        local = int(setting) if setting.isdecimal() else None
        usual = (self.trained_window if self.is_remote else local) or MAX_WINDOW
        wanted = asked or self.modelfile_window or usual
        return min(wanted, self.trained_window or wanted)


def _opens_thinking(template: str) -> bool:
    is_left_open = template.rfind("<think>") > template.rfind("</think>")
    return is_left_open and not _OBEYS_THINK.search(template)


def _hides_tools(template: str) -> bool:
    """Whether showing the tools depends on a message's place, directly or through a variable."""
    for condition in _TOOLS_IF.findall(template):
        variables = re.findall(r"\$(\w+)", condition)
        values = [v for name in variables for v in re.findall(rf"\${name}\s*:?=[^}}]*", template)]
        if any(map(_POSITION.search, [condition, *values])):
            return True
    return False


def _blurs_results(template: str) -> bool:
    """Whether it goes by roles, and neither prints them nor has a way of its own for "tool"."""
    return ".Role" in template and not _TELLS_ROLES.search(_USER_OR_TOOL.sub("", template))
