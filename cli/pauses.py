"""Asking the person at the terminal about a paused turn."""

import json
from collections.abc import Callable
from typing import Any

from rich.console import Console

from glassloop.base.text import one_line, printable
from glassloop.cli.live import show
from glassloop.diagrams.picture import counted

Ask = Callable[[str], str]


def answer_pause(pause: Any, ask: Ask, console: Console) -> Any:
    """What to resume with: for an approval, for a limit, or for a tool's own question."""
    if isinstance(pause, dict) and "action_requests" in pause:
        return {"decisions": [_decide(call, ask, console) for call in pause["action_requests"]]}
    if isinstance(pause, dict) and {"limit", "step_count"} <= pause.keys():
        steps = counted(pause["step_count"], "step")
        show(console, "limit", one_line(f"{pause['limit']}, after {steps}"))
        return _grant(ask)
    show(console, "asks", printable(str(pause)))
    return ask("reply> ")


def _grant(ask: Ask) -> bool | int:
    while True:
        reply = ask("Go on? [y]es, [n]o, or a number of steps: ").strip().lower()
        if reply.isdecimal():
            return int(reply)
        if reply in ("y", "yes", "n", "no"):
            return reply.startswith("y")


def _decide(call: dict[str, Any], ask: Ask, console: Console) -> dict[str, Any]:
    # In full, unlike a trace line: nothing that is approved may be out of sight.
    arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
    show(console, "approve", printable(f"{call['name']} {arguments}"))
    while True:
        match ask("Run it? [y]es, [n]o, [e]dit, [r]espond in its place: ").strip().lower():
            case "y" | "yes":
                return {"type": "approve"}
            case "n" | "no":
                return {"type": "reject", "message": ask("Why not? (optional) ").strip() or None}
            case "r" | "respond":
                return {"type": "respond", "message": ask("result> ")}
            case "e" | "edit":
                if (args := _json_object(ask("arguments as JSON> "))) is not None:
                    return {"type": "edit", "edited_action": {"name": call["name"], "args": args}}
                show(console, "error", f"That is no JSON object. It now has: {one_line(arguments)}")


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None
