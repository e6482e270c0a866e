"""Which tools a scripted model can call by name behind LangChain's `ToolSearchMiddleware`."""

import pytest
from kit import add, call, results
from langchain.agents.middleware import BM25ToolRetriever, ToolSearchMiddleware, wrap_model_call

from glassloop import ScriptedModel, create_agent

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")


def erase() -> str:
    """Erase everything."""
    return "Erased."


@wrap_model_call
def bar_erase(request, ask):
    return ask(request.override(tools=[tool for tool in request.tools if tool.name != "erase"]))


@pytest.mark.parametrize(("loading", "runs"), [(None, True), ("dispatch", True), ("bind", False)])
def test_a_tool_that_is_never_bound_runs_unless_other_middleware_withholds_it(loading, runs):
    search = ToolSearchMiddleware(
        retriever=BM25ToolRetriever(), searchable_tools=["add", "erase"], loading=loading
    )
    model = ScriptedModel([[call("add", a=1, b=2), call("erase")], "Done."])
    state = create_agent(model, [add, erase], middleware=[bar_erase, search]).invoke("Go.")
    added, erased = results(state)
    assert "add" not in model.offered[0]
    assert (added.text == "3", "not offered" in erased.text) == (runs, True)
