"""The values of NumPy and pandas that LangGraph refuses or spoils, in forms that it can store."""

import json
import sys
from typing import Any

from glassloop.base.upstream.packing import Call

CONSTRUCTORS = [
    *(("numpy", name) for name in ("array", "datetime64", "timedelta64")),
    ("numpy.ma", "MaskedArray"),
    ("builtins", "tuple"),
    *(("pandas", name) for name in ("DataFrame", "concat", "Series", "Index", "MultiIndex")),
    *(("pandas", name) for name in ("CategoricalDtype", "Timestamp", "Timedelta", "Interval")),
]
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
        if type(value).__module__.partition(".")[0] == "pandas":
            return _of_pandas(value, sys.modules["pandas"])
    return value


def _of_numpy(value: Any, numpy: Any) -> Any:
    """LangGraph stores an array's memory, which says nothing of objects, fields or a mask."""
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, numpy.ma.MaskedArray):
        return Call("numpy.ma", "MaskedArray", [value.data, numpy.ma.getmaskarray(value)])
    if value.dtype.kind in "Mm" and isinstance(value, numpy.generic):
        unit, count = numpy.datetime_data(value.dtype)
        number = "NaT" if numpy.isnat(value) else int(value.astype("i8"))
        return Call("numpy", type(value).__name__, [number, f"{count}{unit}"])
    if value.dtype.kind in "Mm":
        return Call("numpy", "array", [numpy.asarray(value).astype("i8"), value.dtype.str])
    is_plain = type(value) is numpy.ndarray and value.dtype.kind in "biufcSU"
    return value if is_plain else value.tolist()


def _of_pandas(value: Any, pandas: Any) -> Any:
    match value:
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
        case pandas.Index():
            return Call("pandas", "Index", _column(value))
        case pandas.CategoricalDtype():
            return Call("pandas", "CategoricalDtype", [value.categories, value.ordered])
        case _ if isinstance(value, pandas.Timestamp) or value is pandas.NaT:
            return Call("pandas", "Timestamp", [value.isoformat()])
        case pandas.Timedelta():
            return Call("pandas", "Timedelta", [value.to_timedelta64()])
        case pandas.Interval():
            return Call("pandas", "Interval", [value.left, value.right, value.closed])
        case pandas.Period():
            return str(value)
    return None if value is pandas.NA else value


def _column(column: Any) -> dict[str, Any]:
    name, is_numpys = column.name, isinstance(column.dtype, sys.modules["numpy"].dtype)
    return {
        "data": column.to_numpy() if is_numpys else column.tolist(),
        "dtype": column.dtype if column.dtype == "category" else str(column.dtype),
        "name": Call("builtins", "tuple", [name]) if isinstance(name, tuple) else name,
        "copy": True,  # a loaded array is read-only
    }


def as_plain(value: Any) -> Any:
    """For an export, a value that JSON has no form for. The `str` of an array leaves most out."""
    if (pandas := sys.modules.get("pandas")) and isinstance(
        value, pandas.Series | pandas.DataFrame
    ):
        return json.loads(value.to_json(**_WHOLE_AS_JSON))
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
    return str(value)
