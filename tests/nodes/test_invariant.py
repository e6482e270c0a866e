"""The invariant, over random scripted models, tool failures, limits, interrupts and rewiring."""

import asyncio
import random

import pytest
from kit import THREAD, assert_valid
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END
from langgraph.prebuilt import ToolRuntime, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from glassloop import LimitReached, Limits, ScriptedModel, build_graph

REASONS = {"done", "return_direct", "max_steps", "max_tool_calls", "max_total_tokens", "repeating"}
REASONS |= {"recursion_limit", "bad_output"}


class Verdict(BaseModel):
    score: int


class World:
    """One random agent, and a record of what its model and tools did."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.finished_calls = []
        self.model = ScriptedModel([self.reply], loop=True)
        self.limits = Limits(
            max_steps=dice.randint(1, 6),
            max_tool_calls=dice.choice([None, 1, 3, 6]),
            max_total_tokens=dice.choice([None, None, 25]),
            max_repeats=dice.choice([2, 5]),
            tool_timeout={"hang": 0.01},
            on_limit=dice.choice(["wrap_up", "stop", "raise", "ask"]),
        )
        tools = self.tools()
        graph = build_graph(
            self.model,
            tools,
            limits=self.limits,
            history=dice.choice(["delta", "full"]),
            approve=dice.choice([(), (), ["work"]]),
            response_format=dice.choice([None, None, None, Verdict]),
        )
        self.rewire(graph)
        added = len(graph.nodes) - 3
        self.config = {**THREAD, "recursion_limit": dice.choice([4, 5, 6, 7, 9, 100, 100]) + added}
        self.agent = graph.compile(InMemorySaver())

    def tools(self):
        def work(n: int, runtime: ToolRuntime):
            """Succeed, fail, pause or return a command, by the number."""
            if n == 1:
                raise ValueError("no")
            if n == 2:
                interrupt("tool")
            self.finished_calls.append(runtime.tool_call_id)
            result = ToolMessage("fine", tool_call_id=runtime.tool_call_id)
            return Command(update={"messages": [result, HumanMessage("more")]}) if n == 3 else n

        async def hang(n: int):
            """Never finish in time."""
            await asyncio.sleep(60)

        @tool(return_direct=True)
        def direct(n: int):
            """End the turn, or fail."""
            return 1 / n

        return [work, hang, direct]

    def rewire(self, graph):
        dice = self.dice
        for number in range(dice.choice([0, 0, 1, 2, 3])):
            insert = dice.choice([graph.insert_before, graph.insert_after])
            insert(dice.choice(["agent", "tools", "guard"]), f"n{number}", lambda state: None)
        router = dice.choice([None, None, None, "tutorial", "quits", "critic"])
        if router == "tutorial":
            graph.replace_router(tools_condition)
        elif router == "quits":
            graph.replace_router(lambda state: dice.choice(["tools", "tools", END]))
        elif router == "critic":
            graph.add_node("critic", lambda state: {"messages": [("user", "Again.")]})
            graph.add_edge("critic", "agent")
            graph.replace_router(lambda state: dice.choice(["tools", "tools", "critic", END]))

    def reply(self, messages):
        assert_valid(messages)
        dice = self.dice
        calls = [
            {
                "name": dice.choice(["work"] * 8 + ["hang", "direct", "unknown", "Verdict"]),
                "args": dice.choice(
                    [{"n": 0}] * 3 + [{"n": 1}, {"n": 2}, {"n": 3}, {}, {"score": 1}]
                ),
                "id": dice.choice([None, *[f"c{dice.getrandbits(48)}"] * 5]),
            }
            for _ in range(dice.choice([0, 1, 1, 1, 2, 3]))
        ]
        broken = [{"name": "work", "args": "{", "id": None, "error": None}]
        return AIMessage(
            dice.choice(["", "Some text."]),
            tool_calls=calls,
            invalid_tool_calls=broken if dice.random() < 0.1 else [],
            usage_metadata={"input_tokens": 5, "output_tokens": 5, "total_tokens": 10},
        )

    def answer(self, pause):
        if pause == "tool":
            return "ok"
        if "limit" in pause:
            return self.dice.choice([False, False, True, 1])
        kinds = [{"type": "approve"}, {"type": "reject"}, {"type": "respond", "message": "hi"}]
        kinds += [{"type": "edit", "edited_action": {"name": "work", "args": {"n": 0}}}]
        return {"decisions": [self.dice.choice(kinds) for _ in pause["action_requests"]]}

    def play_turn(self, run):
        """The turn's last state, or None if the user walked away from a pause."""
        input = "A question."
        while True:
            try:
                state = run(self.agent, input, self.config)
            except LimitReached as error:
                return error.state
            if not (pauses := state.get("__interrupt__")):
                return state
            assert state["stop_reason"] is None
            if self.dice.random() < 0.2:
                return None
            input = Command(resume={pause.id: self.answer(pause.value) for pause in pauses})


@pytest.mark.parametrize(
    ("run", "first_seed"),
    [("sync", 0), ("async", 20), ("sync", 40), ("async", 60), ("sync", 80), ("async", 100)],
    indirect=["run"],
)
def test_every_turn_ends_valid_with_a_reason(run, first_seed):
    for seed in range(first_seed, first_seed + 20):
        world = World(seed)
        for _ in range(3):
            calls_before = len(world.finished_calls)
            if (state := world.play_turn(run)) is None:
                continue
            kept = world.agent.get_state(THREAD)
            assert state["stop_reason"] in REASONS, seed
            assert (kept.next, kept.values["stop_reason"]) == ((), state["stop_reason"]), seed
            assert [m.content for m in kept.values["messages"]] == [
                m.content for m in state["messages"]
            ], seed
            assert_valid(state["messages"])
            if world.limits.on_limit != "ask":
                assert state["step_count"] <= world.limits.max_steps, seed
                assert len(world.finished_calls) - calls_before <= (
                    world.limits.max_tool_calls or 99
                ), seed
        assert len(set(world.finished_calls)) == len(world.finished_calls), seed
        for sent in world.model.inputs:  # the guard would swallow a failure inside its wrap-up
            assert_valid(sent)
