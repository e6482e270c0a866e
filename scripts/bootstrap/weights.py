"""Downloading weights from Hugging Face and converting them to one GGUF file."""

import json
import logging
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ollama

from bootstrap.cache import cache_dir
from bootstrap.console import SetupError, last_line, reason, say
from bootstrap.server import private_server

FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "model.safetensors",
)
DISK_PER_DOWNLOADED_BYTE = 4.1
"""The download, Ollama's copy of it and the stages of the conversion all exist at once."""


@dataclass(frozen=True)
class Weights:
    repo: str
    revision: str
    gigabytes: float
    quantize: str | None = None

    @property
    def name(self) -> str:
        return self.repo.partition("/")[2]


@contextmanager
def converted(weights: Weights) -> Iterator[Path]:
    """A GGUF file of `weights`, deleted when the block ends. The caller holds the lock.

    Only an interruption leaves the finished downloads behind, for the next run to use.
    """
    work = cache_dir() / "imports" / weights.name
    download, store = work / "download", work / "store"
    shutil.rmtree(store, ignore_errors=True)
    try:
        _check_space(weights, download)
        _download(weights, download)
        yield _with_own_tokenizer(_convert(weights, download, store), store / "model.gguf")
    except Exception:
        shutil.rmtree(work, ignore_errors=True)
        raise
    finally:
        shutil.rmtree(store, ignore_errors=True)
    shutil.rmtree(work)


def _check_space(weights: Weights, download: Path) -> None:
    for partial in download.rglob("*.incomplete"):
        partial.unlink()
    downloaded = sum(file.stat().st_size for file in download.glob("*.safetensors"))
    free = (shutil.disk_usage(cache_dir()).free + downloaded) / 1e9
    needed = weights.gigabytes * DISK_PER_DOWNLOADED_BYTE
    if free < needed:
        raise SetupError(
            f"Importing {weights.name} needs {needed:.1f} GB for a while, and {cache_dir()} has "
            f"{free:.1f} GB. Free some space, or set GLASSLOOP_CACHE to a folder on another disk."
        )


def _download(weights: Weights, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # Each retry warns twice.
    say(f"Downloading {weights.name} from Hugging Face ({weights.gigabytes} GB).")
    try:
        for name in FILES:
            hf_hub_download(weights.repo, name, revision=weights.revision, local_dir=folder)
    except Exception as error:  # Its HTTP and Xet back ends share no base class.
        raise SetupError(
            f"Could not download {weights.name} ({reason(error.__cause__ or error)}). "
            "Check that huggingface.co can be reached."
        ) from error


def _convert(weights: Weights, download: Path, store: Path) -> Path:
    """Convert in a throwaway Ollama, because a server keeps its inputs and intermediate files."""
    say(f"Converting {weights.name}" + (", which takes minutes." if weights.quantize else "."))
    with private_server(store) as host, ollama.Client(host) as client:
        files = {name: client.create_blob(download / name) for name in FILES}
        client.create("converted", files=files, quantize=weights.quantize)
    manifest = next((store / "manifests").rglob("latest"))
    layers = json.loads(manifest.read_bytes())["layers"]
    digest: str = next(one["digest"] for one in layers if one["mediaType"].endswith(".model"))
    return store / "blobs" / digest.replace(":", "-")


def _with_own_tokenizer(source: Path, target: Path) -> Path:
    """Name SmolLM's rule for splitting text, which Ollama's converter does not recognise.

    Its default splits punctuation from the space before it. The model was never trained on JSON
    in such tokens, and puts stray characters into a call's arguments.
    """
    rewrite = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--pre-tokenizer", "smollm"]
    result = subprocess.run([*rewrite, source, target], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SetupError(
            f"Could not write {target} ({last_line(result.stderr)}). Check the disk's free space."
        )
    return target
