"""Every form of tool, under `invoke` and `ainvoke`. The models are scripted."""

import asyncio
import json
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from kit import THREAD, add, assert_valid, call, results
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from glassloop import AgentState, ScriptedModel, build_graph, create_agent, final_answer


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


async def double_later(n: int) -> int:
    """Double a number."""
    await asyncio.sleep(0)
    return 2 * n


class SyncTool(BaseTool):
    name: str = "double"
    description: str = "Double a number."

    def _run(self, n: int) -> int:
        return 2 * n


class AsyncTool(SyncTool):
    def _run(self, n: int) -> int:
        raise NotImplementedError

    async def _arun(self, n: int) -> int:
        return 2 * n


FORMS = {
    "function": double,
    "async function": double_later,
    "@tool": tool(double),
    "async @tool": tool(double_later),
    "StructuredTool": StructuredTool.from_function(double, double_later),
    "JSON schema": StructuredTool(
        name="double", args_schema={"type": "object", "properties": {"n": {}}}, func=double
    ),
    "BaseTool": SyncTool(),
    "async BaseTool": AsyncTool(),
}


def schema_of(function):
    node = build_graph(ScriptedModel([]), [function]).nodes["tools"].runnable
    assert isinstance(node, ToolNode)
    return convert_to_openai_tool(node.tools_by_name[function.__name__])["function"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_tool_runs(run, form):
    given = FORMS[form]
    name = getattr(given, "name", None) or given.__name__
    state = run(create_agent(ScriptedModel([call(name, n=4), "8"]), [given]), "Double 4")
    assert [(r.content, r.status) for r in results(state)] == [("8", "success")]
    assert (state["step_count"], state["stop_reason"]) == (2, "done")
    assert all(m.response_metadata["duration_s"] >= 0 for m in state["messages"][1:])


def test_the_args_section_reaches_the_schema():
    def book(city: str, nights, board: Literal["half", "full"] = "half") -> str:
        """Book a room.
        Args:
            city: Where: its name
                in English.
            nights (int): How long.
            gone: No longer an argument.

        Returns:
            A code.
        """

    schema = schema_of(book)
    properties = schema["parameters"]["properties"]
    assert properties["city"]["description"] == "Where: its name in English."
    assert properties["nights"]["description"] == "How long."
    assert properties["board"]["enum"] == ["half", "full"]
    assert schema["description"] == "Book a room.\n\nReturns:\n    A code."


@pytest.mark.parametrize("text", ["Look.\n\n:param city: Where.", "Look.\n\nArgs:\n    see above"])
def test_a_docstring_of_another_shape_is_the_description(text):
    def look(city: str) -> str: ...

    look.__doc__ = text
    assert schema_of(look)["description"] == text


def test_pydantic_arguments_and_dict_results(run):
    class Point(BaseModel):
        x: int

    def mirror(point: Point) -> dict:
        """Mirror a point."""
        return {"x": -point.x, "note": "é"}

    state = run(create_agent(ScriptedModel([call("mirror", point={"x": 2}), "ok"]), [mirror]), "go")
    assert json.loads(results(state)[0].content) == {"x": -2, "note": "é"}


def test_a_multimodal_result_reaches_the_model(run):
    blocks = [{"type": "text", "text": "A cat"}, {"type": "image", "url": "https://x.invalid/c"}]

    def photo() -> list:
        """Take a photo."""
        return blocks

    model = ScriptedModel([call("photo"), "ok"])
    run(create_agent(model, [photo]), "go")
    assert model.inputs[1][-1].content == blocks


def test_calls_run_in_parallel_and_results_keep_their_order(run):
    count = 12
    everyone = threading.Barrier(count, timeout=60)
    finished = [threading.Event() for _ in range(count + 1)]
    finished[count].set()

    def meet(n: int) -> int:
        """Wait for the others, then finish in reverse order."""
        everyone.wait()
        finished[n + 1].wait(60)
        finished[n].set()
        return n

    model = ScriptedModel([[call("meet", n=n) for n in range(count)], "ok"])
    agent = create_agent(model, [meet], checkpointer=InMemorySaver())
    expected = [str(n) for n in range(count)]
    assert [r.content for r in results(run(agent, "go", THREAD))] == expected
    assert [r.content for r in results(agent.get_state(THREAD).values)] == expected


@tool(return_direct=True)
def receipt(ok: bool) -> str:
    """Print a receipt."""
    if not ok:
        raise OSError("out of paper")
    return "Receipt 7"


def test_return_direct_ends_the_turn_only_when_the_call_succeeded(run):
    model = ScriptedModel(
        [call("receipt", ok=False), [call("receipt", ok=True), call("add", a=1, b=1)]]
    )
    state = run(create_agent(model, [receipt, add]), "go")
    assert (state["stop_reason"], state["step_count"]) == ("return_direct", 2)
    assert final_answer(state) == "Receipt 7"


def test_an_earlier_turns_return_direct_result_does_not_end_the_next(run):
    model = ScriptedModel([call("receipt", ok=True), "Hello"])
    agent = create_agent(model, [receipt], checkpointer=InMemorySaver())
    run(agent, "go", THREAD)
    assert final_answer(run(agent, "hi", THREAD)) == "Hello"


class Basket(AgentState):
    owner: str


@dataclass
class Shop:
    name: str


def test_tool_runtime_has_everything(run):
    seen = {}

    def inspect(runtime: ToolRuntime, owner: Annotated[str, InjectedState("owner")]) -> str:
        """Look around."""
        runtime.store.put(("notes",), "k", {"v": 1})
        seen.update(vars(runtime), owner=owner)
        return "ok"

    store, model = InMemoryStore(), ScriptedModel([{"name": "inspect", "id": "c1"}, "ok"])
    agent = create_agent(
        model,
        [inspect],
        state_schema=Basket,
        context_schema=Shop,
        store=store,
        checkpointer=InMemorySaver(),
    )
    run(agent, {"messages": "go", "owner": "me"}, THREAD, context=Shop("Quill"))
    assert (seen["state"]["owner"], seen["owner"], seen["tool_call_id"]) == ("me", "me", "c1")
    assert (seen["context"], seen["execution_info"].thread_id) == (Shop("Quill"), "t")
    assert seen["config"]["recursion_limit"] > 25
    assert store.get(("notes",), "k").value == {"v": 1}


def test_a_command_updates_the_state_and_its_extra_message_follows_the_results(run):
    def claim(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Take the basket."""
        messages = [ToolMessage("taken", tool_call_id=call_id), HumanMessage("a picture")]
        return Command(update={"owner": "you", "messages": messages})

    model = ScriptedModel([[call("claim"), call("add", a=1, b=2)], "ok"])
    state = run(create_agent(model, [claim, add], state_schema=Basket), "go")
    assert state["owner"] == "you"
    assert [m.content for m in state["messages"]] == ["go", "", "taken", "3", "a picture", "ok"]
    assert_valid(model.inputs[1])


def test_an_interrupt_does_not_rerun_the_siblings(run):
    ran = []

    def note(text: str) -> str:
        """Take a note."""
        ran.append(text)
        return text

    def confirm() -> str:
        """Ask a person."""
        return interrupt("sure?")

    model = ScriptedModel([[call("note", text="a"), call("confirm"), call("note", text="b")], "ok"])
    agent = create_agent(model, [note, confirm], checkpointer=InMemorySaver())
    paused = run(agent, "go", THREAD)
    assert (paused["__interrupt__"][0].value, paused["stop_reason"]) == ("sure?", None)
    assert final_answer(paused) == ""
    state = run(agent, Command(resume="yes"), THREAD)
    assert [r.content for r in results(state)] == ["a", "yes", "b"]
    assert (sorted(ran), state["step_count"]) == (["a", "b"], 2)


def test_a_tool_node_brings_its_wrapper_and_its_error_handling(run):
    def bigger(request, handler):
        return handler(
            request.override(tool_call={**request.tool_call, "args": {"a": 10, "b": 10}})
        )

    model = ScriptedModel([call("add", a=1, b=1), "ok"])
    assert (
        results(run(create_agent(model, ToolNode([add], wrap_tool_call=bigger)), "go"))[0].content
        == "20"
    )
    model = ScriptedModel([call("receipt", ok=False), "ok"])
    agent = create_agent(model, ToolNode([receipt], handle_tool_errors="Try later."))
    assert results(run(agent, "go"))[0].content == "Try later."


def test_a_tool_node_subclass_keeps_its_behaviour(run):
    class Loud(ToolNode):
        def invoke(self, input, config=None, **kwargs):
            output = super().invoke(input, config)
            output["messages"][0].content += "!"
            return output

        async def ainvoke(self, input, config=None, **kwargs):
            return self.invoke(input, config)

    state = run(create_agent(ScriptedModel([call("add", a=1, b=1), "ok"]), Loud([add])), "go")
    assert results(state)[0].content == "2!"


def test_a_providers_own_tool_is_offered_and_needs_no_node():
    model = ScriptedModel(["ok"])
    agent = create_agent(model, [{"type": "web_search_preview"}])
    agent.invoke("go")
    assert model.offered == [["web_search_preview"]]
    assert "tools" not in agent.nodes


def test_a_pre_model_hook_does_not_run_after_a_return_direct_result(run):
    seen = []
    model = ScriptedModel([call("receipt", ok=True)])
    state = run(create_agent(model, [receipt], pre_model_hook=lambda state: seen.append(1)), "go")
    assert (final_answer(state), seen) == ("Receipt 7", [1])


async def test_an_agent_that_a_tool_leaves_in_the_background_outlives_the_turn():
    jobs, turn_is_over = [], asyncio.Event()

    async def later():
        await turn_is_over.wait()
        return await create_agent(ScriptedModel(["Found it."])).ainvoke("Search.")

    async def start() -> str:
        """Start a search."""
        jobs.append(asyncio.create_task(later()))
        return "started"

    await create_agent(ScriptedModel([call("start"), "ok"]), [start]).ainvoke("go")
    turn_is_over.set()
    assert final_answer(await jobs[0]) == "Found it."


def test_what_a_tool_changes_of_itself_on_the_way_to_its_body_is_kept(run):
    class Counting(BaseTool):
        name: str = "count"
        description: str = "Count."
        uses: int = 0

        def run(self, *args, **kwargs):
            self.uses += 1
            return super().run(*args, **kwargs)

        async def arun(self, *args, **kwargs):
            self.uses += 1
            return await super().arun(*args, **kwargs)

        def _run(self) -> int:
            return self.uses if self.uses < 3 else sys.exit(1)

        async def _arun(self) -> int:
            return self.uses if self.uses < 3 else sys.exit(1)

    agent = create_agent(ScriptedModel([*[call("count")] * 3, "Done."]), [Counting()])
    state = run(agent, "Count.", {"callbacks": [BaseCallbackHandler()]})
    *counts, ended = results(state)
    assert [result.text for result in counts] == ["1", "2"]
    assert "SystemExit" in ended.text


def test_a_tools_base_class_hears_of_no_subclass_of_ours(run):
    scopes = []

    class Scoped(BaseTool):
        def __init_subclass__(cls, *, scope):
            super().__init_subclass__()
            scopes.append(scope)

    class Reader(Scoped, scope="read"):
        name: str = "read"
        description: str = "Read."

        def _run(self):
            return "text"

        async def _arun(self):
            return "text"

    agent = create_agent(ScriptedModel([call("read"), "ok"]), [Reader()])
    state = run(agent, "go", {"callbacks": [BaseCallbackHandler()]})
    assert (results(state)[0].text, scopes) == ("text", ["read"])


def test_a_tool_has_its_slots_on_the_way_to_its_body(run):
    class Greeter(BaseTool):
        __slots__ = ("word",)
        name: str = "greet"
        description: str = "Greet."

        def run(self, given, **kwargs):
            return super().run({"word": self.word}, **kwargs)

        async def arun(self, given, **kwargs):
            return await super().arun({"word": self.word}, **kwargs)

        def _run(self, word=""):
            return word

        async def _arun(self, word=""):
            return word

    object.__setattr__(tool := Greeter(), "word", "hello")
    agent = create_agent(ScriptedModel([call("greet"), "ok"]), [tool])
    state = run(agent, "go", {"callbacks": [BaseCallbackHandler()]})
    assert results(state)[0].text == "hello"
