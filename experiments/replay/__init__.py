"""`replay`: today's graph on a stored thread, with what is stored in place of model and tools.

- `stage` plays one turn: on a `scratch` copy of the thread, with `people` at its pauses.
- `player` stands in at the two gates, with the stored replies and `outputs`. `watch` keeps any
  other model or tool from running, and `places` knows which stored step each task stands for.
- `compare` holds the played turn against the stored one, and `requests` what a model is sent.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from glassloop.base.errors import UsageError
from glassloop.base.text import one_line
from glassloop.experiments.replay.compare import Difference, is_open
from glassloop.experiments.replay.player import Live
from glassloop.experiments.replay.stage import Stage, parts_of
from glassloop.experiments.sources import opened
from glassloop.experiments.subjects import Graph
from glassloop.threads.reading import choose_turn, latest_thread, read_turns

_NO_STEPS = 'its steps are not stored, as after pruning or under durability="exit"'


@dataclass(frozen=True, repr=False)
class Replay:
    """How a replay went. It is true if the course was the same."""

    thread: str
    turns: int
    """How many were played. A replay ends with the first that differs."""
    difference: Difference | None
    answer: str
    """That of the last turn played, or "" if it did not get that far."""
    notes: tuple[str, ...]
    """What was left out of the comparison, and why."""

    @property
    def same(self) -> bool:
        return self.difference is None

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        turns = f"{self.turns:,} turn{'s' if self.turns > 1 else ''}"
        verdict = f"differs in {self.difference}" if self.difference else f"is the same ({turns})."
        return "\n".join([f"Thread {one_line(self.thread)} {verdict}", *self.notes])


def replay(
    agent: Graph,
    source: Any,
    thread: str | RunnableConfig | None = None,
    *,
    turn: int | None = None,
    keys: Collection[str] = (),
    live_model: bool = False,
    live_tools: Collection[str] = (),
    config: RunnableConfig | None = None,
    context: Any = None,
) -> Replay:
    """Run a graph on a stored thread, and say whether it takes the same course.

    No model is called, no tool is run and nothing is written to the source. The graph's own
    nodes, routers and hooks do run.

    Args:
        agent: An agent, or any graph that holds agents.
        source: What `Threads` takes: a database, a checkpointer, or a graph that has one.
        thread: By default, the one that was used last. Or its config, in which a
            `checkpoint_id` chooses the branch that ends there.
        turn: Only this one, counted from 1 or back from -1. By default, all of them.
        keys: Keys of the state, to which each node must write what it wrote then.
        live_model: Ask the real model, and answer its calls from the stored results.
        live_tools: The names of tools that really run when a call has no stored result.
        config: What the run was given beyond its thread, since that is not stored. Also `context`.

    Raises:
        UsageError: No turn can be replayed, or not without a model or a tool. It says why.
    """
    live = Live(live_model, _names(live_tools))
    with opened(source) as saver:
        thread = latest_thread(saver) if thread is None else thread
        stage = Stage(
            saver, thread, live, [keys] if isinstance(keys, str) else keys, config, context
        )
        return play(stage, lambda _: agent, turn)


def play(stage: Stage, agent_for: Any, turn: int | None) -> Replay:
    """Play the turns in order, each on the graph that `agent_for(turn)` gives."""
    turns = read_turns(stage.saver, stage.thread, stage.until)
    only = choose_turn(turns, turn)
    count, difference, answer, notes = 0, None, "", list[str]()
    for index in range(len(turns)) if turn is None else [only]:
        stored, number = turns[index], index + 1
        if not (parts := parts_of(stored)):
            notes.append(f"Turn {number} cannot be replayed: {_NO_STEPS}.")
            continue
        count += 1
        for part in parts:
            difference, answer, left_out = stage.play(agent_for(stored), part, number)
            notes += left_out
            if difference:
                break
        if difference:
            earlier = (step for step in stored.steps if step.started < part.steps[0].started)
            before = 0 if difference.agent else sum(step.kind == "model" for step in earlier)
            difference = replace(difference, turn=number, step=before + difference.step)
            break
        if is_open(stored):
            end = f"ended as {stored.stop_reason}" if stored.is_cut_short else "is unfinished"
            notes.append(f"Turn {number} {end}, and was compared as far as it went.")
    if not count:
        raise UsageError(notes[-1])
    return Replay(stage.thread, count, difference, answer, tuple(dict.fromkeys(notes)))


def _names(tools: Any) -> frozenset[str]:
    names = [tools] if isinstance(tools, str) else list(tools)
    if not all(isinstance(name, str) for name in names):
        raise UsageError("live_tools takes the names of tools, as in live_tools=['search'].")
    return frozenset(names)
