"""Made-up turns that go before the thread in JSON mode. A small model learns from examples."""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

EXAMPLE_TOKENS = 300
"""About the most that they take of the window."""


def example_turns(done: AIMessage, *, has_results: bool) -> list[BaseMessage]:
    """Two that need no tool, and one that corrects a call and uses its result in the next.

    That one waits until the turn has results. Before, it makes a model call tools for no reason.
    """
    chain = [
        HumanMessage("How long is the newest song by Nova?"),
        *_round("find_artist", "No artist 'Nova'. Did you mean 'Nova Blue'?", "error", name="Nova"),
        *_round("find_artist", '{"country": "Chile", "newest_song": "S-71"}', name="Nova Blue"),
        *_round("song_length", "3 minutes", song_id="S-71"),
        done,
    ]
    return [
        HumanMessage("Hi there!"),
        done,
        *(chain if has_results else ()),
        HumanMessage("Who painted the Mona Lisa?"),
        done,
    ]


def _round(tool: str, result: str, status: str = "success", **arguments: str) -> list[BaseMessage]:
    return [
        AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": "example"}]),
        ToolMessage(result, tool_call_id="example", status=status),
    ]
