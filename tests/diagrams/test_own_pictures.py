"""The pictures in diagrams/pictures are those of today's code."""

import re

import pytest
from make_diagrams import PICTURES, TEXT_FORMS, examples, subjects

from glassloop import draw


def timeless(text):
    """The text without each node's measured time, which is all that differs from run to run."""
    return re.sub(r"(\d (?:run|call)s?, )(?:\d+ ms|[\d,]+\.\d s)\b", r"\1TIME", text)


def test_only_measured_times_are_ignored():
    drawn = "(4 runs, 340 ms) (1 call, 1.2 s) (waits 60 s) [×3]"
    assert timeless(drawn) == "(4 runs, TIME) (1 call, TIME) (waits 60 s) [×3]"


@pytest.mark.parametrize(("group", "endings"), [(subjects, TEXT_FORMS), (examples, ["txt"])])
def test_the_text_forms_are_fresh(group, endings):
    for name, graph, options in group():
        assert (PICTURES / f"{name}.svg").exists()
        for ending in endings:
            stored = (PICTURES / f"{name}.{ending}").read_text(encoding="utf-8")
            fresh = draw(graph, format=ending, **options)
            assert timeless(stored) == timeless(fresh), f"{name}.{ending} is stale: make diagrams"
