"""Any runnable can be the model. The models are scripted, or on a fake Ollama."""

import pytest
from fake_ollama import listed
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import SystemMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_ollama import ChatOllama
from model_kit import TOOLS, forecast, plus
from pydantic import BaseModel, Field

from glassloop import Limits, ScriptedModel, UsageError, create_agent, final_answer

CALL = {"name": "plus", "args": {"a": 1, "b": 2}}
NAMES = [tool.__name__ for tool in TOOLS]
WRAPPERS = {
    "bound": lambda model: model.bind(stop=["END"]),
    "same tools": lambda model: model.bind_tools(TOOLS),
    "other tools": lambda model: model.bind_tools([forecast]).with_config(tags=["a"]),
    "retry": lambda model: model.bind_tools([plus]).with_retry(),
    "fallback": lambda model: ScriptedModel([ValueError()], loop=True).with_fallbacks([model]),
    "sequence": lambda model: (lambda m: [SystemMessage("Hi."), *m]) | model | (lambda m: m),
    "alternatives": lambda model: (
        ScriptedModel([])
        .configurable_alternatives(ConfigurableField("which"), mine=model)
        .with_config(configurable={"which": "mine"})
    ),
}


class Recording(ScriptedModel):
    bindings: list = Field(default_factory=list)
    options: list = Field(default_factory=list)

    def bind_tools(self, tools, **kwargs):
        self.bindings.append(kwargs)
        return super().bind_tools(tools, **kwargs)

    def _generate(self, messages, *args, **kwargs):
        self.options.append(kwargs)
        return super()._generate(messages, *args, **kwargs)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_sees_the_tools_but_not_in_the_wrap_up(run, wrapper):
    model = ScriptedModel([CALL, "Three."])
    agent = create_agent(WRAPPERS[wrapper](model), TOOLS, limits=Limits(max_steps=1))
    assert final_answer(run(agent, "Go.")) == "Three."
    assert model.offered == [NAMES, []]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_ollama_model_gets_json_mode(serve, run, wrapper):
    server = serve(listed(("plus", CALL["args"])), "[]", "Three.", capabilities=["completion"])
    result = run(create_agent(WRAPPERS[wrapper](ChatOllama(model="m")), TOOLS), "Go.")
    assert [message.text for message in result["messages"]] == ["Go.", "", "3", "Three."]
    assert all(chat["truncate"] is False for chat in server.chats)


def test_a_run_can_configure_the_model(serve):
    server = serve("Hi.", "Hi.")
    field = ChatOllama(model="a").configurable_fields(model=ConfigurableField("model"))
    for model in (field, init_chat_model("a", model_provider="ollama", configurable_fields="any")):
        create_agent(model, TOOLS).invoke("Go.", {"configurable": {"model": "b"}})
    assert [(chat["model"], chat["truncate"]) for chat in server.chats] == [("b", False)] * 2


def test_a_fallback_stands_in_when_ollama_is_not_running():
    model = ChatOllama(model="m").with_fallbacks([ScriptedModel(["Hi."])])
    assert final_answer(create_agent(model, TOOLS).invoke("Go.")) == "Hi."


def test_bound_arguments_tags_and_built_in_tools_survive():
    tags = []

    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, *_, **kwargs):
            tags.extend(kwargs["tags"])

    model = Recording(["Hi."])
    bound = model.bind(tools=[{"type": "web_search_preview"}], seed=7).with_config(tags=["mine"])
    create_agent(bound, [plus]).invoke("Go.", {"callbacks": [Tracer()]})
    assert model.offered == [["plus", "web_search_preview"]]
    assert model.options[0]["seed"] == 7
    assert "mine" in tags


def test_tools_are_bound_once_for_all_rounds_and_threads():
    model = Recording([lambda sent: "Three." if len(sent) > 1 else CALL], loop=True)
    agent = create_agent(model, TOOLS)
    agent.invoke("Go.")
    assert [final_answer(result) for result in agent.batch(["Go."] * 8)] == ["Three."] * 8
    assert len(model.bindings) == 1


def test_the_model_may_change_from_call_to_call():
    first, second = ScriptedModel([CALL]), ScriptedModel(["Three."])
    agent = create_agent(lambda state, _: second if len(state["messages"]) > 1 else first, TOOLS)
    assert final_answer(agent.invoke("Go.")) == "Three."
    assert first.offered == second.offered == [NAMES]


def test_a_fake_whose_bind_tools_returns_itself_works():
    class Fake(GenericFakeChatModel):
        def bind_tools(self, tools, **kwargs):
            return self

    assert final_answer(create_agent(Fake(messages=iter(["Hi."])), TOOLS).invoke("Go.")) == "Hi."


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (GenericFakeChatModel(messages=iter([])), "does not implement bind_tools"),
        (RunnableLambda(lambda _: {"a": 1}), "returned a dict"),
    ],
)
def test_a_model_that_cannot_serve_is_named(model, cause):
    with pytest.raises(UsageError, match=cause):
        create_agent(model, TOOLS).invoke("Go.")


class Total(BaseModel):
    value: int


@pytest.mark.parametrize("tools", [TOOLS, []])
def test_a_profile_with_structured_output_gets_the_schema(tools):
    model = Recording(['{"value": 3}'], profile={"structured_output": True})
    result = create_agent(model.with_retry(), tools, response_format=Total).invoke("Go.")
    assert result["structured_response"] == Total(value=3)
    assert model.options[0]["response_format"]["json_schema"]["name"] == "Total"
    assert ("tools" in model.options[0]) is bool(tools)


def test_a_block_that_the_profile_rules_out_becomes_a_placeholder():
    def look() -> list:
        """Look."""
        return [{"type": "image", "url": "https://pictures.invalid/a.png"}]

    model = ScriptedModel([{"name": "look"}, "Seen."], profile={"image_url_inputs": False})
    result = create_agent(model, [look]).invoke("Go.")
    assert "cannot read: https://pictures.invalid/a.png" in model.inputs[1][-1].text
    assert result["messages"][2].content == look()
