"""The `current_time` tool."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from langchain_core.tools import ToolException, tool

_AREAS = ("Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Pacific/")
_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")


@tool
def current_time(
    timezone: Annotated[str, "An IANA time zone, such as Asia/Tokyo or America/New_York"] = "UTC",
) -> str:
    """Get the current date, time and day of the week in a time zone."""
    zone = _find_zone(timezone)
    now = datetime.now(zone)
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {zone})"


def _find_zone(name: str) -> tzinfo:
    key = "_".join(name.lower().split())
    if not key:
        return UTC
    if offset := _OFFSET.fullmatch(key):
        sign, hours, minutes = offset.groups(default="0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    zones = _zones()
    if key in zones:
        return ZoneInfo(zones[key])
    near = dict.fromkeys(zones[match] for match in get_close_matches(key[:60], zones, cutoff=0.8))
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise ToolException(
        f"There is no time zone {name[:60]!r}.{hint} "
        "Use the IANA name of a large city in the zone, such as Europe/London."
    )


@cache
def _zones() -> dict[str, str]:
    """IANA names by their lower-case form, and by their city alone."""
    names = sorted(available_timezones() - {"localtime"})
    cities = {name.rpartition("/")[2].lower(): name for name in names if name.startswith(_AREAS)}
    return cities | {name.lower(): name for name in names}
