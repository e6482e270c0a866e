"""Make a development environment on the newest Python that our dependencies install on.

    python scripts/newest_python.py FOLDER

The Python is conda-forge's, and the packages are the newest that `pyproject.toml` allows. They
must have wheels for it: to compile them takes hours.
"""

import subprocess
import sys
from pathlib import Path

from bootstrap.console import say
from bootstrap.install import install

UV = [sys.executable, "-m", "uv", "--quiet"]


def main(folder: Path) -> None:
    prefix, spec = folder.with_name(f"{folder.name}-python"), "python"
    python = prefix / "bin" / "python"
    while True:
        install("Python", spec, "https://www.python.org/downloads/", prefix)
        minor = int(subprocess.check_output([python, "-V"], text=True).split(".")[1])
        subprocess.run([*UV, "venv", "--clear", "--python", python, folder], check=True)
        packages = [
            "--python",
            str(folder),
            "--only-binary",
            ":all:",
            "--editable",
            ".[all]",
            "--group",
            "dev",
        ]
        if subprocess.run([*UV, "pip", "install", *packages], check=False).returncode == 0:
            return say(f"{folder} has Python 3.{minor}.")
        if minor <= sys.version_info.minor:
            sys.exit(f"The dependencies install on no Python from 3.{minor} on.")
        say(f"The dependencies do not install on Python 3.{minor} yet.")
        spec = f"python <3.{minor}.0a0"


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
