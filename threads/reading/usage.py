"""What each step's model calls used, such that every call of a turn counts once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from langchain_core.messages import AIMessage

from glassloop.base.tally import usage_in
from glassloop.base.usage import Usage
from glassloop.threads.reading.records import StoredStep, StoredTurn


def with_usage(steps: list[StoredStep]) -> list[StoredStep]:
    """As the meter stored it. Where none ran, as in another's graph, the replies have to tell."""
    stored = [usage_in(step.writes) for step in steps]
    if not any(stored):
        return [replace(step, usages=tuple(_reported(step))) for step in steps]

    # The meter also saw the calls of the graphs inside that had none. Those keep their own.
    by_size: dict[int, list[Usage]] = defaultdict(list)
    for usage in (usage for usages in stored for usage in usages):
        by_size[usage.total_tokens].append(usage)
    moved: set[int] = set()

    def metered(usage: Usage) -> Usage:
        alike = by_size[usage.total_tokens]
        moved.add(id(found := alike.pop() if alike else usage))
        return found

    def inside(turn: StoredTurn) -> StoredTurn:
        if any(usage_in(step.writes) for step in turn.steps):
            return turn
        own = (replace(s, usages=tuple(map(metered, s.usages))) for s in map(around, turn.steps))
        return replace(turn, steps=tuple(own))

    def around(step: StoredStep) -> StoredStep:
        return replace(step, nested=tuple(map(inside, step.nested)))

    return [
        replace(step, usages=tuple(usage for usage in usages if id(usage) not in moved))
        for step, usages in zip(list(map(around, steps)), stored, strict=True)
    ]


def _reported(step: StoredStep) -> Iterator[Usage]:
    for message in step.made:
        if isinstance(message, AIMessage) and message.usage_metadata:
            names = map(message.response_metadata.get, ("model_provider", "model_name"))
            yield Usage.reported(message.usage_metadata, ":".join(name or "" for name in names))
