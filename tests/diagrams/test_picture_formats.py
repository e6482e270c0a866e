"""Each format is valid, needs no network, and keeps text as text."""

import io
import socket
import sys
import warnings
from xml.etree import ElementTree

import pygraphviz
import pytest
from kit import add
from picture_kit import AWKWARD, around, awkward_graph, big_graph, chain, nothing, svg_texts
from PIL import Image

from glassloop import GlassloopError, ScriptedModel, UsageError, create_agent, draw
from glassloop.diagrams.formats import fonts, images, palette

STARTS = {
    "mmd": b"flowchart TD",
    "dot": b"digraph",
    "svg": b"<svg",
    "png": b"\x89PNG",
    "txt": b"START",
}


@pytest.mark.parametrize("ending", STARTS)
def test_the_ending_chooses_the_format(ending, tmp_path, monkeypatch):
    graph = create_agent(ScriptedModel([]), [add])
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    path = tmp_path / "new folder" / f"agent.{ending.upper()}"
    assert draw(graph, path) == path
    assert path.read_bytes().startswith(STARTS[ending])


def test_an_unknown_ending_lists_the_known_ones(tmp_path):
    with pytest.raises(UsageError, match=r"a\.pdf.*\.mmd, \.dot, \.svg, \.png, \.txt"):
        draw(chain("a"), tmp_path / "a.pdf")
    assert not list(tmp_path.iterdir())


def test_a_place_that_cannot_be_written(tmp_path):
    (tmp_path / "a.txt").mkdir()
    with pytest.raises(UsageError, match="Cannot write"):
        draw(chain("a"), tmp_path / "a.txt")


def test_only_images_need_the_extra(tmp_path, monkeypatch):
    for module in ("pygraphviz", "matplotlib"):
        monkeypatch.setitem(sys.modules, module, None)
    assert all("alone" in draw(chain("alone"), format=name) for name in ("mmd", "dot", "txt"))
    (tmp_path / "a.svg").write_text("earlier")
    with pytest.raises(GlassloopError, match=r"glassloop\[draw\]"):
        draw(chain("a"), tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == "earlier"


def test_awkward_text_stays_text_in_svg_and_outline():
    svg = draw(awkward_graph(), format="svg")
    wanted = {*AWKWARD, *(f"if {name}" for name in AWKWARD), " ".join(AWKWARD[:4])}
    assert wanted - set(svg_texts(svg)) == set()
    assert "<script" not in svg
    assert all(text in draw(awkward_graph()) for text in wanted)


def test_awkward_text_adds_nothing_to_dot():
    parsed = pygraphviz.AGraph(string=draw(awkward_graph(), format="dot"))
    assert len(parsed.nodes()) == len(AWKWARD) + 5
    assert len(parsed.edges()) == 2 * len(AWKWARD) + 3


def test_control_characters_and_blank_names():
    graph = chain("red\x1b[31m\x00", "two\nlines", " ", "\uffff\ud800", "x" * 5000)
    texts = svg_texts(draw(graph, format="svg"))
    assert {"red\ufffd[31m\ufffd", "two lines", '" "', "\ufffd\ufffd", "x" * 119 + "…"} <= set(
        texts
    )
    assert "\x1b" not in draw(graph)


def test_names_that_look_alike_stay_apart():
    graph = around(chain("a b", "a_b", "a-b", "START", "before", "甲", "乙").compile())
    assert len(pygraphviz.AGraph(string=draw(graph, format="dot")).nodes()) == 12


def test_a_png_warns_of_text_that_no_font_has(monkeypatch):
    monkeypatch.setattr(fonts, "_INSTALLED", ())
    with pytest.warns(UserWarning, match="No installed font has '検索'"):
        draw(chain("検索"), format="png")
    with warnings.catch_warnings(action="error"):
        draw(chain("検索"), format="svg")
        draw(chain("поиск é"), format="png")


def test_a_png_needs_no_installed_font(monkeypatch):
    monkeypatch.setattr(fonts, "_INSTALLED", ())
    narrow, wide = (draw(chain(letter * 20), format="png") for letter in "iW")
    # Boxes that stand in for missing glyphs would be equally wide.
    assert Image.open(io.BytesIO(wide)).width > 2 * Image.open(io.BytesIO(narrow)).width


@pytest.mark.parametrize("format", STARTS)
def test_two_hundred_nodes_with_self_loops(format):
    drawn = draw(big_graph(), format=format)
    if format == "png":
        assert Image.open(io.BytesIO(drawn)).height > 10_000
    else:
        assert "step 199" in drawn
        assert drawn.count("again") == 19


def test_a_box_that_loops_to_itself_and_never_ends():
    endless = chain("a").add_edge("a", "a")
    endless.edges.remove(("a", "__end__"))
    graph = around(endless.compile()).add_conditional_edges("inner", nothing, {"x": "inner"})
    assert svg_texts(draw(graph, format="svg", horizontal=True)).count("START") == 2


def test_a_slow_layout_is_given_up(monkeypatch):
    monkeypatch.setattr(images, "MAX_SECONDS", 0.001)
    with pytest.raises(GlassloopError, match=r"took over.*\.mmd"):
        draw(chain("a"), format="svg")


def test_each_colour_of_an_svg_has_one_twin_for_dark_pages():
    svg = draw(create_agent(ScriptedModel([]), [add]), format="svg")
    twins = dict(palette.ALL)
    assert set(twins.items()) == set(palette.ALL)
    used = {part[:7] for part in svg.split('="')[1:] if part.startswith("#")}
    assert all(f'[fill="{colour}"]{{fill:{twins[colour]}}}' in svg for colour in used)


def test_an_svg_has_an_id_for_each_node_box_and_edge():
    svg = ElementTree.fromstring(draw(around(chain("a").compile()), format="svg"))
    parts = {part.get("id"): part.get("class") for part in svg.iter() if part.get("class")}
    assert (parts["n_a"], parts["n_inner"]) == ("node", "cluster")
    assert parts["n_before--n_inner"] == parts["n2_START--n_a"] == "edge"


def test_a_worker_that_reports_back_is_laid_out_below_its_boss():
    worker = around(create_agent(ScriptedModel([]), [add])).compile()
    graph = chain().add_node("boss", create_agent(ScriptedModel([])), destinations=("worker",))
    graph.add_node("worker", worker).add_edge("__start__", "boss").add_edge("worker", "boss")
    svg = ElementTree.fromstring(draw(graph, format="svg"))
    tops = {text.text: float(text.get("y")) for text in svg.iterfind(".//{*}text")}
    assert tops["boss"] < tops["worker"]
    arrows = [
        svg.find(f".//*[@id='{way}']/{{*}}polygon")
        for way in ("n_worker--n_boss", "n_boss--n_worker")
    ]
    back, onward = (float(arrow.get("points").split()[0].split(",")[1]) for arrow in arrows)
    assert back < onward
