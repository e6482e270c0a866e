"""Pictures of any LangGraph graph, and a stored run as a picture, a timeline or a page.

Start at `export`. `structure` turns a graph into a `picture`, which `formats/` writes. `exits`,
`destinations`, `conditions`, `reasons`, `reach` and `source` find the edges in the user's code, and
`loading` finds the graph. A run is shown by `overlay` (with `retrace`), `timeline` and `page/`, in
the words of `wording`.
"""
