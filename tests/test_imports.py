"""Imports run one way between files, as `make check` sees to it that they do between folders."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_file_imports_itself_by_way_of_others():
    """An import inside a function, or for type checking only, counts too."""
    graph = grimp.build_graph("glassloop", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "glassloop.graph.builder" in imports["glassloop.graph.factory"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
