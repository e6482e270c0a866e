"""Which model a command uses when none is named. The server is a fake."""

from contextlib import nullcontext

import pytest
from fake_ollama import FakeOllama

from glassloop import ModelError
from glassloop.cli.app import app

BOTH = ["qwen3:4b", "qwen3:4b-instruct"]


@pytest.mark.parametrize(
    ("pulled", "named", "used"),
    [
        (BOTH, [], ["qwen3:4b-instruct"]),
        (["qwen3:4b"], [], ["qwen3:4b"]),
        (["qwen3:4b"], ["--model", "qwen3:4b-instruct"], []),
    ],
)
def test_the_default_gives_way_to_its_twin_if_only_that_is_pulled(
    monkeypatch, tmp_path, pulled, named, used
):
    monkeypatch.chdir(tmp_path)
    with FakeOllama(["Hello."], models=pulled) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        with nullcontext() if used else pytest.raises(ModelError, match="ollama pull"):
            app(["run", "Hi.", *named], standalone_mode=False)
    assert [chat["model"] for chat in server.chats] == used
