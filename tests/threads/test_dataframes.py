"""The values of pandas, as a tool's artifact."""

import numpy
import pytest
from kit import THREAD
from test_odd_values import BIG, DATES, loaded, with_artifact

from glassloop import Threads, open_checkpointer

pandas = pytest.importorskip("pandas")

SALES = pandas.DataFrame(
    {
        "title": ["Dune", None],
        "price": [0.1 + 0.2, float("nan")],
        "copies": pandas.array([2**60 + 1, None], dtype="Int64"),
        "sold": DATES,
        "local": pandas.DatetimeIndex(DATES).tz_localize("Europe/Paris"),
        "month": pandas.DatetimeIndex(DATES).to_period("M"),
        "wait": DATES - DATES[0],
        "size": pandas.Categorical(["S", "L"], ["S", "M", "L"], ordered=True),
        "band": pandas.cut([1, 9], 2),
        "tags": [["new"], {"n": BIG}],
        7: numpy.array([1, 2], dtype="uint8"),
    }
)


@pytest.mark.parametrize(
    "frame",
    [
        SALES,
        SALES.iloc[[1, 1, 0], [0, 0, 1]].rename_axis(index="row", columns="field"),
        SALES.set_index(["size", "local"]),
        SALES.groupby("size", observed=False).agg({"price": ["min", "max"]}),
        SALES.iloc[:0],
        pandas.DataFrame(),
    ],
    ids=["kinds", "repeats", "levels", "grouped", "no rows", "nothing"],
)
def test_a_dataframe_comes_back_as_it_was(frame, caplog):
    pandas.testing.assert_frame_equal(loaded(frame), frame, check_exact=True)
    assert not caplog.records


def test_a_series_and_single_values_come_back_as_they_were():
    single = [pandas.Timestamp(DATES[0]), pandas.Timedelta(days=2, nanoseconds=1), pandas.NaT]
    values = [SALES["price"].rename(("price", "net")), *single]
    assert repr(loaded(values)) == repr(values)


def test_a_loaded_dataframe_can_be_edited():
    frame = loaded(SALES)
    frame.loc[1, "price"] = 5
    assert frame["price"][1] == 5


def test_an_export_has_all_of_a_dataframe():
    with open_checkpointer(":memory:") as saver:
        with_artifact(SALES, saver).invoke("Go.", THREAD)
        frame = Threads(saver).export("t")["messages"][2]["artifact"]
    assert (frame["columns"], frame["data"][0][0]) == (list(SALES), "Dune")
