"""The values of NumPy and pandas that LangGraph refuses or spoils, in forms that it can store."""

import json
import sys
from datetime import timedelta, timezone
from typing import Any

from glassloop.base.upstream.packing import Call

_NUMBERS = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_OFFSETS = """
    Nano Micro Milli Second Minute Hour Day Week WeekOfMonth LastWeekOfMonth Easter DateOffset
    MonthBegin MonthEnd SemiMonthBegin SemiMonthEnd QuarterBegin QuarterEnd HalfYearBegin
    HalfYearEnd YearBegin YearEnd FY5253 FY5253Quarter BusinessHour BusinessDay BusinessMonthBegin
    BusinessMonthEnd BQuarterBegin BQuarterEnd BHalfYearBegin BHalfYearEnd BYearBegin BYearEnd
    CustomBusinessHour CustomBusinessDay CustomBusinessMonthBegin CustomBusinessMonthEnd
"""
_NAMES = {
    "builtins": "tuple",
    "numpy": f"array fromiter reshape datetime64 timedelta64 busdaycalendar {_NUMBERS}",
    "numpy.ma": "MaskedArray",
    "pandas": "DataFrame concat Series Index MultiIndex RangeIndex DatetimeIndex TimedeltaIndex "
    "array CategoricalDtype DatetimeTZDtype IntervalDtype SparseDtype Timestamp Timedelta "
    "Interval Period",
    "pandas.api.typing": "NAType",
    "pandas.tseries.offsets": _OFFSETS,
    __name__: "records with_attrs",  # stored threads name these, so they must stay in this file
}
CONSTRUCTORS = [(module, name) for module, names in _NAMES.items() for name in names.split()]
"""All that a load calls. Each takes only data."""

_WHOLE_AS_JSON = {
    "orient": "split",
    "date_format": "iso",
    "date_unit": "ns",
    "double_precision": 15,
    "default_handler": str,
}


def storable(value: Any) -> Any:
    """The value itself, unless it is one of those."""
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, (numpy.ndarray, numpy.generic)):
            return _of_numpy(value, numpy)
        if isinstance(value, numpy.busdaycalendar):
            return Call("numpy", "busdaycalendar", [value.weekmask.tolist(), value.holidays])
        if type(value).__module__.partition(".")[0] == "pandas":
            return _of_pandas(value, sys.modules["pandas"])
    return value


def _of_numpy(value: Any, numpy: Any) -> Any:
    """LangGraph stores an array's memory, which says nothing of objects, fields or a mask."""
    dtype, is_scalar = value.dtype, isinstance(value, numpy.generic)
    if isinstance(value, numpy.ma.MaskedArray):
        return Call("numpy.ma", "MaskedArray", [value.data, numpy.ma.getmaskarray(value)])
    if dtype.names:
        fields = {name: numpy.asarray(value)[name] for name in dtype.names}
        return Call(__name__, "records", [fields, value.shape, isinstance(value, numpy.recarray)])
    if dtype.kind in "Mm" and is_scalar:
        unit, count = numpy.datetime_data(dtype)
        number = "NaT" if numpy.isnat(value) else int(value.astype("i8"))
        return Call("numpy", type(value).__name__, [number, f"{count}{unit}"])
    if dtype.kind in "Mm":
        return Call("numpy", "array", [numpy.asarray(value).astype("i8"), dtype.str])
    if dtype.kind == "O":
        items = Call("numpy", "fromiter", [[*map(_with_tuples, value.flat)], "O"])
        return Call("numpy", "reshape", [items, value.shape])
    if is_scalar and (name := dtype.name.replace("bool", "bool_")) in _NUMBERS.split():
        return Call("numpy", name, [value.item()])
    return value if type(value) is numpy.ndarray and dtype.kind in "biufcSU" else value.tolist()


def _of_pandas(value: Any, pandas: Any) -> Any:
    match value:
        case pandas.DataFrame() | pandas.Series() if value.attrs:
            kind = pandas.DataFrame if value.ndim == 2 else pandas.Series
            return Call(__name__, "with_attrs", [kind(value), value.attrs])
        case pandas.DataFrame() if len(value.columns):
            columns = [column for _, column in value.items()]
            return Call("pandas", "concat", {"objs": columns, "axis": 1, "keys": value.columns})
        case pandas.DataFrame():
            return Call("pandas", "DataFrame", {"index": value.index, "columns": value.columns})
        case pandas.Series():
            return Call("pandas", "Series", {**_column(value), "index": value.index})
        case pandas.MultiIndex():
            parts = {"levels": [*value.levels], "codes": [*value.codes], "names": [*value.names]}
            return Call("pandas", "MultiIndex", parts)
        case pandas.RangeIndex():
            steps = {"start": value.start, "stop": value.stop, "step": value.step}
            return Call("pandas", "RangeIndex", {**steps, "name": _with_tuples(value.name)})
        case pandas.DatetimeIndex() | pandas.TimedeltaIndex() if freq := _freq(value):
            return Call("pandas", type(value).__name__, {**_column(value), "freq": freq})
        case pandas.Index():
            return Call("pandas", "Index", _column(value))
        case pandas.CategoricalDtype():
            return Call("pandas", "CategoricalDtype", [value.categories, value.ordered])
        case pandas.DatetimeTZDtype():
            return Call("pandas", "DatetimeTZDtype", [value.unit, _zone(value.tz)])
        case pandas.IntervalDtype() if isinstance(value.subtype, pandas.DatetimeTZDtype):
            return Call("pandas", "IntervalDtype", [value.subtype, value.closed])
        case pandas.SparseDtype():
            return Call("pandas", "SparseDtype", [str(value.subtype), value.fill_value])
        case pandas.api.extensions.ExtensionDtype():
            return str(value)
        case pandas.api.extensions.ExtensionArray():
            return Call("pandas", "array", [[*map(_with_tuples, value.tolist())], value.dtype])
        case pandas.Timestamp() if value.tz:
            in_utc = str(value.tz_convert("UTC"))  # pandas reads no offset that has seconds
            return Call("pandas", "Timestamp", {"ts_input": in_utc, "tz": _zone(value.tz)})
        case _ if isinstance(value, pandas.Timestamp) or value is pandas.NaT:
            return Call("pandas", "Timestamp", [value.isoformat()])
        case pandas.Timedelta():
            return Call("pandas", "Timedelta", [value.to_timedelta64()])
        case pandas.Interval():
            return Call("pandas", "Interval", [value.left, value.right, value.closed])
        case pandas.Period():
            return Call("pandas", "Period", {"ordinal": value.ordinal, "freq": value.freqstr})
    return Call("pandas.api.typing", "NAType", []) if value is pandas.NA else value


def _column(column: Any) -> dict[str, Any]:
    is_numpys = isinstance(column.dtype, sys.modules["numpy"].dtype)
    return {
        "data": column.to_numpy() if is_numpys else [*map(_with_tuples, column.tolist())],
        "dtype": str(column.dtype) if is_numpys else column.dtype,
        "name": _with_tuples(column.name),
        "copy": True,  # a loaded array is read-only
    }


def _freq(index: Any) -> Call | None:
    """None also for one that a load could not make or would refuse, which would cost the index."""
    freq, name = index.freq, type(index.freq).__name__
    if name not in _OFFSETS.split() or not isinstance(freq.kwds.get("weekday") or 0, int):
        return None
    loaded = index.tz_convert(_zone(index.tz)) if getattr(index, "tz", None) else index
    try:
        type(index)(type(index)(loaded, freq=None), freq=freq)
    except ValueError:
        return None
    arguments = {"n": freq.n, "normalize": freq.normalize, **freq.kwds}
    return Call("pandas.tseries.offsets", name, arguments)


def _zone(zone: Any) -> str | timezone:
    """Its name, or else its offset. One with neither becomes UTC, in which the time is the same."""
    name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or timezone(zone.utcoffset(None) or timedelta())


def _with_tuples(label: Any) -> Any:
    """A tuple would come back as a list, which is no label."""
    is_tuple = isinstance(label, tuple)
    return Call("builtins", "tuple", [[*map(_with_tuples, label)]]) if is_tuple else label


def records(fields: dict[str, Any], shape: list[int], is_recarray: bool) -> Any:
    import numpy

    dtype = [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields.items()]
    made = numpy.empty(shape, dtype)
    for name, field in fields.items():
        made[name] = field
    return made.view(numpy.recarray) if is_recarray else made[()]


def with_attrs(table: Any, attrs: dict[Any, Any]) -> Any:
    """No constructor of pandas takes them."""
    table.attrs = attrs
    return table


def as_plain(value: Any) -> Any:
    """For an export, a value that JSON has no form for. The `str` of an array leaves most out."""
    if (pandas := sys.modules.get("pandas")) and isinstance(
        value, pandas.Series | pandas.DataFrame
    ):
        return json.loads(value.to_json(**_WHOLE_AS_JSON))
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
    return str(value)
