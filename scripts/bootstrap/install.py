"""Finding a program, or installing conda-forge's build of it into the cache."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from bootstrap.cache import cache_dir, locked
from bootstrap.console import SetupError, last_line, reason, say


def ollama_program() -> Path:
    """The `ollama` on PATH, else a private one, which is installed on first use."""
    if on_path := shutil.which("ollama"):
        return Path(on_path)
    return private_install("Ollama", "ollama >=0.24 cpu*", "https://ollama.com/download") / "ollama"


def private_install(name: str, spec: str, site: str) -> Path:
    """The folder of a conda-forge package's programs. It is installed on first use."""
    prefix = cache_dir() / name.lower()
    finished = prefix / ".installed"
    with locked(prefix.name):
        if not finished.exists():
            install(name, spec, site, prefix)
            finished.touch()
    return prefix / "bin"


def install(name: str, spec: str, site: str, prefix: Path) -> None:
    """Install a conda-forge package into this folder, from which it cannot be moved."""
    say(f"Installing {name} from conda-forge into {prefix}.")
    downloads = prefix.with_name(f"{prefix.name}-downloads")
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    # py-rattler's threads can crash the interpreter as it shuts down, so it gets its own process.
    try:
        result = subprocess.run(
            [sys.executable, "-m", "bootstrap.install", spec, prefix, downloads],
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            text=True,
            check=False,
        )
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    if result.returncode != 0:
        raise SetupError(
            f"Could not install {name} from conda-forge ({last_line(result.stderr)}). "
            f"Check the network, or install it from {site}."
        )


async def _solve_and_install(spec: str, prefix: Path, downloads: Path) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_solve_and_install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # Its errors share no base class.
        say(reason(error))
        os._exit(1)
    os._exit(0)
