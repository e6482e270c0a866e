"""An MCP server with no SDK, so that it can list and return whatever a test gives it.

Its argument is JSON: the pages of its tools, or null if it has only prompts. A tool that is not
in `ACTIONS` returns its `result` argument, or else its arguments as text.
"""

import json
import os
import subprocess
import sys

PAGES = json.loads(sys.argv[1])
notes, waiting = [], []
ACTIONS = {
    "note": lambda text: notes.append(text),
    "notes": lambda: notes,
    "pid": os.getpid,
    "spawn": lambda: subprocess.Popen(["sleep", "600"]).pid,
    "die": lambda: os._exit(3),
}


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools" if PAGES else "prompts": {}},
            "serverInfo": {"name": "odd", "version": "1"},
        }
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if PAGES[page + 1 :] else {}
        return {"tools": PAGES[page], **more}
    if method != "tools/call":
        return None
    arguments = params.get("arguments", {})
    if params["name"] in ACTIONS:
        return text(ACTIONS[params["name"]](**arguments))
    return arguments.get("result", text(arguments))


def reply(request, result):
    body = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    if request["method"] == "notifications/cancelled":
        notes.append("cancelled")
    elif params.get("name") == "meet":  # Answers only when a second call has come.
        waiting.append(request)
        if len(waiting) == 2:
            for call in (waiting.pop(), waiting.pop()):
                reply(call, text("met"))
    elif "id" in request:
        reply(request, answer(request["method"], params))
