"""Runs `python -m MODULE` in a process of its own without paying for the libraries' import.

A server imports the libraries once and forks for each command. It imports nothing of glassloop, so
a command loads its own modules in its own order, and ends as any interpreter does.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

LIBRARIES = (
    "langchain_core.language_models.chat_models",
    "langchain_core.tools.structured",
    "langchain_ollama",
    "langgraph.graph",
    "langgraph.prebuilt",
    "rich.console",
    "typer",
)
TIMEOUT = 300
STREAMS = {"stdin": os.O_RDONLY, "stdout": os.O_WRONLY, "stderr": os.O_WRONLY}

_one_at_a_time = threading.Lock()


def run(module, args, *, input="", cwd="."):
    """What `subprocess.run` gives, with the output captured as text."""
    with _one_at_a_time, tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in STREAMS)
        stdin.write_text(input)
        stdout.touch()
        stderr.touch()
        request = [module, args, os.path.abspath(cwd), dict(os.environ), folder]
        server = _server()
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
        except BaseException:  # or the next command would get this one's status
            os.killpg(server.pid, signal.SIGKILL)
            _server.cache_clear()
            raise
        return subprocess.CompletedProcess(args, status, stdout.read_text(), stderr.read_text())


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, __file__], start_new_session=True, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(line))
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become(module, args, cwd, environment, folder):
    for descriptor, (name, mode) in enumerate(STREAMS.items()):
        file = os.open(Path(folder, name), mode)
        os.dup2(file, descriptor)
        os.close(file)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[0], sys.argv[1:] = cwd, args
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job ignores
    signal.alarm(TIMEOUT)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve()
