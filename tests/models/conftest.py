from contextlib import ExitStack

import pytest
from fake_ollama import FakeOllama
from fixed_models import fixed, stage  # noqa: F401

from glassloop.models import retries


@pytest.fixture
def serve(monkeypatch):
    """`serve(*replies, **options)` starts a fake Ollama, and points `OLLAMA_HOST` at it."""
    with ExitStack() as stack:

        def start(*replies, **options):
            server = stack.enter_context(FakeOllama(replies, **options))
            monkeypatch.setenv("OLLAMA_HOST", server.url)
            return server

        yield start


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(retries, "WAITS", (0, 0, 0))


@pytest.fixture
def host():
    """`host(Anthropic, *replies, **options)` starts an imitation, whose rules must all be kept."""
    with ExitStack() as stack:
        servers = []

        def start(provider, *replies, **options):
            servers.append(stack.enter_context(provider(replies, **options)))
            return servers[-1]

        yield start
    assert [rule for server in servers for rule in server.broken_rules] == []
