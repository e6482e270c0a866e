"""The prebuilt agents' arguments, and their spans in a trace. The models are scripted."""

import asyncio
import inspect
from dataclasses import dataclass
from unittest.mock import MagicMock

import langchain.agents
import langgraph.prebuilt
import pytest
from kit import add, call
from langchain.agents.middleware import AgentMiddleware
from langgraph.prebuilt import ToolRuntime
from langgraph.stream import StreamTransformer
from langsmith import Client, get_current_run_tree, tracing_context

from glassloop import ScriptedModel, create_agent, final_answer

GO = {"messages": [("user", "Go.")]}


@pytest.mark.parametrize(
    "prebuilt", [langchain.agents.create_agent, langgraph.prebuilt.create_react_agent]
)
def test_each_argument_has_its_namesake(prebuilt):
    theirs = inspect.signature(prebuilt).parameters.values()
    named = {one.name for one in theirs if one.kind is not one.VAR_KEYWORD}
    assert named <= inspect.signature(create_agent).parameters.keys()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_older_arguments_of_create_react_agent(version):
    @dataclass
    class Context:
        user: str

    def who(runtime: ToolRuntime[Context]) -> str:
        """Name the user."""
        return runtime.context.user

    model = ScriptedModel([call("who"), lambda sent: sent[-1].text])
    agent = create_agent(model, [who], version=version, config_schema=Context)
    assert final_answer(agent.invoke(GO, context={"user": "me"})) == "me"


@pytest.mark.filterwarnings("ignore:.*(deprecated|experimental|beta)")
def test_a_stream_transformer_sees_the_events():
    methods = []

    class Noting(StreamTransformer):
        def init(self):
            return {}

        def process(self, event):
            methods.append(event["method"])
            return True

    agent = create_agent(ScriptedModel(["Hello."]), transformers=[Noting])
    list(agent.stream_events(GO, version="v3"))
    assert "values" in methods


@pytest.mark.parametrize("is_async", [False, True])
def test_wrappers_have_the_spans_that_langchain_gives_them(is_async):
    def note_span():
        spans.append(get_current_run_tree())

    class Watch(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return note_span() or handler(request)

        async def awrap_model_call(self, request, handler):
            return note_span() or await handler(request)

        def wrap_tool_call(self, request, handler):
            return note_span() or handler(request)

        async def awrap_tool_call(self, request, handler):
            return note_span() or await handler(request)

    def spans_of(create, **options):
        spans.clear()
        client, model = MagicMock(Client), ScriptedModel([call("add", a=1, b=2), "3"])
        agent = create(model, [add], middleware=[Watch()], **options)
        with tracing_context(enabled=True, client=client):
            asyncio.run(agent.ainvoke(GO)) if is_async else agent.invoke(GO)
        runs = [posted.kwargs for posted in client.create_run.call_args_list]
        names = {one["id"]: one["name"] for one in runs}
        return [
            (
                names[span.parent_run_id],
                span.name,
                sorted(span.inputs),
                [one["name"] for one in runs if one.get("parent_run_id") == span.id],
            )
            for span in spans
        ]

    spans = []
    ours = spans_of(create_agent, node_name="model")
    assert ours == spans_of(langchain.agents.create_agent)
    assert [name.endswith("wrap_tool_call") for _, name, *_ in ours] == [False, True, False]
