"""Every Python example of the README and the docs runs, a page at a time, in one namespace.

Where an example names the default model, the real 135M model takes its place.
"""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
PAGES = [
    page
    for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    if any("qwen3:4b" in example for example in EXAMPLE.findall(text)):
        text = re.sub(r"qwen3:4b(-instruct)?", request.getfixturevalue("real_ollama"), text)
    monkeypatch.chdir(tmp_path)
    module = ModuleType("doc_example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for example in EXAMPLE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(lines_before + example[1], str(page), "exec"), vars(module))


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(
        r"^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.M | re.S
    )
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
