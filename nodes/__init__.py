"""What runs in the graph: the nodes `agent`, `approval`, `tools/` and `guard`.

They share the `state`, the `turn` that is stored in it, and the `run`, which is not. The agent
asks through `model_call` and `prompt`, and needs `plain_graph` where no `AgentGraph` compiled it.
"""
