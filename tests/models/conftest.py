from contextlib import ExitStack

import own_node
import pytest
from fake_ollama import FakeOllama
from fixed_models import fixed, stage  # noqa: F401

from glassloop.graph import factory
from glassloop.models import retries


def pytest_generate_tests(metafunc):
    """Tests on a real server take too long to run twice."""
    if own_node.suits(metafunc.function) and not metafunc.definition.get_closest_marker("ollama"):
        metafunc.parametrize("asker", ["AgentNode", "own_node"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """A node of one's own takes the first case of each test. With `-k own_node` it takes all."""
    first = {}

    def is_kept(item):
        is_own = hasattr(item, "callspec") and item.callspec.params.get("asker") == "own_node"
        return not is_own or first.setdefault(item.function, item) is item

    if "own_node" not in config.option.keyword:
        items[:] = filter(is_kept, items)


@pytest.fixture(autouse=True)
def asker(request, monkeypatch):
    """The node that asks the model in an agent from `create_agent`."""
    name = getattr(request, "param", "AgentNode")
    if name == "own_node":
        monkeypatch.setattr(factory, "build_graph", own_node.build_with_own_node)
    return name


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
