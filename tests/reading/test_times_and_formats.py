import time
from datetime import UTC, date, datetime, timedelta

import pytest

import wakeline
from tests.support.commands import cli
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.formats import format_cost, format_duration, printable
from wakeline.schema.times import parse_duration, parse_moment


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("7d", 604800), (" 7 Days ", 604800), ("1h30m", 5400), ("1.5h", 5400), ("0", 0), (90, 90)],
)
def test_durations(typed, seconds):
    assert parse_duration(typed) == timedelta(seconds=seconds)


@pytest.mark.parametrize("typed", ["7", "", "-1d", "1,5h", "7 dogs", "9" * 30 + "y", -1, True])
def test_a_wrong_duration_names_its_option(typed):
    with pytest.raises(ConfigurationError, match="--older-than"):
        parse_duration(typed, "--older-than")


@pytest.mark.parametrize(
    "typed",
    [
        "2026-12-01",
        "2026/12/1",
        "2026-12-01 00:00",
        "1 Dec 2026",
        "December 1, 2026",
        date(2026, 12, 1),
    ],
)
def test_a_date_is_local_midnight(typed):
    assert parse_moment(typed) == datetime(2026, 12, 1).astimezone()


@pytest.mark.parametrize("typed", ["31.12.2026", "31/12/2026", "12/31/2026"])
def test_a_date_with_its_year_last_is_read_if_it_has_one_reading(typed):
    assert parse_moment(typed) == datetime(2026, 12, 31).astimezone()


def test_a_zone_is_kept_and_a_duration_counts_back():
    assert parse_moment("2026-12-01t10:00z") == datetime(2026, 12, 1, 10, tzinfo=UTC)
    ago = datetime.now(UTC) - parse_moment("2 hours ago")
    assert ago.total_seconds() == pytest.approx(7200, abs=60)
    assert parse_moment("yesterday") < parse_moment("Today") <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("typed", "why"),
    [("01/12/2026", "ambiguous"), ("2026-13-01", "must be a date"), ("5000y", "out of range")],
)
def test_a_wrong_date_says_why(typed, why):
    with pytest.raises(ConfigurationError, match=why):
        parse_moment(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *("Yesterday 14:00", "yesterday at 2 PM", "Dec 1 14:00", "1st December, 2pm"),
        *("1 Dec 2026 14:00:00", "2026-12-01 2:00pm", "Dec 1, 2026, 14:00"),
    ],
)
def test_any_day_may_have_a_time(typed, monkeypatch):
    monkeypatch.setattr("wakeline.schema.times._today", lambda zone: date(2026, 12, 2))
    assert parse_moment(typed) == datetime(2026, 12, 1, 14).astimezone()


def test_a_day_with_no_year_is_this_years_unless_that_is_still_to_come(monkeypatch):
    monkeypatch.setattr("wakeline.schema.times._today", lambda zone: date(2026, 12, 2))
    assert parse_moment("Dec 1") == datetime(2026, 12, 1).astimezone()
    assert parse_moment("9:30") == datetime(2026, 12, 2, 9, 30).astimezone()
    for typed, why in ("Dec 3", "add the year"), ("today 25:00", "must be a date"):
        with pytest.raises(ConfigurationError, match=why):
            parse_moment(typed)


class Timestamp(datetime):
    """As pandas' is."""

    def astimezone(self, tz=None):
        raise TypeError("Cannot convert tz-naive Timestamp")


def test_a_unix_time_and_a_data_frames_timestamp_are_dates():
    wakeline.instrument()
    with wakeline.agent("a"):
        pass
    later = time.time() + 86400
    for moment in later, int(later), f"{later:.0f}", Timestamp.fromtimestamp(later):
        assert wakeline.list_runs(ended_since=moment) == []
        assert len(wakeline.list_runs(until=moment)) == 1
    assert len(wakeline.list_runs(since=86400)) == len(wakeline.list_runs(since="57y")) == 1


@pytest.mark.parametrize(
    ("typed", "is_unclear"),
    [("3M", True), ("1Y 6M ago", True), ("3m", False), ("3MO", False), ("1H30M", False)],
)
def test_a_capital_m_is_said_to_be_minutes(typed, is_unclear, caplog):
    assert cli("runs", "--since", typed).exit_code == 0
    assert ("as minutes" in caplog.text) == is_unclear


def test_a_small_cost_never_reads_as_zero():
    costs = [None, 0, 0.00000002, 0.00306, 0.5, 0.9999, 1234.5]
    assert list(map(format_cost, costs)) == [
        *("unknown", "$0.00", "$0.00000002", "$0.00306", "$0.50", "$1.00", "$1,234.50")
    ]
    assert format_cost(0.5, partial=True) == "$0.50+"


def test_a_duration_rounds_into_the_next_unit():
    seconds = [0.0004, 0.12, 0.9999, 59.99, 185, 7800, 273600]
    assert list(map(format_duration, seconds)) == [
        *("0.4ms", "120ms", "1.00s", "1m 00s", "3m 05s", "2h 10m", "3d 4h")
    ]


def test_what_a_terminal_would_obey_is_spelled_out():
    assert printable("é\x1b[2J\x9b\r\n\u202e\ud800") == r"é\x1b[2J\x9b\r\n\u202e\ud800"
