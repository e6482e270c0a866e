"""What each provider's real client puts on the wire for us. The servers are imitations."""

import itertools
import json
import random

import pytest
from fake_providers import (
    PROVIDERS,
    Anthropic,
    Bedrock,
    Failure,
    Gemini,
    Item,
    Mistral,
    OpenAI,
    Reply,
    Responses,
    calls,
)
from kit import THREAD, add, results
from langchain.agents import create_agent as prebuilt
from langchain_aws import ChatBedrock
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from glassloop import Limits, ScriptedModel, create_agent, final_answer
from glassloop.models.providers import openai

each_provider = pytest.mark.parametrize("provider", PROVIDERS)

ADD = calls(("add", {"a": 1, "b": 2}))
MARKUP = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
NO_CALLS = {
    OpenAI: "none",
    Responses: "none",
    Mistral: "none",
    Anthropic: {"type": "none"},
    Gemini: {"mode": "NONE"},
    Bedrock: None,
}


class Sum(BaseModel):
    """The total."""

    total: int


def pay(amount: int) -> str:
    """Pay an amount."""
    return f"Paid {amount}."


def question(text):
    return {"messages": [("user", text)]}


@each_provider
@pytest.mark.parametrize("streamed", [False, True], ids=["invoked", "streamed"])
def test_a_plain_conversation_is_the_same_on_the_wire_as_the_prebuilts(host, provider, streamed):
    def bodies(create):
        two = Reply("Both.", [("add", {"a": 3, "b": 4}), ("pay", {"amount": 7})])
        server = host(provider, ADD, two, "Paid 7.", "Bye.")
        agent = create(
            server.model(), [add, pay], system_prompt="Be brief.", checkpointer=InMemorySaver()
        )
        for text in ("Pay.", "Thanks."):
            list(agent.stream(question(text), THREAD, stream_mode=["values", "messages"][streamed]))
        assert final_answer(agent.get_state(THREAD).values) == "Bye."
        return [asked.body for asked in server.asked]

    assert bodies(create_agent) == bodies(prebuilt)


@each_provider
def test_a_structured_result_is_asked_for_as_the_prebuilt_does(host, provider):
    def answer(asked):
        is_tool = "Sum" in json.dumps(asked.tools)
        return calls(("Sum", {"total": 3})) if is_tool else '{"total": 3}'

    def bodies(create):
        server = host(provider, ADD, answer)
        result = create(server.model(), [add], response_format=Sum).invoke(question("Add."))
        assert result["structured_response"] == Sum(total=3)
        return [asked.body for asked in server.asked]

    assert bodies(create_agent) == bodies(prebuilt)


def test_the_imitation_notices_a_changed_prefix():
    with Anthropic(["Hello.", "Bye."]) as server:
        first = prebuilt(server.model()).invoke(question("Hi."))["messages"]
        with pytest.raises(Exception, match="signed in another conversation"):
            prebuilt(server.model(), system_prompt="New.").invoke({"messages": [*first, "Bye."]})


class Crash(BaseException):
    pass


def crash() -> str:
    """Take the process down."""
    raise Crash


def lines(asked):
    """A note may be joined to the message before it."""
    return [item._replace(text=line) for item in asked.said for line in item.text.split("\n")]


@each_provider
@pytest.mark.parametrize("seed", range(2))
def test_each_request_extends_the_one_before(host, provider, seed):
    dice, numbers, unanswered = random.Random(f"{provider.__name__} {seed}"), itertools.count(), []

    def reply(asked):
        if "Wrap up." in asked.items[-1].text:
            if dice.random() < 0.7:
                return "The best so far."
            unanswered.append(asked)  # A notice takes its place, so nothing is signed against it.
            return ""
        sums = [("add", {"a": next(numbers), "b": "1"}) for _ in range(dice.randint(1, 2))]
        odd = [("pay", {"amount": next(numbers)}), ("crash", {}), ("made.up", {})]
        cut = Reply("It is", finish="max_tokens")
        return dice.choice(
            ["", "", "Done.", cut, calls(*sums), *(calls(*sums, one) for one in odd)]
        )

    server = host(provider, *[reply] * 100)
    agent = create_agent(
        server.model(),
        [add, pay, crash],
        system_prompt="Be brief.",
        limits=Limits(max_steps=dice.randint(2, 3), max_tool_calls=5, wrap_up_prompt="Wrap up."),
        approve=["pay"],
        checkpointer=InMemorySaver(),
    )
    is_paused = False
    for turn in range(8):
        is_answered = is_paused and dice.random() < 0.7
        answer = {"decisions": [{"type": dice.choice(["approve", "reject"])}]}
        given = Command(resume=answer) if is_answered else f"Question {turn}."
        try:
            is_paused = "__interrupt__" in agent.invoke(given, THREAD)
        except Crash:
            is_paused = False

    kept = [asked for asked in server.asked if not any(asked is other for other in unanswered)]
    assert len(kept) > 5
    for before, after in itertools.pairwise(kept):
        assert (after.system, after.tools) == (before.system, before.tools)
        assert lines(after)[: len(lines(before))] == lines(before)


@each_provider
def test_the_wrap_up_keeps_its_tools_and_forbids_calls(host, provider):
    server = host(provider, ADD, "The best so far.")
    result = create_agent(server.model(), [add], limits=Limits(1)).invoke("Add.")
    assert final_answer(result) == "The best so far."
    assert server.asked[1].tools == server.asked[0].tools != []
    assert server.asked[1].choice == NO_CALLS[provider]


@pytest.mark.filterwarnings("ignore:Tool messages")
@pytest.mark.parametrize("provider", [OpenAI, Bedrock])
def test_a_model_that_calls_in_the_wrap_up_is_asked_again_without_tools(host, provider):
    server = host(provider, ADD, ADD, "The best so far.", "Bye.")
    agent = create_agent(server.model(), [add], limits=Limits(1), checkpointer=InMemorySaver())
    answer = agent.invoke("Add.", THREAD)["messages"][-1]
    assert answer.text == "The best so far."
    assert "taken away" in answer.response_metadata["corrections"][0]["problem"]
    assert server.asked[2].tools == []
    assert final_answer(agent.invoke("Thanks.", THREAD)) == "Bye."


@each_provider
def test_a_turn_at_its_limit_still_gives_the_structured_result(host, provider):
    def answer(asked):
        if "total" not in json.dumps(asked.body):
            return "I was given no schema."
        return calls(("Sum", {"total": 3})) if "Sum" in str(asked.choice) else '{"total": 3}'

    agent = create_agent(
        host(provider, ADD, answer).model(), [add], response_format=Sum, limits=Limits(1)
    )
    result = agent.invoke("Add.")
    assert (result["stop_reason"], result["structured_response"]) == ("max_steps", Sum(total=3))


def test_a_note_is_kept_out_of_the_messages_and_sent_again_in_place(host):
    server = host(Anthropic, "", "Hello.", "Bye.")
    agent = create_agent(server.model(), checkpointer=InMemorySaver())
    _, reply = agent.invoke("Hi.", THREAD)["messages"]
    note = reply.response_metadata["note_before"]
    assert reply.response_metadata["corrections"] == [
        {"problem": "an empty reply", "reply": "", "note": note}
    ]
    agent.invoke("Thanks.", THREAD)
    assert [item.text for item in server.asked[-1].said] == ["Hi.", note, "Hello.", "Thanks."]


@each_provider
def test_names_that_a_provider_would_refuse_are_changed_on_the_wire_only(host, provider):
    def by_its_alias(asked):
        [alias] = {word for word in json.dumps(asked.tools).split('"') if "files_add" in word}
        return calls((alias, {"a": 1, "b": 2}), ("made.up", {}))

    tool = StructuredTool.from_function(add, name="files.add")
    agent = create_agent(host(provider, by_its_alias, "3").model(), [tool], name="Research Agent")
    result = agent.invoke("Add.")
    assert [(r.name, r.status) for r in results(result)] == [
        ("files.add", "success"),
        ("made.up", "error"),
    ]
    assert result["messages"][-1].name == "Research Agent"


@pytest.mark.parametrize("provider", [OpenAI, Responses, Gemini, Mistral])
def test_an_edited_call_is_sent_as_it_ran(host, provider):
    server = host(provider, calls(("pay", {"amount": 900})), "Paid.")
    agent = create_agent(server.model(), [pay], approve=["pay"], checkpointer=InMemorySaver())
    agent.invoke("Pay.", THREAD)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 9}}}
    agent.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert [i.text for i in server.asked[1].items if i.kind == "call"] == ['{"amount": 9}']


@each_provider
def test_standard_blocks_are_sent_as_their_calls_ran(host, provider):
    made = calls(("functions.add", {"a": "1", "b": 2}), ("made.up", {}))
    server = host(provider, made, "3")
    result = create_agent(server.model(output_version="v1"), [add]).invoke("Add.")
    repaired, unknown = (item for item in server.asked[1].items if item.kind == "call")
    assert (repaired.name, repaired.text) == ("add", '{"a": 1, "b": 2}')
    assert unknown.name.startswith("made_up")
    assert final_answer(result) == "3"


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_a_response_with_an_unparseable_call_is_sent_back_with_that_call_once(host, version):
    server = host(Responses, calls(("made.up", '{"a": 1, "b')), "Sorry.")
    create_agent(server.model(output_version=version), [add]).invoke("Add.")
    assert [item.kind for item in server.asked[1].items] == ["user", "call", "result"]


def test_a_mistral_model_behind_a_compatible_server_gets_mistrals_order_and_ids(host):
    server = host(Mistral, MARKUP, "", "3")
    model = OpenAI.model(server, model="Ministral-8B")
    assert final_answer(create_agent(model, [add]).invoke("Add.")) == "3"


@each_provider
def test_text_is_never_a_call_on_a_providers_own_api(host, provider, monkeypatch):
    monkeypatch.setattr(openai, "OWN_HOSTS", ("127.0.0.1",))
    server = host(provider, MARKUP, MARKUP, "3")
    assert final_answer(create_agent(server.model(), [add]).invoke("Add.")) == MARKUP
    asked_for = create_agent(server.model(), [add], recover_calls=True).invoke("Add.")
    assert [result.text for result in results(asked_for)] == ["3"]


def test_text_is_a_call_on_a_compatible_server_unless_that_is_turned_off(host):
    model = host(OpenAI, MARKUP, "3", MARKUP).model(model="gpt-oss-20b")
    recovered = create_agent(model, [add]).invoke("Add.")["messages"][1]
    assert recovered.tool_calls[0]["args"] == {"a": 1, "b": 2}
    assert recovered.response_metadata["raw_text"] == MARKUP
    assert final_answer(create_agent(model, [add], recover_calls=False).invoke("Add.")) == MARKUP


@pytest.mark.parametrize("name", ["anthropic/claude-opus-5", "gpt-5", "gemini-3", "x-ai/grok-4"])
def test_text_is_no_call_from_a_closed_model_behind_a_gateway(host, name):
    model = host(OpenAI, MARKUP).model(model=name)
    assert final_answer(create_agent(model, [add]).invoke("Show me a call.")) == MARKUP


SHOWN = [
    "The trace ends so:\nstep 4\n</think>\nDone.\nNothing follows.",
    "Use this template:\n<|im_start|>assistant\n<think>\nand then the reply.<|im_end|>",
    "<thinking>Costs rose.</thinking>\n<answer>Wait.</answer>",
    "<thinking>Costs rose.</thinking>",
    " <thin",
]


def streamed(agent, text):
    """The tokens of one turn, and its last message."""
    tokens = [token for token, _ in agent.stream(text, THREAD, stream_mode="messages")]
    return tokens, agent.get_state(THREAD).values["messages"][-1]


@each_provider
@pytest.mark.parametrize("text", SHOWN)
def test_a_providers_own_api_loses_no_text(host, provider, text, monkeypatch):
    monkeypatch.setattr(openai, "OWN_HOSTS", ("127.0.0.1",))
    server = host(provider, text, "Bye.")
    server.token_length = 3
    agent = create_agent(server.model(), [add], checkpointer=InMemorySaver())
    tokens, reply = streamed(agent, "Show me.")
    assert "".join(token.text for token in tokens) == reply.text == text
    agent.invoke("Thanks.", THREAD)
    assert server.asked[1].said[1].text.strip() == text.strip()


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-4-6", "gpt-5", "o3"])
def test_a_closed_model_behind_a_gateway_streams_all_of_its_text_at_once(host, name):
    text = f"<think>An example.</think> {SHOWN[0]}"
    server = host(OpenAI, text)
    server.token_length = 1
    model = server.model(model=name)
    tokens, reply = streamed(
        create_agent(model, recover_calls=False, checkpointer=InMemorySaver()), "Show me."
    )
    assert ([token.text for token in tokens if token.text], reply.text) == (list(text), text)


@pytest.mark.parametrize("token_length", [1, 3, 1000])
def test_a_hosted_open_model_loses_only_the_thinking_that_it_begins_with(host, token_length):
    server = host(Mistral, f"\n<think>Is 1 < 2? It is, I am sure.</think>\n\n{SHOWN[0]}")
    server.token_length = token_length
    model = server.model(model="magistral-small")
    tokens, reply = streamed(create_agent(model, checkpointer=InMemorySaver()), "Show me.")
    assert "".join(token.text for token in tokens) == reply.text == SHOWN[0]
    thought = "".join(token.additional_kwargs.get("reasoning_content", "") for token in tokens)
    assert thought == reply.additional_kwargs["reasoning_content"] == "Is 1 < 2? It is, I am sure."


@pytest.mark.parametrize(
    ("name", "tag"), [("amazon.nova-2-lite-v1:0", "thinking"), ("qwen.qwen3-32b-v1:0", "think")]
)
def test_thinking_leaves_the_answer_of_bedrocks_other_models(host, name, tag):
    model = host(Bedrock, f"<{tag}>Greet.</{tag}>\nHello.").model(model=name)
    assert final_answer(create_agent(model).invoke("Hi.")) == "Hello."


def test_a_compatible_servers_thinking_leaves_the_answer_with_recovery_off(host):
    model = host(OpenAI, "Greet.\n</think>\nHello.").model(model="qwen3")
    assert final_answer(create_agent(model, recover_calls=False).invoke("Hi.")) == "Hello."


def test_markup_that_is_quoted_from_a_result_never_runs(host):
    def read() -> str:
        """Read the file."""
        return MARKUP

    model = host(OpenAI, calls(("read", {})), f"The file says:\n{MARKUP}").model(model="qwen3")
    result = create_agent(model, [read, add]).invoke("Show me the file.")
    assert [each.name for each in results(result)] == ["read"]
    assert MARKUP in final_answer(result)


def test_a_repaired_argument_is_kept_with_what_the_model_wrote(host):
    model = host(OpenAI, calls(("add", {"a": "1", "b": 2})), "3").model()
    reply = create_agent(model, [add]).invoke("Add.")["messages"][1]
    assert reply.response_metadata["repaired"] == [
        {"call_id": reply.tool_calls[0]["id"], "argument": "a", "before": '"1"', "after": "1"}
    ]


@each_provider
def test_a_repeated_run_is_served_from_the_model_cache(host, provider):
    server = host(provider, ADD, "3")
    agent = create_agent(server.model(cache=InMemoryCache()), [add])
    assert [final_answer(agent.invoke("Add.")) for _ in range(3)] == ["3"] * 3
    assert len(server.asked) == 2


def test_the_cache_serves_a_model_that_reports_no_usage_and_writes_its_calls():
    class Keyed(ScriptedModel):
        def _get_llm_string(self, **_):
            return "scripted"

    model = Keyed([MARKUP, AIMessage("3")], cache=InMemoryCache())
    agent = create_agent(model, [add])
    assert [final_answer(agent.invoke("Add.")) for _ in range(3)] == ["3"] * 3
    assert len(model.inputs) == 2


@pytest.mark.parametrize("provider", [OpenAI, Responses, Gemini, Mistral])
def test_a_model_function_chooses_the_tools_of_its_step(host, provider):
    server = host(provider, ADD, "3")
    model = server.model()

    def for_step(state, runtime):
        return model.bind_tools([pay] if results(state) else [add])

    create_agent(for_step, [add, pay]).invoke("Add.")
    offered = [json.dumps(asked.tools) for asked in server.asked]
    assert [('"add"' in each, '"pay"' in each) for each in offered] == [
        (True, False),
        (False, True),
    ]
    assert server.asked[0].items == [Item("user", "Add.")]


ONE, TWO = {"type": "text", "text": "one"}, {"type": "text", "text": "two"}
PICTURE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
PICTURE_SENT = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}


def showing(*blocks):
    return StructuredTool.from_function(lambda: list(blocks), name="look", description="Look.")


def test_a_compatible_server_gets_a_result_of_text_blocks_as_a_string(host):
    server = host(OpenAI, calls(("look", {})), "Seen.")
    state = create_agent(server.model(), [showing(ONE, TWO)]).invoke("Look.")
    assert server.asked[-1].body["messages"][-1]["content"] == "one\ntwo"
    assert results(state)[0].content == [ONE, TWO]


@pytest.mark.parametrize("name", ["gpt-4o", "qwen3-vl"])
def test_chat_completions_get_a_rounds_images_from_the_user_after_its_results(host, name):
    server = host(OpenAI, calls(("look", {}), ("add", {"a": 1, "b": 2})), ADD, "Seen.")
    state = create_agent(server.model(model=name), [showing(ONE, PICTURE), add]).invoke("Look.")
    _, second, third = (asked.body["messages"] for asked in server.asked)
    assert [message["role"] for message in second[2:]] == ["tool", "tool", "user"]
    assert second[-1]["content"][-1] == PICTURE_SENT
    assert third[: len(second)] == second
    assert results(state)[0].content == [ONE, PICTURE]


@pytest.mark.parametrize(("profile", "requests"), [({"image_inputs": False}, 2), (None, 3)])
def test_a_model_that_cannot_see_gets_a_placeholder(host, profile, requests):
    def blind(asked):
        has_image = "image_url" in json.dumps(asked.body)
        return Failure(400, "This is not a multimodal model.") if has_image else "Unseen."

    server = host(OpenAI, calls(("look", {})), blind, blind)
    create_agent(server.model(model="qwen3", profile=profile), [showing(PICTURE)]).invoke("Look.")
    assert "cannot read" in server.asked[-1].items[-1].text
    assert len(server.asked) == requests


def test_an_image_stays_in_its_result_when_the_client_chooses_the_responses_api(host):
    server = host(Responses, calls(("look", {})), "Seen.")
    model = OpenAI.model(server, model="gpt-4.1")
    create_agent(model, [showing(PICTURE), {"type": "web_search"}]).invoke("Look.")
    assert server.asked[-1].body["input"][-1]["output"][0]["type"] == "input_image"


def test_a_name_that_starts_with_a_digit_goes_by_an_alias(host):
    def by_its_alias(asked):
        return calls((asked.tools[0]["functionDeclarations"][0]["name"], {"a": 1, "b": 2}))

    tool = StructuredTool.from_function(add, name="3d_add")
    state = create_agent(host(Gemini, by_its_alias, "3").model(), [tool]).invoke("Add.")
    assert [(result.name, result.text) for result in results(state)] == [("3d_add", "3")]


class Unsure(BaseModel):
    why: str


def test_a_model_that_cannot_be_forced_to_call_is_told_to(host):
    server = host(Anthropic, "Three.", calls(("Sum", {"total": 3})))
    model = server.model(profile={"tool_choice": False})
    result = create_agent(model, response_format=Sum | Unsure).invoke("Add.")
    assert result["structured_response"] == Sum(total=3)
    assert [asked.choice for asked in server.asked] == [None, None]


def test_a_structured_result_is_the_text_after_the_servers_own_tools(host):
    blocks = [
        {"type": "text", "text": "I will search."},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        {"type": "text", "text": '{"total": 3}'},
    ]
    model = host(Anthropic, Reply(extra={"content": blocks})).model()
    result = create_agent(model, response_format=Sum).invoke("Add.")
    assert result["structured_response"] == Sum(total=3)


@pytest.mark.parametrize("schema", [None, Sum])
def test_bedrocks_invoke_model_gets_anthropics_format(host, schema):
    server = host(Anthropic, ADD, calls(("Sum", {"total": 3})) if schema else "Three.")
    converse = Bedrock.model(server)
    clients = {"client": converse.client, "bedrock_client": converse.bedrock_client}
    model = ChatBedrock(model=converse.model_id, region="us-east-1", **clients)
    create_agent(model, [add], response_format=schema, limits=Limits(1)).invoke("Add.")
    assert not any("response_format" in asked.body for asked in server.asked)
    assert server.asked[1].choice["type"] == ("tool" if schema else "none")


def test_mistral_gets_a_tools_image_in_its_own_form(host):
    pdf = {"type": "file", "base64": "JVBERg==", "mime_type": "application/pdf"}
    blocks = [ONE, {**PICTURE, "id": "lc_1"}, pdf]
    look = StructuredTool.from_function(lambda: blocks, name="look", description="Look.")
    server = host(Mistral, calls(("look", {})), "Seen.")
    create_agent(server.model(model="pixtral-large-latest"), [look]).invoke("Look.")
    unread = {"type": "text", "text": "[file that this model cannot read]"}
    assert server.asked[-1].body["messages"][-1]["content"] == [ONE, PICTURE_SENT, unread]


def taking(schema):
    whole = {"type": "object", "properties": {"x": schema}}
    return StructuredTool(name="take", description="Take.", args_schema=whole, func=lambda x: [x])


LEVEL = {"type": "integer", "enum": [1, 2]}


@pytest.mark.parametrize(
    "schema", [LEVEL, {"anyOf": [LEVEL, {"type": "null"}]}], ids=["plain", "optional"]
)
def test_gemini_is_told_in_words_of_an_enum_that_is_not_of_strings(host, schema):
    server = host(Gemini, calls(("take", {"x": 2}), ("take", {"x": 3})), "Done.")
    tool = taking({**schema, "description": "How urgent."})
    state = create_agent(server.model(), [tool]).invoke("Go.")
    sent = server.asked[0].tools[0]["functionDeclarations"][0]["parameters"]["properties"]["x"]
    assert (sent["type"], sent["description"]) == ("INTEGER", "How urgent. One of [1, 2].")
    assert [result.status for result in results(state)] == ["success", "error"]


def test_no_schema_keeps_a_request_from_gemini(host):
    odd = [
        {"enum": [1.5, True, "a", None]},
        {"type": ["integer", "null"]},
        {"type": "array", "items": True},
        {"type": "array", "items": [{"type": "string"}]},
        {"anyOf": [{"anyOf": [{"type": "array", "items": LEVEL}]}, {"type": "null"}]},
        True,
    ]
    places = [*odd, *({"anyOf": [each, {"type": "string"}]} for each in odd)]
    places += [{"type": "array", "items": {"type": "array", "items": each}} for each in odd]
    tool = taking({"type": "object", "properties": {f"p{n}": s for n, s in enumerate(places)}})
    assert final_answer(create_agent(host(Gemini, "Hi.").model(), [tool]).invoke("Hi.")) == "Hi."
