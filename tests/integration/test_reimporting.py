"""Files that meet what is stored: the same runs again, other zones and units, and what earlier releases stored."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from bench.importers import dates
from bench.importers.results import metrics, plain_csv
from storage.queries import alerts
from tests.support.result_files import take, vllm

BERLIN = ZoneInfo("Europe/Berlin")
HEADER = "timestamp,benchmark,metric,value"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results"


def hourly(values, start=0, metric="ttft_ms"):
    """Without a zone, through the night in which summer time begins."""
    first = datetime(2026, 3, 28, 23)  # noqa: DTZ001
    rows = (f"{first + timedelta(hours=hour)},chat,{metric},{value}\n" for hour, value in enumerate(values, start))
    return f"{HEADER}\n{''.join(rows)}"


def logged(prompt_speed, output_speed):
    rows = f"| small | 99 | pp512 | {prompt_speed} ± 0.3 |\n| small | 99 | tg128 | {output_speed} ± 0.1 |\n"
    return f"| model | ngl | test | t/s |\n{rows}\nbuild: abc123 (1)\n"


def test_a_grown_file_adds_only_its_new_run_in_another_zone(db, file):
    values = [100] * 7  # so that only their times tell the runs apart
    take(db, file, hourly(values[:-1]))
    found = take(db, file, hourly(values), zone=BERLIN)
    assert (found["runs"], found["known_results"], found["shifted_runs"]) == (1, 6, 6)


def test_a_tools_run_is_known_in_another_zone(db, file):
    take(db, file, vllm())
    assert take(db, file, zone=ZoneInfo("Asia/Kolkata"))["results"] == 0


def test_the_same_figure_an_hour_later_is_another_run(db, file):
    take(db, file, hourly([100]))
    assert take(db, file, hourly([100], start=1))["runs"] == 1


@pytest.mark.parametrize("zone", [UTC, ZoneInfo("America/New_York")])
def test_runs_whose_ids_held_their_zone_are_not_doubled(db, file, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dates, "LOCAL", "unmarked")
        take(db, file, hourly(range(100, 106)))
    assert take(db, file, hourly(range(100, 107)), zone=zone)["runs"] == 1


@pytest.mark.parametrize("second", [logged(74.8, 4.17), logged(61.2, 5.01)], ids=["same output", "same prompt"])
def test_runs_that_share_one_figure_are_two_runs(db, file, second):
    night = datetime(2026, 3, 4, tzinfo=UTC)
    take(db, file, logged(61.2, 4.17), date=night)
    assert [take(db, file, second, date=night)["results"] for _ in range(2)] == [2, 0]


def test_a_later_file_is_converted_into_the_stored_unit(db, file):
    take(db, file, f"{HEADER},unit\n2026-03-01,chat,wait,2,s\n")
    take(db, file, f"{HEADER},unit\n2026-03-02,chat,wait,2500,ms\n")
    assert db.rows("SELECT list(value ORDER BY value) AS own, unit FROM results GROUP BY series_id, unit") == [
        {"own": [2, 2.5], "unit": "s"}
    ]


def test_a_series_without_a_unit_goes_on_in_the_unit_of_its_name(db, file):
    take(db, file, f"{HEADER}\n2026-03-01,chat,wait_s,2\n")
    take(db, file, f"{HEADER},unit\n2026-03-02,chat,wait_s,2500,ms\n")
    assert db.rows("SELECT list(value ORDER BY value) AS own FROM results GROUP BY series_id") == [{"own": [2, 2.5]}]


def test_a_units_column_that_was_stored_as_a_parameter_keeps_its_series(db, file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_csv, "UNIT", ("unit",))
        take(db, file, f"{HEADER},units\n2026-03-01,chat,ttft_ms,85,ms\n")
    assert take(db, file, f"{HEADER},units\n2026-03-02,chat,ttft_ms,86,ms\n")["joined_series"] == 1


def test_a_stored_direction_is_not_asked_for_again(db, file):
    take(db, file, hourly([1], metric="score"), better={"score": "higher"})
    assert take(db, file, hourly([2], start=1, metric="score"))["joined_series"] == 1


def test_errors_that_were_stored_as_better_when_higher_become_a_regression(db, file):
    rows = "".join(
        f"2026-03-{day:02},chat,errors_per_s,{(1 if day < 15 else 9) + day % 3 / 50}\n" for day in range(1, 25)
    )
    take(db, file, f"{HEADER}\n{rows}", better={"errors_per_s": "higher"})
    assert take(db, file)["turned"] == ["errors_per_s"]
    assert [(alert.kind, alert.state) for alert in alerts.still_open(db)] == [("regression", "confirmed")]


def test_a_benchmark_that_was_stored_with_a_decomposed_accent_keeps_its_series(db, file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "tidy", str.strip)
        take(db, file, hourly([100]).replace("chat", "cafe\u0301"))
    found = take(db, file, hourly([100, 101]).replace("chat", "cafe\u0301"))
    assert (found["runs"], found["series"]) == (1, 0)


@pytest.mark.parametrize(
    ("column", "earlier"), [("stddev", {"parameters": ("stddev",)}), ("key", {"ignored": ("key",)})], ids=str
)
def test_runs_whose_column_was_read_otherwise_are_not_doubled(db, file, column, earlier):
    first = take(
        db, file, f"{HEADER},{column}\n2026-03-01,chat,ttft_ms,50,2\n2026-03-01,chat,ttft_ms,400,9\n", **earlier
    )
    again = take(db, file)
    assert (again["results"], again["misread_by"]) == (0, [first["id"]])


def test_runs_whose_parameter_had_lost_its_thousands_are_not_doubled(db, file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_csv, "without_groups", lambda text, _: text)
        first = take(db, file, "date;benchmark;metric;value;size\n2026-03-01;chat;ttft_ms;85,5;1.500\n")
    assert take(db, file)["misread_by"] == [first["id"]]


def test_another_point_with_the_same_time_and_value_is_added(db, file):
    take(db, file, f"{HEADER},users\n2026-03-01,chat,error_rate,0,1\n")
    assert take(db, file, f"{HEADER},users\n2026-03-01,chat,error_rate,0,1000\n")["results"] == 1
