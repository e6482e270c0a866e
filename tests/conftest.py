import asyncio
import compileall
import functools
import gc
import socket
import ssl
from pathlib import Path
from py_compile import PycInvalidationMode

import pytest


def pytest_configure():
    # Each HTTP client would read all the certificates again, which takes longer than most tests.
    ssl.create_default_context = functools.cache(ssl.create_default_context)
    # The libraries are millions of objects, and every full collection walks them.
    gc.set_threshold(50_000, 10, 10)


def pytest_sessionstart():
    """Where Python is told to write no bytecode, each child process would compile the package."""
    for link in (Path(__file__).parents[1] / "src" / "glassloop").glob("[a-z]*/"):
        compileall.compile_dir(link, quiet=1, invalidation_mode=PycInvalidationMode.CHECKED_HASH)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """Keep each test away from the developer's own Ollama, threads and tracing."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"http://127.0.0.1:{unused.getsockname()[1]}")
    for name in ("GLASSLOOP_MODEL", "GLASSLOOP_DB", "GLASSLOOP_DEBUG", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(params=["sync", "async"])
def run(request):
    """`run(agent, input, config)`, once through `invoke` and once through `ainvoke`."""
    if request.param == "sync":
        yield lambda agent, *args, **kwargs: agent.invoke(*args, **kwargs)
        return
    with asyncio.Runner() as runner:
        yield lambda agent, *args, **kwargs: runner.run(agent.ainvoke(*args, **kwargs))


@pytest.fixture(scope="session")
def ollama_server():
    """The address of a private, real Ollama, and the name of its 135M model. Never skipped."""
    import local_ollama
    import ollama

    with local_ollama.private_server() as host:
        base = local_ollama.ensure_model(host, local_ollama.TINY)
        # One thread is steadier on a busy machine, and so small a model can ramble.
        with ollama.Client(host) as client:
            client.create("tiny", from_=base, parameters={"num_thread": 1, "num_predict": 200})
        yield host, "tiny"


@pytest.fixture
def real_ollama(ollama_server, monkeypatch, _no_outside_settings):
    """The 135M model's name, with `OLLAMA_HOST` set to its server."""
    host, model = ollama_server
    monkeypatch.setenv("OLLAMA_HOST", host)
    return model
