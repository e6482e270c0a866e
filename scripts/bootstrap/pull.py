"""Pulling a model from Ollama's library, with a progress bar."""

import ollama
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TaskID

from bootstrap.console import say

SILENCE_SECONDS = 180
"""How long the server may report nothing. It is silent while it checks a download's digest."""


def pull(host: str, name: str) -> None:
    """Have the Ollama at `host` pull `name`, or raise one of the client's errors."""
    say(f"Pulling {name}.")
    bars = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True))
    layers: dict[str, TaskID] = {}
    status = None
    with ollama.Client(host, timeout=SILENCE_SECONDS) as client:
        try:
            for update in client.pull(name, stream=True):
                status = update.status
                if update.digest and update.total:
                    if update.digest not in layers:
                        bars.start()
                        layers[update.digest] = bars.add_task(name, total=update.total)
                    bars.update(layers[update.digest], completed=update.completed)
        finally:
            if layers:
                bars.stop()
    if status != "success":
        raise ConnectionError("the download ended early")
