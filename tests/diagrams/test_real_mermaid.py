"""Mermaid's own parser takes our output, and finds in it the text that we meant."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from kit import THREAD, call
from langgraph.checkpoint.memory import InMemorySaver
from make_diagrams import PICTURES
from picture_kit import AWKWARD, awkward_graph, big_graph

from glassloop import ScriptedModel, create_agent, draw

SOURCE = Path(__file__).parent / "mermaid"


@pytest.fixture(scope="module")
def parse():
    """Installs Mermaid outside the tree, once for each version of package.json."""
    node, npm = shutil.which("node"), shutil.which("npm")
    if not (node and npm):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Checking with real Mermaid needs Node.js 20 or later, and npm.")
    version = hashlib.sha256((SOURCE / "package.json").read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "glassloop" / f"mermaid-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
        if not (folder / "ready").exists():
            flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", *flags], cwd=folder, check=True)
            (folder / "ready").touch()

    def run(*diagrams):
        output = subprocess.check_output(
            [node, "parse.js"], input=json.dumps(diagrams), cwd=folder, encoding="utf-8"
        )
        return json.loads(output)

    return run


def shown(label):
    """A parsed label's lines, as a page shows them. Mermaid holds an entity as ﬂ°°60¶ß."""
    lines = re.sub("</?b>", "", label).split("<br>")
    assert not re.search(r"[<>&`*$]", "".join(lines))
    return [re.sub(r"ﬂ°°(\d+)¶ß", lambda code: chr(int(code[1])), line) for line in lines]


def test_our_pictures_parse_and_a_broken_one_does_not(parse):
    ours = [path.read_text(encoding="utf-8") for path in PICTURES.glob("*.mmd")]
    broken, big, *results = parse(
        "flowchart TD\n a --> end", draw(big_graph(), format="mmd"), *ours
    )
    assert "error" in broken
    assert len(big["nodes"]) == 202
    assert [result.get("error") for result in results] == [None] * 4


def test_names_and_messages_stay_text(parse):
    text = '<i>"x"</i> style a:#f; end'

    def fails():
        """Fail."""
        raise ValueError("<b>[no]</b>")

    agent = create_agent(
        ScriptedModel([call("fails"), "ok"]), [fails], checkpointer=InMemorySaver()
    )
    agent.invoke(text, THREAD)
    names, run = parse(draw(awkward_graph(), format="mmd"), draw(agent, format="mmd", thread="t"))

    titles = [shown(node)[0] for node in names["nodes"]]
    assert titles == ["START", "before", "START", *AWKWARD, "END", "END"]
    assert [shown(edge)[0] for edge in names["edges"] if edge] == [f"if {n}" for n in AWKWARD]
    assert shown(names["boxes"][0]) == [" ".join(AWKWARD[:4])]
    lines = [line for node in run["nodes"] for line in shown(node)]
    assert f"Thread t, turn 1: {text}" in lines
    assert "<b>[no]</b>" in " ".join(lines)
