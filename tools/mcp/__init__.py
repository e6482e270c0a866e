"""The tools of MCP servers.

`toolset.py` is the `with` block, `config.py` reads the file, `server.py` keeps one server's
session, and `transport.py` reaches it.
"""
