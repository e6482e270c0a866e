"""How much there is to read: the core's lines, what one `invoke` enters, and our private names.

python benchmarks/size.py [--list]
"""

import ast
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import glassloop

PACKAGE = Path(glassloop.__file__).parent
DEPENDENCIES = ("langchain", "langgraph", "ollama")


def files(folder: str = "") -> list[Path]:
    folders = [PACKAGE / folder] if folder else [f for f in PACKAGE.iterdir() if f.is_dir()]
    return [file for each in folders for file in each.rglob("*.py")]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def entered() -> Counter[str]:
    """The functions that a scripted turn with one round of tools enters, counted by file."""
    model = glassloop.ScriptedModel([{"name": "add", "args": {"a": 2, "b": 3}}, "5"])
    agent, seen = glassloop.create_agent(model, [add]), set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        is_ours = code.co_filename.startswith(str(PACKAGE)) and "scripted" not in code.co_filename
        if event == "call" and is_ours and not code.co_name.startswith("<"):
            seen.add((code.co_filename, code.co_qualname))

    threading.setprofile(note)
    sys.setprofile(note)
    agent.invoke("What is 2 + 3?")
    sys.setprofile(None)
    return Counter(str(Path(file).relative_to(PACKAGE)) for file, _ in seen)


def private_names(source: str) -> Iterator[str]:
    """What a file takes from a private module, and the private attributes that it does not own."""
    tree = ast.parse(source)
    own = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if isinstance(node.value, ast.Name) and node.value.id == "self"
    } | {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(DEPENDENCIES):
            yield from (a.name for a in node.names if "._" in f"{node.module}.{a.name}")
        elif isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1:2]:
            is_own = node.attr in own and ast.unparse(node.value) != "super()"
            yield from () if is_own else [node.attr]


def main() -> None:
    by_file = entered()
    loaded = {getattr(module, "__file__", None) for module in sys.modules.values()}
    names = {f: set(private_names(f.read_text("utf-8"))) for f in files("base/upstream")}
    every = set().union(*names.values()) - {"_replace"}
    needed = set().union(*(found for f, found in names.items() if str(f) in loaded)) & every
    for folder in ("graph", "nodes", "threads"):
        lines = sum(len(file.read_text("utf-8").splitlines()) for file in files(folder))
        print(f"lines in {folder}/: {lines}")
    print(f"one invoke enters: {len(by_file)} files, {by_file.total()} functions")
    print(f"private names: {len(every)}, of which a plain agent loads {len(needed)}")
    if "--list" in sys.argv:
        print(*(f"{count:3} {file}" for file, count in sorted(by_file.items())), sep="\n")
        print(*sorted(f"{name}{'*' * (name in needed)}" for name in every))


if __name__ == "__main__":
    main()
