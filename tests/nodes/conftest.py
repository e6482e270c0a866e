import pytest


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    def send(to: str = "all") -> str:
        """Send a letter."""
        sent.append(to)
        return f"sent to {to}"

    return send
