"""Comparisons of stored runs, and the commands `compare` and `check`."""

import json
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

from bench.config.data_dir import Home
from bench.experiments.compare.historical import compare_stored
from bench.spec.errors import InputError
from storage.database import Database
from tests.support.helpers import (
    NO_CONFIG,
    in_process,
    inferwatch,
    serving,
    store_run,
)
from tests.support.mock_server import mock_server

CONFIG = """\
[environments.fast]
[environments.slow]
variables = { STUB_FACTOR = 0.8 }
[environments.upgraded]
prepare = "true"
[benchmarks.b]
suite = "stub"
matrix = { environment = ["fast", "slow"] }
"""


def verdict_on(db, *compared):
    return compare_stored(db, [run.run_id for run in compared], "5%", NO_CONFIG).verdict


def history(db, speeds):
    return [store_run(db, night, speed=speed) for night, speed in enumerate(speeds)]


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """A database and its runs: nine steady nights, then one that is 10% slower. Tests add only runs of a branch."""
    with closing(Database(tmp_path_factory.mktemp("quiet"))) as db:
        yield db, history(db, [100, 100.5, 99.5] * 3 + [90])


def test_two_stored_runs_without_a_history_get_no_verdict(db):
    assert verdict_on(db, *history(db, [100, 50])) == "inconclusive"


def test_a_drop_beyond_the_spread_of_its_series_is_worse(quiet):
    db, stored = quiet
    assert verdict_on(db, stored[0], stored[-1]) == "worse"


def test_the_same_drop_on_a_noisy_series_gets_no_verdict(db):
    stored = history(db, [100, 110, 91] * 3 + [90])
    assert verdict_on(db, stored[0], stored[-1]) == "inconclusive"


def test_two_close_runs_of_a_quiet_series_are_the_same(quiet):
    db, stored = quiet
    assert verdict_on(db, stored[0], stored[1]) == "same"


@pytest.mark.parametrize(("speed", "verdict"), [(80, "worse"), (100, "same"), (120, "better")])
def test_a_run_of_a_branch_is_judged_against_main(quiet, speed, verdict):
    db, _ = quiet
    assert verdict_on(db, store_run(db, 9, speed=speed, branch="pr")) == verdict


def test_a_disturbed_run_of_a_branch_gets_no_verdict(quiet):
    db, _ = quiet
    assert verdict_on(db, store_run(db, 9, speed=50, branch="pr", then="disturb")) == "inconclusive"


def test_work_that_main_never_ran_gets_no_verdict(quiet):
    db, _ = quiet
    assert verdict_on(db, store_run(db, 9, size=4, branch="pr")) == "inconclusive"


def test_an_unknown_run_is_named(quiet):
    db, _ = quiet
    with pytest.raises(InputError, match="no run 'x'"):
        compare_stored(db, ["x"], "5%", NO_CONFIG)


def test_a_run_is_checked_against_the_level_that_main_has_now(db):
    for night, speed in enumerate([100, 101, 99] * 2 + [150, 151, 149] * 2):
        store_run(db, night, speed=speed)
    found = compare_stored(db, [store_run(db, 20, speed=125, branch="pr").run_id], "5%", NO_CONFIG)
    assert (found.verdict, round(found.rows[0].baseline)) == ("worse", 150)


def test_a_run_is_not_blamed_for_a_move_that_main_has_just_made(db):
    for night, speed in enumerate([100, 101, 99] * 3 + [70]):
        store_run(db, night, speed=speed)
    found = compare_stored(db, [store_run(db, 20, speed=70, branch="pr").run_id], "5%", NO_CONFIG)
    assert (found.verdict, "main has just moved" in found.rows[0].reason) == ("inconclusive", True)


def test_two_runs_across_an_unconfirmed_step_say_why_they_cannot_be_told_apart(db):
    stored = [store_run(db, night, speed=speed) for night, speed in enumerate([100, 101, 99] * 2 + [50, 51, 49])]
    pair = [stored[0].run_id, stored[-1].run_id]
    found = compare_stored(db, pair, "5%", NO_CONFIG)
    assert (found.verdict, "seems to have moved" in found.rows[0].reason) == ("inconclusive", True)
    for night, speed in enumerate([50, 51, 49] * 2, len(stored)):
        store_run(db, night, speed=speed)
    assert compare_stored(db, pair, "5%", NO_CONFIG).verdict == "worse"


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """A data directory with no service or history, and two checks in it: of a slower and of a faster candidate."""
    home = Home.open(tmp_path_factory.mktemp("checked") / "home")
    home.config.write_text(CONFIG)
    slower = inferwatch(home, "check", "b", "--baseline", "fast", "--candidate", "slow", "--margin", "5%")
    faster = inferwatch(home, "check", "b", "--baseline", "slow", "--candidate", "fast", "--max-pairs=2")
    return SimpleNamespace(home=home, slower=slower, faster=faster)


def test_check_fails_a_slower_candidate(checks):
    assert checks.slower.returncode == 1


@pytest.mark.parametrize("part", ["### `b`: worse", "-20.0%", "**worse**", "STUB_FACTOR: none → 0.8"])
def test_check_says_what_got_worse(checks, part):
    assert part in checks.slower.stdout


def test_check_passes_a_faster_candidate(checks):
    assert checks.faster.returncode == 0


def test_the_runs_of_a_check_are_no_points_of_a_trend(checks):
    query = "SELECT count(*) AS n, sum(is_point) AS points FROM results"
    assert json.loads(in_process(checks.home, "sql", query, "--format", "json").stdout) == [{"n": 14, "points": 0}]


@pytest.mark.parametrize(
    ("variant", "status", "words"),
    [
        ("then=fail", 1, "A run of the candidate failed"),
        ("speed=5", 1, "speed must be over 10"),
        ("then=disturb", 3, ""),
    ],
)
def test_a_candidate_that_fails_or_is_disturbed_does_not_pass(home, variant, status, words):
    done = in_process(home, "check", "stub", "--candidate", variant, "--max-pairs", "2", "--json")
    assert (done.returncode, json.loads(done.stdout)["passed"], words in done.stdout) == (status, False, True)


def test_environments_that_share_a_python_are_prepared_again_after_each_other(home):
    tables = (f'[environments.{name}]\nprepare = "echo {name} >> prepared"\n' for name in "ab")
    home.config.write_text("".join(tables))
    inferwatch(home, "compare", "stub", "--baseline", "a", "--candidate", "b", "--max-pairs", "3")
    query = "SELECT settings ->> 'environment' AS name FROM runs ORDER BY started_at"
    turns = [row["name"] for row in json.loads(in_process(home, "sql", query, "--format", "json").stdout)]
    assert (home.path / "prepared").read_text().split() == [b for a, b in pairwise(["", *turns]) if a != b]


def test_two_servers_are_compared_beside_a_service_which_also_judges_stored_runs(home):
    with mock_server() as first, mock_server() as second, serving(home):
        small = ["--set=requests=2", "--set=concurrency=1", "--set=output_tokens=4", "--max-pairs=2", "--json"]
        done = inferwatch(home, "compare", "throughput", "--baseline", first.url, "--candidate", second.url, *small)
        found = json.loads(done.stdout)
        assert {row["metric"] for row in found["rows"]} >= {"output_tokens_per_s", "ttft_ms", "error_rate"}
        again = inferwatch(home, "compare", *found["run_ids"][:2], "--metric", "ttft_ms=9%")
        assert (again.returncode, "inferwatch compare BENCHMARK" in again.stdout) == (3, True)
        assert "margin 9%" in again.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare b", "say what to compare"),
        ("compare b --baseline slw", "Did you mean 'slow'"),
        ("compare b --candidate size=2", "b is a matrix"),
        ("compare stub --candidate size=x", "--candidate: size must be a whole number"),
        ("check stub --candidate size=2 --margin 5", 'such as "5%"'),
        ("check stub --candidate upgraded", "no prepare to undo that"),
        ("check stub --candidate fast --candidate slow", "two of them set environment"),
        ("check stub --baseline size=2 --baseline size=3", "--baseline: two of them set size"),
        ("check stub --candidate size=2 --metric sped", "Did you mean 'speed'"),
        ("check stub --run x", "give either"),
        ("check --run x --candidate slow", "not for stored runs"),
    ],
)
def test_wrong_input_exits_2_with_the_fix(home, arguments, message):
    home.config.write_text(CONFIG)
    done = in_process(home, *arguments.split())
    assert (done.returncode, message in done.stderr) == (2, True)
