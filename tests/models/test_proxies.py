"""Models and tools behind a proxy, such as a lazy object. The servers are imitations."""

import fake_ollama
import pytest
from fake_providers import PROVIDERS, OpenAI, Reply, calls
from kit import THREAD, results
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver

from glassloop import create_agent, final_answer


class Proxy:
    def __init__(self, inner):
        self.inner, self.inputs = inner, []

    @property
    def __class__(self):
        return type(self.inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def invoke(self, input, *args, **kwargs):
        self.inputs.append(input)
        return self.inner.invoke(input, *args, **kwargs)

    async def ainvoke(self, input, *args, **kwargs):
        self.inputs.append(input)
        return await self.inner.ainvoke(input, *args, **kwargs)


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


async def double_later(number: int) -> int:
    return double(number)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_model_is_asked_through_its_proxy(host, run, provider):
    model = Proxy(host(provider, "Hello.").model())
    result = run(create_agent(model, checkpointer=InMemorySaver()), "Hi.", THREAD)
    assert final_answer(result) == "Hello."
    assert [[message.text for message in input] for input in model.inputs] == [["Hi."]]


def test_a_proxy_has_its_providers_endings(host, run):
    model = Proxy(host(OpenAI, Reply(extra={"refusal": "Not that."})).model())
    result = run(create_agent(model), "Do it.")
    assert (result["stop_reason"], final_answer(result)) == ("refused", "Not that.")


def test_a_proxy_of_an_ollama_model_has_json_mode(serve, run):
    serve(fake_ollama.listed(("double", {"number": 2})), "[]", "It is 4.")
    result = run(create_agent(Proxy(ChatOllama(model="m")), [double], tool_calling="json"), "Go.")
    assert (results(result)[0].text, final_answer(result)) == ("4", "It is 4.")


@pytest.mark.parametrize("coroutine", [None, double_later])
def test_a_tool_is_run_through_its_proxy(host, run, coroutine):
    tool = Proxy(StructuredTool.from_function(double, coroutine))
    model = host(OpenAI, calls(("double", {"number": 2})), "It is 4.").model()
    result = run(create_agent(model, [tool]), "Go.", {"callbacks": [BaseCallbackHandler()]})
    assert results(result)[0].text == "4"
    assert [input["args"] for input in tool.inputs] == [{"number": 2}]
