"""An MCP server with no SDK, so that it can list and return whatever a test gives it.

Its argument is JSON: the pages of its tools, or null if it has only prompts. A call returns its
`result` argument, or else its arguments as text.
"""

import json
import sys

PAGES = json.loads(sys.argv[1])


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools" if PAGES else "prompts": {}},
            "serverInfo": {"name": "odd", "version": "1"},
        }
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        return {"tools": PAGES[page], "nextCursor": str(page + 1) if PAGES[page + 1 :] else None}
    echo = {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
    return params["arguments"].get("result", echo)


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
