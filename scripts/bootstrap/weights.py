"""Downloading weights from Hugging Face, for as long as it takes to import them."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bootstrap.cache import cache_dir
from bootstrap.console import Bar, SetupError, reason, say

DISK_PER_DOWNLOADED_BYTE = 2.1
"""The download, the converted file and Ollama's copy of that all exist at once."""


@dataclass(frozen=True)
class Weights:
    repo: str
    revision: str
    gigabytes: float
    quantization: str
    files: tuple[str, ...] = ("model.safetensors",)

    @property
    def name(self) -> str:
        return self.repo.partition("/")[2]


@contextmanager
def converted(weights: Weights) -> Iterator[Path]:
    """A GGUF file of `weights`, deleted when the block ends. The caller holds the lock.

    Only an interruption leaves the finished downloads behind, for the next run to use.
    """
    from bootstrap.convert import convert  # It loads NumPy, which only an import needs.

    work = cache_dir() / "imports" / weights.name
    download, gguf = work / "download", work / "model.gguf"
    try:
        _check_space(weights, download)
        _download(weights, download)
        convert(download, gguf, weights.quantization)
        yield gguf
    except Exception:
        shutil.rmtree(work, ignore_errors=True)
        raise
    finally:
        gguf.unlink(missing_ok=True)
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
        for name in ("config.json", "tokenizer.json", *weights.files):
            hf_hub_download(
                weights.repo, name, revision=weights.revision, local_dir=folder, tqdm_class=Bar
            )
    except Exception as error:  # Its HTTP and Xet back ends share no base class.
        raise SetupError(
            f"Could not download {weights.name} ({reason(error.__cause__ or error)}). "
            "Check that huggingface.co can be reached."
        ) from error
