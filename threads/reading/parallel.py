"""Telling apart the steps that ran side by side: by what each was given, and by its time."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from glassloop.base.metadata_keys import DURATION
from glassloop.base.text import one_line
from glassloop.threads.reading.records import StoredStep


def with_own_times(superstep: list[StoredStep]) -> list[StoredStep]:
    """LangGraph times only the superstep. A step's messages or nested turns may have their own."""

    def timed(step: StoredStep) -> StoredStep:
        own = [message.response_metadata.get(DURATION) for message in step.made]
        known = [t for t in own if t is not None] or [t.seconds for t in step.nested if t.seconds]
        if known and step.kind != "input":
            return replace(step, seconds=sum(known))
        return replace(step, shares_time=step.seconds is not None)

    return [timed(step) if superstep[1:] or step.seconds is None else step for step in superstep]


def with_branch_names(superstep: list[StoredStep]) -> list[StoredStep]:
    """`Send`s to one node are branches, and so are calls of one tool that runs an agent."""
    groups: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for step in superstep:
        if step.sent is not None:
            groups[step.node, ""][step.task_id] = step.sent
        elif step.nested and len(step.calls) == 1:
            call = step.calls[0].call
            groups[step.node, call["name"]][step.task_id] = call["args"]
    names = {
        task: one_line(name, 40)
        for inputs in groups.values()
        if len(inputs) > 1
        for task, name in zip(inputs, _names(list(inputs.values())), strict=True)
    }
    return [replace(s, branch=names[s.task_id]) if s.task_id in names else s for s in superstep]


def _names(inputs: list[Any]) -> list[str]:
    """Of dicts, only the keys in which they differ count. Equal inputs are numbered."""
    if all(isinstance(given, Mapping) for given in inputs):
        keys = dict.fromkeys(key for given in inputs for key in given)
        own = [key for key in keys if len({_text(given.get(key)) for given in inputs}) > 1]
        names = [", ".join(_text(given[key]) for key in own if key in given) for given in inputs]
    else:
        names = list(map(_text, inputs))
    is_unique = len(set(names)) == len(names)
    return names if is_unique else [f"#{n} {name}" for n, name in enumerate(names, 1)]


def _text(value: Any) -> str:
    """Of messages, the last."""
    last = value[-1] if isinstance(value, list) and value else value
    return str(last.text if isinstance(last, BaseMessage) else value)
