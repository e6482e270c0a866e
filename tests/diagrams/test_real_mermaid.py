"""Real Mermaid takes our output, and draws the text that we meant."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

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
    found = node and npm and subprocess.check_output([node, "--version"], text=True)
    if not found or int(found.lstrip("v").split(".")[0]) < 20:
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
            [node, "check.js"], input=json.dumps(diagrams), cwd=folder, encoding="utf-8"
        )
        return json.loads(output)

    return run


def shown(result):
    """All the text of a drawing, less the white space, at which Mermaid wraps lines."""
    svg = ElementTree.fromstring(result["svg"])
    assert not [part for part in svg.iter() if part.tag.endswith(("script", "}i", "}a"))]
    return squeezed("".join("".join(text.itertext()) for text in svg.findall(".//{*}text")))


def squeezed(text):
    return "".join(text.replace("\u2060", "").split())


def test_our_pictures_parse_and_a_broken_one_does_not(parse):
    ours = [path.read_text(encoding="utf-8") for path in PICTURES.glob("*.mmd")]
    broken, big, *results = parse(
        "flowchart TD\n a --> end", draw(big_graph(), format="mmd"), *ours
    )
    assert "error" in broken
    assert big.get("edges") == 239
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

    assert names.get("edges") == 2 * len(AWKWARD) + 3
    drawn = shown(names)
    assert [name for name in AWKWARD if squeezed(f"if {name}") not in drawn] == []
    assert [name for name in AWKWARD if drawn.count(squeezed(name)) < 2] == []
    assert squeezed(" ".join(AWKWARD[:4])) in drawn
    assert squeezed(text) in shown(run)
    assert "<b>[no]</b>" in shown(run)
