"""Random people, policies and crashes: what runs is exactly what was approved. All scripted."""

import itertools
import random

import pytest
from gate_kit import by_hand
from kit import THREAD, assert_valid, call, results
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from glassloop import ScriptedModel, as_node, as_tool, create_agent, durable
from glassloop.base.fates import Finished, Unknown, fate_of

ROUNDS = 3


class Crash(Exception):
    pass


class World:
    """Each call pays an amount of its own, by which it is known."""

    def __init__(self, seed):
        self.dice, self.amounts = random.Random(seed), itertools.count(1)
        self.free = set()
        """The amounts that today's policy lets through. It changes between runs."""
        self.ever_free, self.shown, self.approved, self.answers = set(), set(), set(), {}
        self.crashes, self.started, self.unasked = set(), set(), set()
        self.paid = []
        """A list of amounts for each run. A thread may add to it after its run has crashed."""
        self.fates = {}
        """As the model was told in the end."""

    def may_crash(self, where):
        if where in self.crashes:
            self.crashes.discard(where)
            raise Crash(where)

    def reply(self, sent):
        self.may_crash("model")
        if sum(message.type == "ai" for message in sent) == ROUNDS:
            calls = [one for message in sent for one in getattr(message, "tool_calls", ())]
            for one, result in zip(calls, results({"messages": sent}), strict=True):
                self.fates[one["args"]["amount"]] = fate_of(result)
            return "Done."
        amounts = [next(self.amounts) for _ in range(self.dice.randint(1, 3))]
        # Some models number their calls anew in each reply.
        return [{**call("pay", amount=n), "id": f"call_{at}"} for at, n in enumerate(amounts)]

    def clerk(self, wiring, saver):
        self.paid.append(paid := [])

        def pay(amount: int) -> str:
            """Pay."""
            self.started.add(amount)
            is_free = amount in self.ever_free and amount not in self.shown
            if not (is_free or amount in self.approved):
                self.unasked.add(amount)
            self.may_crash("tool")
            paid.append(amount)
            return f"paid {amount}"

        def needs_approval(call):
            return call["args"]["amount"] not in self.free

        model = ScriptedModel([self.reply], loop=True)
        options = {"approve": needs_approval, "handle_tool_errors": False}
        if wiring == "standard":
            return create_agent(model, [pay], checkpointer=saver, **options)
        graph = by_hand(model, [pay], **options).compile(saver)
        return durable(graph) if wiring == "durable" else graph

    def graph(self, wiring, place, saver):
        """Made anew for each run, as another process would."""
        if place == "root":
            return self.clerk(wiring, saver)
        clerk = self.clerk(wiring, None)
        if place == "node":
            clerk = as_node(clerk)
        elif place != "subgraph":
            model = ScriptedModel(
                [lambda sent: "Done." if len(sent) > 1 else [call("clerk", task="Pay.")] * 2],
                loop=True,
            )
            tools, options = [as_tool(clerk, name="clerk")], {"handle_tool_errors": False}
            if place == "tool":
                return create_agent(model, tools, checkpointer=saver, **options)
            return by_hand(model, tools, **options).compile(saver)
        parent = StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk")
        return parent.compile(saver)

    def decide(self, request, kinds):
        amount = request["args"]["amount"]
        match self.dice.choice(["approve", *kinds]):
            case "approve":
                self.approved.add(amount)
                return {"type": "approve"}
            case "edit":
                self.approved.add(-amount)
                return {"type": "edit", "edited_action": call("pay", amount=-amount)}
            case kind:
                return {"type": kind, "message": "No."}

    def next_input(self, pauses):
        """Change the policy, plan a crash, and answer some of the pauses, or none."""
        self.free = {amount for amount in range(100) if self.dice.random() < 0.25}
        self.ever_free |= self.free
        self.crashes = {where for where in ("model", "tool") if self.dice.random() < 0.2}
        answers = {}
        for pause in pauses:
            self.shown.update(r["args"]["amount"] for r in pause.value["action_requests"])
            if self.dice.random() < 0.75:
                requests, reviews = pause.value["action_requests"], pause.value["review_configs"]
                decisions = self.answers.get(pause.id) or [
                    self.decide(request, review["allowed_decisions"])
                    for request, review in zip(requests, reviews, strict=True)
                ]
                answers[pause.id] = {"decisions": self.answers.setdefault(pause.id, decisions)}
        if len(pauses) == len(answers) == 1 and self.dice.random() < 0.6:
            return Command(resume=answers.popitem()[1])
        return Command(resume=answers) if answers else None


@pytest.mark.parametrize("place", ["root", "subgraph", "node", "tool", "tool of a plain graph"])
@pytest.mark.parametrize("wiring", ["standard", "plain", "durable"])
def test_what_ran_is_exactly_what_was_approved(run, wiring, place, request):
    world, saver = (
        World(request.node.name),
        InMemorySaver(),
    )
    input, cut_off = {"messages": [("user", "Pay the bills.")]}, []
    for _ in range(200):
        graph = world.graph(wiring, place, saver)
        try:
            run(graph, input, THREAD)
        except Crash as crash:
            if crash.args == ("tool",) or "tool" in place:  # where a second clerk is at work
                cut_off.append(world.paid.pop())  # calls beside the crash may not be stored
        if not (state := graph.get_state(THREAD)).next:
            break
        # After a crash, this may show a question that was answered. It gets the same answer.
        input = world.next_input(state.interrupts)

    assert state.values["messages"][-1].text == "Done."
    assert_valid(state.values["messages"])
    assert not world.unasked
    finished = {amount for amount, fate in world.fates.items() if fate == Finished()}
    unknown = {amount for amount, fate in world.fates.items() if fate == Unknown()}
    assert finished == world.approved | (world.fates.keys() - world.shown)
    paid = list(itertools.chain(*world.paid))
    assert finished <= set(paid).union(*cut_off) <= world.started <= finished | unknown
    assert len(paid) == len(set(paid))
