"""A loop that has nothing of glassloop's but the state and the two nodes of the call gate."""

from langgraph.graph import END, START, StateGraph

from glassloop import AgentState, ApprovalNode, ToolsNode


def by_hand(model, tools, *, approve=(), state_schema=AgentState, **options):
    def agent(state):
        return {"messages": [model.bind_tools(tools).invoke(state["messages"])]}

    def route(state):
        return "approve" if state["messages"][-1].tool_calls else END

    graph = StateGraph(state_schema).add_node("agent", agent).add_edge(START, "agent")
    graph.add_node("approve", ApprovalNode(approve, tools)).add_edge("approve", "tools")
    graph.add_node("tools", ToolsNode(tools, **options)).add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", route, ["approve", END])
