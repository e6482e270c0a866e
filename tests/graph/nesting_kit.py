"""What the tests of embedding share."""

import asyncio

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from glassloop import ScriptedModel


def parent_of(nodes, schema=MessagesState, context_schema=None, **options):
    """A plain graph that runs the node as "child", or a list of them in a row."""
    first, *rest = nodes if isinstance(nodes, list) else [nodes]
    graph = StateGraph(schema, context_schema)
    graph.add_sequence([("child", first), *((f"next{n}", node) for n, node in enumerate(rest))])
    return graph.add_edge(START, "child").compile(**options)


def ask(question):
    return {"messages": [("user", question)]}


def texts(state):
    return [message.text for message in state["messages"]]


def echo():
    return ScriptedModel([lambda sent: f"Re: {sent[-1].text}"], loop=True)


def relay(*calls):
    """A scripted model that makes the calls, then answers with their results."""

    def reply(sent):
        if sent[-1].type == "human":
            return [one(sent[-1].text) if callable(one) else one for one in calls]
        return " + ".join(result.text for result in sent[-len(calls) :])

    return ScriptedModel([reply], loop=True)


def asking_tool(done):
    def confirm(what: str) -> str:
        """Ask a person."""
        answer = interrupt(what)
        done.append(what)
        return f"{what}: {answer}"

    return confirm


def stream(graph, input, is_async, **options):
    async def collect():
        return [chunk async for chunk in graph.astream(input, **options)]

    return asyncio.run(collect()) if is_async else list(graph.stream(input, **options))
