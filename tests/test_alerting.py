import random
from itertools import count

import pytest

from bench.analysis import Change
from bench.service.alerting import _is_regression
from bench.spec.registry import load_suite
from storage import history
from storage.sandbox import run_query
from tests.helpers import store_run


@pytest.fixture
def nights(db):
    """Stores a run for each of the next nights, at about that speed."""
    numbers, rng = count(), random.Random(0)
    return lambda n, speed, **more: [
        store_run(db, next(numbers), speed=speed + rng.gauss(0, 0.3), **more) for _ in range(n)
    ]


def alerts(db):
    return run_query(
        db.snapshot(), "SELECT kind, state, run_id, round(change_pct) FROM alerts ORDER BY started_at"
    ).rows


def test_a_lasting_slowdown_is_one_alert_until_it_recovers(db, nights):
    nights(8, 100)
    first, _ = nights(2, 80)
    assert alerts(db) == []
    nights(4, 80)
    assert alerts(db) == [["regression", "suspected", first.run_id, -20]]
    nights(4, 100)
    assert alerts(db) == [["regression", "recovered", first.run_id, -20]]


@pytest.mark.parametrize(
    "later",
    [
        {"speed": 130},
        {"speed": 98},
        {"speed": 60, "then": "disturb"},
        {"speed": 60, "size": 2},
        {"speed": 5, "branch": "x"},
    ],
)
def test_gains_small_steps_disturbed_runs_other_work_and_branches_raise_nothing(db, nights, later):
    nights(8, 100)
    nights(4, **later)
    assert alerts(db) == []


def test_a_failed_check_keeps_its_point_and_raises_one_alert(db, nights):
    first, _ = nights(2, 5)
    (alert,) = history.open_alerts(db)
    assert (first.status, alert.kind, alert.run_id) == ("succeeded", "check", first.run_id)
    assert len(history.points(db, alert.series_id)) == 2
    nights(1, 100)
    assert alerts(db) == [["check", "recovered", first.run_id, None]]


def test_a_scheduled_run_says_which_setting_started_a_new_series(nights):
    assert nights(2, 100)[1].warnings == []
    assert "size went from 1 to 2" in nights(1, 100, size=2)[0].warnings[0]


@pytest.mark.parametrize(("before", "after", "bad"), [(1e-7, 1e-5, False), (0.1, 0.3, False), (1e-5, 0.1, True)])
def test_drift_is_judged_by_its_order_of_magnitude(before, after, bad):
    assert _is_regression(Change(9, before, after), load_suite("numerics").metric("max_logprob_drift")) == bad
