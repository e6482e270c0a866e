"""The pictures in diagrams/pictures are those of today's code."""

import re

import pytest
from make_diagrams import PICTURES, TEXT_FORMS, examples, subjects

from glassloop import draw


def timeless(text):
    return re.sub(r"[\d.]+ m?s\b", "TIME", text)


@pytest.mark.parametrize(("group", "endings"), [(subjects, TEXT_FORMS), (examples, ["txt"])])
def test_the_text_forms_are_fresh(group, endings):
    for name, graph, options in group():
        assert (PICTURES / f"{name}.svg").exists()
        for ending in endings:
            stored = (PICTURES / f"{name}.{ending}").read_text(encoding="utf-8")
            fresh = draw(graph, format=ending, **options)
            assert timeless(stored) == timeless(fresh), f"{name}.{ending} is stale: make diagrams"
