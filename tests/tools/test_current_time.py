from datetime import UTC, datetime

import pytest
from langchain_core.tools import ToolException

from glassloop.tools import clock, current_time


@pytest.fixture(autouse=True)
def summer_evening(monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2025, 7, 1, 20, 30, tzinfo=UTC).astimezone(tz)

    monkeypatch.setattr(clock, "datetime", Stopped)


@pytest.mark.parametrize(
    ("zone", "answer"),
    [
        ("Asia/Tokyo", "2025-07-02T05:30:00+09:00 (Wednesday, Asia/Tokyo)"),
        (" europe/london ", "2025-07-01T21:30:00+01:00 (Tuesday, Europe/London)"),
        ("New York", "2025-07-01T16:30:00-04:00 (Tuesday, America/New_York)"),
        ("UTC-3:30", "2025-07-01T17:00:00-03:30 (Tuesday, UTC-03:30)"),
        ("GMT+2", "2025-07-01T22:30:00+02:00 (Tuesday, UTC+02:00)"),
        ("", "2025-07-01T20:30:00+00:00 (Tuesday, UTC)"),
    ],
)
def test_the_time_in_a_zone(zone, answer):
    assert current_time.invoke({"timezone": zone}) == answer


def test_the_default_is_utc():
    assert current_time.invoke({}) == "2025-07-01T20:30:00+00:00 (Tuesday, UTC)"


def test_a_misspelt_zone_gets_a_suggestion():
    with pytest.raises(ToolException, match="Did you mean Asia/Tokyo"):
        current_time.invoke({"timezone": "Asia/Tokio"})


@pytest.mark.parametrize("zone", ["Mars/Olympus", "America", "UTC+99", "x" * 5000], ids=len)
def test_an_unknown_zone_gets_a_short_error(zone):
    with pytest.raises(ToolException, match="IANA name") as caught:
        current_time.invoke({"timezone": zone})
    assert len(str(caught.value)) < 300
