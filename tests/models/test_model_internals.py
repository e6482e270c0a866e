"""The private names that `base/upstream/models.py` relies on. A failure here means: update it."""

import inspect

import httpx
import pytest
from langchain.chat_models import init_chat_model
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langchain_ollama import ChatOllama
from langchain_ollama.chat_models import _get_tool_calls_from_response

from glassloop.base.upstream import models as internals
from glassloop.models.stream_filter import StreamFilter

CHANGED = "A dependency changed a private name. Update base/upstream/models.py."


@pytest.mark.parametrize(
    ("name", "kind"), [("_client", httpx.Client), ("_async_client", httpx.AsyncClient)]
)
def test_chat_ollama_holds_clients_that_post_through_httpx(name, kind):
    client = getattr(ChatOllama(model="m"), name, None)
    assert isinstance(getattr(client, "_client", None), kind), CHANGED
    parameters = inspect.signature(client._request).parameters
    assert list(parameters) == ["cls", "args", "stream", "kwargs"], CHANGED


def test_chat_ollama_takes_arguments_given_as_json_text_as_they_are():
    call = {"function": {"name": "f", "arguments": '{"text": "[1]"}'}}
    [parsed] = _get_tool_calls_from_response({"message": {"tool_calls": [call]}})
    assert parsed["args"] == {"text": "[1]"}, CHANGED


def test_a_stream_filter_counts_as_a_streaming_handler():
    assert isinstance(StreamFilter(object(), None), _StreamingCallbackHandler), CHANGED
    assert hasattr(_StreamingCallbackHandler, "tap_output_aiter"), CHANGED


def test_a_configurable_model_can_be_built_for_a_run():
    model = init_chat_model("ollama:a", configurable_fields=["model"])
    built = internals.configured(model, {"configurable": {"model": "ollama:b"}})
    assert getattr(built, "model", None) == "b", CHANGED
