"""The real ddgs runs here, with its engines replaced by one that answers from memory."""

import pytest
from ddgs.ddgs import DDGS
from ddgs.exceptions import DDGSException, TimeoutException
from ddgs.results import TextResult
from langchain_core.tools import ToolException

from glassloop.tools import web_search


class Engine:
    name = provider = "stand-in"
    answer = None

    def search(self, query, **options):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    engine = Engine()
    monkeypatch.setattr(DDGS, "_get_engines", lambda *args: [engine])
    return engine


def test_a_result_has_a_title_an_address_and_an_extract(engine):
    engine.answer = [TextResult(title="Dune", href="https://books.test/dune", body="A novel.")]
    assert web_search.invoke({"query": "dune"}) == "1. Dune\nhttps://books.test/dune\nA novel."


def test_the_output_is_bounded(engine):
    engine.answer = [
        TextResult(title="Dune", href=f"https://books.test/{n}", body="sand " * 5000)
        for n in range(20)
    ]
    result = web_search.invoke({"query": "dune"})
    assert result.count("https://") == 5
    assert len(result) < 2500


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ([], "No results.*other keywords"),
        (None, "limiting requests"),  # What an engine returns for HTTP 429.
        (TimeoutException("operation timed out"), "timed out. Try once more"),
        (DDGSException("ConnectError: no route"), "failed.*no route.*without searching"),
    ],
)
def test_a_failure_offers_a_way_on(engine, answer, reason):
    engine.answer = answer
    with pytest.raises(ToolException, match=reason):
        web_search.invoke({"query": "dune"})


@pytest.mark.parametrize("query", [" ", "x" * 501], ids=len)
def test_a_query_must_be_a_few_words(query):
    with pytest.raises(ToolException, match="a few keywords"):
        web_search.invoke({"query": query})
