"""Asking the person at the terminal about a paused turn."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command, Interrupt
from rich.console import Console

from glassloop.base.text import one_line, printable
from glassloop.cli.live import show
from glassloop.diagrams.picture import counted

_CHOICES = "Run it? [y]es, [a]lways in this chat, [n]o, [e]dit, [r]espond in its place: "


@dataclass
class Person:
    ask: Callable[[str], str]
    console: Console
    trusted: set[str] = field(default_factory=set)
    """The tools that they have approved for the rest of the chat."""

    def answer(self, pauses: Iterable[Interrupt]) -> Command[Any]:
        return Command(resume={pause.id: self._answer(pause.value) for pause in pauses})

    def _answer(self, pause: Any) -> Any:
        """For an approval, for a limit, or for a tool's own question."""
        if isinstance(pause, dict) and "action_requests" in pause:
            return {"decisions": [self._decide(call) for call in pause["action_requests"]]}
        if isinstance(pause, dict) and {"limit", "step_count"} <= pause.keys():
            steps = counted(pause["step_count"], "step")
            show(self.console, "limit", one_line(f"{pause['limit']}, after {steps}"))
            return self._grant()
        show(self.console, "asks", printable(str(pause)))
        return self.ask("reply> ")

    def _grant(self) -> bool | int:
        while True:
            reply = self.ask("Go on? [y]es, [n]o, or a number of steps: ").strip().lower()
            if reply.isdecimal():
                return int(reply)
            if reply in ("y", "yes", "n", "no"):
                return reply.startswith("y")

    def _decide(self, call: dict[str, Any]) -> dict[str, Any]:
        # In full, unlike a trace line: nothing that is approved may be out of sight.
        name, ask = call["name"], self.ask
        arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
        show(self.console, "approve", printable(f"{name} {arguments}"))
        while name not in self.trusted:
            match ask(_CHOICES).strip().lower():
                case "y" | "yes":
                    break
                case "a" | "always":
                    self.trusted.add(name)
                case "n" | "no":
                    why = ask("Why not? (optional) ").strip()
                    return {"type": "reject", "message": why or None}
                case "r" | "respond":
                    return {"type": "respond", "message": ask("result> ")}
                case "e" | "edit":
                    if (args := _json_object(ask("arguments as JSON> "))) is not None:
                        return {"type": "edit", "edited_action": {"name": name, "args": args}}
                    fault = f"That is no JSON object. It now has: {one_line(arguments)}"
                    show(self.console, "error", fault)
        return {"type": "approve"}


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None
