"""Configs for `odd_mcp_server.py`."""

import json
import sys
from pathlib import Path


def listed(name, /, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def server(*pages):
    program = str(Path(__file__).with_name("odd_mcp_server.py"))
    return {"command": sys.executable, "args": ["-S", program, json.dumps(pages or None)]}
