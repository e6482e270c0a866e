"""Running a test of `create_agent` again, with a hand-written node on `reliable(model)`."""

import inspect
import re

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableLambda

from glassloop import build_graph, reliable

AGENT_NODE_ONLY = re.compile(
    "|".join(
        [
            r"response_format|middleware|runtime|model_may_change|\.name ==",  # the agent's options
            "unparseable|invalid_tool_calls|could not be parsed",  # `reliable` asks again instead
            r"reliable\(|subprocess",  # these would only run the same again
            "however_it_is_split",  # a slow sweep of the text reader, which knows of no node
        ]
    )
)


def build_with_own_node(model, tools=None, **options):
    own = {key: options[key] for key in ("tool_calling", "recover_calls", "record")}
    bound = reliable(model, **own).bind_tools(tools or [])
    system = [SystemMessage(options["system_prompt"])] if options.get("system_prompt") else []

    def node(state):
        return {"messages": [bound.invoke([*system, *state["messages"]])]}

    async def async_node(state):
        return {"messages": [await bound.ainvoke([*system, *state["messages"]])]}

    graph = build_graph(model, tools, **options)
    return graph.replace_node("agent", RunnableLambda(node, async_node))


def suits(test):
    """Whether the test builds an agent that such a node can serve, itself or through a helper."""
    helpers = (test.__globals__.get(name) for name in test.__code__.co_names)
    here = [one for one in helpers if inspect.isfunction(one) and "glassloop" not in one.__module__]
    source = "".join(map(inspect.getsource, [test, *here]))
    return "create_agent(" in source and not AGENT_NODE_ONLY.search(source)
