"""The values of pandas, as a tool's artifact."""

import threading
from datetime import UTC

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
        pandas.DataFrame({"o": [pandas.NA, (1, (2,))]}, pandas.RangeIndex(3, 7, 2)),
        SALES.set_axis(SALES.set_index(["size", 7]).index.to_flat_index()),
        pandas.DataFrame(),
    ],
    ids=["kinds", "repeats", "levels", "grouped", "no rows", "objects", "tuples", "nothing"],
)
def test_a_dataframe_comes_back_as_it_was(frame, caplog):
    pandas.testing.assert_frame_equal(loaded(frame), frame, check_exact=True, check_index_type=True)
    assert not caplog.records


def test_a_series_and_single_values_come_back_as_they_were():
    single = [pandas.Timestamp(DATES[0]), pandas.Timedelta(days=2, nanoseconds=1), pandas.NaT]
    single += [SALES["local"][0], SALES["month"][0], pandas.NA, SALES["size"].unique()]
    values = [SALES["price"].rename(("price", "net")), *single]
    assert repr(loaded(values)) == repr(values)


@pytest.mark.parametrize("zone", [None, "Europe/Paris", UTC])
@pytest.mark.parametrize(
    "freq",
    [
        "15min",
        "W-WED",
        "QS-FEB",
        pandas.DateOffset(months=2),
        pandas.offsets.BusinessHour(start="08:00"),
        pandas.offsets.CustomBusinessDay(weekmask="Mon Tue Sat", holidays=["2024-03-26"]),
    ],
    ids=str,
)
def test_an_index_keeps_its_freq(freq, zone):
    days = pandas.date_range("2024-03-25", periods=4, freq=freq, tz=zone)
    waits = pandas.timedelta_range("1D", periods=2, freq="6h")
    frame = loaded(pandas.DataFrame(1, days, waits))
    assert (frame.index.freq, frame.columns.freq) == (days.freq, waits.freq)
    assert frame.index.equals(days)


def test_a_freq_that_pandas_would_refuse_does_not_cost_the_index():
    days = pandas.date_range("2024-03-25", periods=9, freq=pandas.DateOffset(months=2, day=3))
    assert loaded(days[::-1]).equals(days[::-1])
    assert loaded(days).equals(days)


@pytest.mark.parametrize("kind", ["tzutc", "tzlocal"])
def test_times_in_a_zone_without_a_name_stay_the_same_times(kind):
    zone = getattr(pytest.importorskip("dateutil.tz"), kind)()
    times = pandas.Series(pandas.date_range("2024-03-25", periods=9, tz=zone))
    assert loaded(times).tolist() == times.tolist()


@pytest.mark.parametrize(
    "table", [SALES, SALES["price"], pandas.DataFrame()], ids=["frame", "series", "empty"]
)
def test_attrs_are_kept(table):
    (table := table.copy()).attrs = {"unit": "EUR", "rows": [BIG]}
    assert (loaded(table).attrs, loaded(table).shape) == (table.attrs, table.shape)


def test_only_the_part_of_a_dataframe_that_cannot_be_stored_is_kept_as_text(caplog):
    frame = pandas.DataFrame({"owner": [lock := threading.Lock()], "copies": [3]})
    frame.attrs = {"guard": lock, "unit": "EUR"}
    frame = loaded(frame)
    assert frame.to_dict("list") == {"owner": [repr(lock)], "copies": [3]}
    assert frame.attrs == {"guard": repr(lock), "unit": "EUR"}
    assert "each lock in it is kept as text" in caplog.text


def test_a_loaded_dataframe_can_be_edited():
    frame = loaded(SALES)
    frame.loc[1, "price"] = 5
    assert frame["price"][1] == 5


def test_an_export_has_all_of_a_dataframe():
    with open_checkpointer(":memory:") as saver:
        with_artifact(SALES, saver).invoke("Go.", THREAD)
        frame = Threads(saver).export("t")["messages"][2]["artifact"]
    assert (frame["columns"], frame["data"][0][0]) == (list(SALES), "Dune")


@pytest.mark.parametrize(
    "series",
    [
        pandas.Series([(1, 2), (3, 4)], dtype="category"),
        pandas.Series([1, 2], dtype=pandas.SparseDtype("int64", 1)),
        pandas.Series(pandas.to_datetime(["1890-01-01"]).tz_localize("Europe/Paris")),
        pandas.Series(pandas.interval_range(SALES["local"][0], periods=2)),
    ],
    ids=["tuples", "sparse", "local mean time", "zoned intervals"],
)
def test_a_rare_dtype_comes_back_as_it_was(series):
    pandas.testing.assert_series_equal(loaded(series), series)


def test_attrs_that_cannot_be_stored_end_no_run_that_has_the_table_in_its_state():
    (frame := SALES.copy()).attrs = {"unit": "EUR", "type": numpy.dtype("int64")}
    with open_checkpointer(":memory:") as saver:
        stored = saver.serde.loads_typed(saver.serde.dumps_typed({"table": frame}))["table"]
    assert (stored.shape, stored.attrs) == (SALES.shape, {"unit": "EUR", "type": "dtype('int64')"})
