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
