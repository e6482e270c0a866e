"""The loop's wiring. Start at `builder`, then read `routing`.

`factory` is `create_agent`, and `agent_graph` the graph that you rewire. `compile` adds a turn's
start and end, with `roles`, `schema`, `supersteps` and, for a rewired graph, `rewiring/`.

`runner` is `durable`, which stands around each run of any graph, with `metering`, `steering` and
`echoes`. `embedding/` makes an agent a node or a tool, and `middleware/` runs LangChain's.
"""
