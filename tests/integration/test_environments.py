"""Environments, matrices, and a config that changes under a running service."""

import json
import re
import sys
import venv
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.config.data_dir import Home
from bench.runner.locks import reserve
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.spec.errors import InputError
from bench.spec.quantities import parse_duration, parse_percent
from storage.masking.shapes import HASH
from storage.queries import runs
from storage.records import now
from tests.support import stub
from tests.support.helpers import (
    client_of,
    configured,
    ended,
    enqueue,
    eventually,
    in_process,
    inferwatch,
    is_alive,
    started,
)
from tests.support.repositories import git

STUB = '[benchmarks.b]\nsuite = "stub"\n'


@pytest.fixture
def checkout(home):
    (folder := home.path / "code").mkdir()
    git(folder, "init", "--initial-branch", "master")
    (folder / "file").write_text("1")
    git(folder, "add", "file")
    git(folder, "commit", "-m", "First")
    return folder


def run_in(home, table, origin="cli", commit=None, **settings):
    with started(home, configured(home, f"[environments.e]\n{table}")) as service:
        request = RunRequest("stub", settings={"environment": "e", **settings}, commit=commit)
        run = ended(service, enqueue(service, request, origin))
        return run, client_of(service).log(run.run_id)


def test_a_python_without_inferwatch_runs_a_suite_with_its_own_packages_only(home):
    venv.create(home.path / "bare", symlinks=True)
    (site,) = home.path.glob("bare/lib/python*/site-packages")
    for name in Path(numpy.__file__).parent.parent.glob("numpy*"):
        if name.name.startswith("numpy_"):
            continue
        (site / name.name).symlink_to(name)
    (site / "tests" / "support").mkdir(parents=True)
    (site / "tests" / "support" / "stub.py").symlink_to(stub.__file__)
    run, _ = run_in(home, 'python = "bare/bin/python"\nprepare = "python -c \'import sys; print(sys.prefix)\' > seen"')
    assert (run.status, run.error) == ("succeeded", None)
    assert run.facts["packages"] == {"numpy": numpy.__version__}
    assert (home.path / "seen").read_text().strip() == str(home.path / "bare")


@pytest.fixture(scope="module")
def with_variables(tmp_path_factory):
    """A run in an environment whose variables hold secrets, which its preparing command prints."""
    home = Home.open(tmp_path_factory.mktemp("variables") / "home")
    variables = '{ STUB_FACTOR = "$HALF", HF_TOKEN = "hunter22", INDEX = "https://me:letmein@example.com" }'
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HALF", "0.5")
        run, log = run_in(home, f'variables = {variables}\nprepare = "echo $HF_TOKEN $INDEX Bearer abc123"')
    return SimpleNamespace(home=home, run=run, log=log)


def test_variables_reach_the_run(with_variables):
    done = in_process(with_variables.home, "sql", "SELECT value, environment FROM results", "--format", "json")
    assert json.loads(done.stdout) == [{"value": 50, "environment": "e"}]


def test_a_variable_is_a_fact_as_it_was_written(with_variables):
    assert with_variables.run.facts["STUB_FACTOR"] == "$HALF"


def test_a_secret_variable_is_a_fact_as_its_hash(with_variables):
    assert HASH.fullmatch(with_variables.run.facts["HF_TOKEN"])


def test_secret_variables_are_masked_in_the_log(with_variables):
    assert "prepare | *** https://***@example.com" in with_variables.log


@pytest.mark.parametrize("secret", ["hunter22", "letmein", "abc123"])
def test_a_stored_run_holds_no_secret_of_its_environment(with_variables, secret):
    assert secret not in repr(with_variables.run)


COMMITTING = 'checkout = "code"\nprepare = "git -c user.name=t -c user.email=t@example.com commit --allow-empty -m x"'


def with_its_rerun(home, table):
    """A scheduled run that was disturbed, and the run that the service makes in its place."""
    benchmark = f'{STUB}settings = {{ environment = "e", then = "disturb" }}\n'
    with started(home, configured(home, f"{benchmark}[environments.e]\n{table}")) as service:
        first = ended(service, enqueue(service, RunRequest(benchmark="b"), "schedule"))
        service.watch(now() + timedelta(hours=2))
        return first, ended(service, client_of(service).experiments()[0].run_ids[0])


def test_a_new_commit_stays_on_the_trend(home, checkout):
    first, second = (run_in(home, COMMITTING, origin)[0] for origin in ("cli", "schedule"))
    assert first.commit != second.commit == git(checkout, "rev-parse", "HEAD")
    assert (first.workload_id, first.branch, first.facts["checkout_branch"]) == (second.workload_id, "main", "master")


def test_a_rerun_does_not_prepare(home, checkout):
    first, rerun = with_its_rerun(home, COMMITTING)
    assert first.commit == rerun.commit == git(checkout, "rev-parse", "HEAD")


def test_a_rerun_prepares_if_another_environment_may_have_replaced_its_software(home):
    with_its_rerun(home, 'prepare = "echo once >> prepared"\n[environments.other]\nprepare = "true"')
    assert (home.path / "prepared").read_text().split() == ["once", "once"]


def test_another_branch_has_its_own_series(home, checkout):
    git(checkout, "switch", "-c", "next")
    (checkout / "file").write_text("2")
    apart, _ = run_in(home, 'checkout = "code"', "schedule")
    assert (apart.branch, "set main_branch" in apart.warnings[0]) == ("next", True)
    assert "uncommitted_changes" in apart.facts


def test_a_detached_commit_outside_main_is_a_branch_run_that_says_so(home, checkout):
    git(checkout, "checkout", "--detach")
    run, _ = run_in(home, COMMITTING)
    assert (run.branch, "does not contain" in run.warnings[0]) == ("detached", True)


def test_a_back_filled_commit_is_not_the_latest(home, checkout):
    newer, _ = run_in(home, COMMITTING)
    git(checkout, "checkout", "HEAD^")
    older, _ = run_in(home, 'checkout = "code"')
    assert (older.workload_id, older.place < newer.place) == (newer.workload_id, True)


def test_uncommitted_changes_are_a_branch_run_unless_main_has_had_them(home, checkout):
    (checkout / "file").write_text("2")
    found = [run_in(home, 'checkout = "code"', origin)[0].branch for origin in ("cli", "schedule", "cli")]
    assert found == ["uncommitted", "main", "main"]


def test_the_changes_that_prepare_makes_stay_on_main(home, checkout):
    table = 'checkout = "code"\nprepare = "echo more >> file"'
    assert [run_in(home, table)[0].branch for _ in range(2)] == ["main", "main"]


def test_a_short_hash_of_the_checkout_is_stored_in_full(home, checkout):
    commit = git(checkout, "rev-parse", "HEAD")
    assert run_in(home, 'checkout = "code"', commit=commit[:7])[0].commit == commit


def test_another_commit_than_the_checkouts_is_not_queued(home, checkout):
    with pytest.raises(InputError, match="the commit abcdef0 was given"):
        run_in(home, 'checkout = "code"', commit="abcdef0")


def test_a_commit_that_prepare_leaves_behind_fails_before_the_measurement(home, checkout):
    run, log = run_in(home, COMMITTING, commit=git(checkout, "rev-parse", "HEAD"))
    assert (run.status, "nothing was measured" in run.error, "hello" in log) == ("failed", True, False)


def test_the_declared_main_branch_counts_as_main(home, checkout):
    git(checkout, "switch", "-c", "next")
    assert run_in(home, 'checkout = "code"\nmain_branch = "next"')[0].branch == "main"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('prepare = "echo no such remote; exit 7"', "Preparing e failed.*no such remote.*status 7"),
        ('prepare = "sleep 60"\nprepare_timeout_s = 1', "Raise prepare_timeout_s"),
        ('python = "gone/python"', "gone/python failed .No such file"),
        ('python = "true"', "true is no Python"),
        ('checkout = "logs"', "must be a git checkout"),
        ('checkout = "gone"\nprepare = "true"', "is no folder"),
    ],
)
def test_a_broken_environment_fails_its_run_with_the_cause(home, table, message):
    run, _ = run_in(home, table)
    assert run.status == "failed"
    assert re.search(message, run.error, re.DOTALL)


def test_cancelling_ends_the_preparing_command(home):
    config = configured(home, '[environments.e]\nprepare = "echo $$ > pid.new; mv pid.new pid; exec sleep 60"')
    with started(home, config) as service:
        run_id = enqueue(service, RunRequest("stub", settings={"environment": "e"}), "cli")
        eventually((home.path / "pid").exists)
        service.cancel(run_id)
        assert ended(service, run_id).status == "cancelled"
        assert not is_alive(int((home.path / "pid").read_text()))


def test_an_environment_that_is_prepared_takes_one_run_at_a_time(home):
    text = f'[environments.e]\npython = "{sys.executable}"\nprepare = "true"\n'
    config = configured(home, text + '[servers.a]\nurl = "a.example"\n[servers.b]\nurl = "b.example"')
    specs = [resolve(RunRequest("throughput", settings={"server": s, "environment": "e"}), config, "cli") for s in "ab"]
    first, second = (reserve([spec.resources], []) for spec in specs)
    first.release()
    assert second.reason == "Waiting for the environment e: another run has it"


MATRIX = (
    f'[environments.e]\n{STUB}schedule = "@daily"\n'
    'matrix = { environment = ["", "e"], model = ["org/small", "org/large"], size = [1] }'
)
CELLS = [f"b.{environment}.{model}.size-1" for environment in ("default", "e") for model in ("small", "large")]


def test_a_matrix_is_a_benchmark_for_each_cell(home):
    assert list(configured(home, MATRIX).declared) == CELLS


def test_running_a_matrix_runs_each_cell_on_a_series_of_its_own(home):
    home.config.write_text(MATRIX)
    reports = json.loads(inferwatch(home, "run", "b", "--json").stdout)
    assert [(each["benchmark"], each["status"]) for each in reports] == [(name, "succeeded") for name in CELLS]
    assert "4" in in_process(home, "sql", "SELECT count(DISTINCT series_id) FROM results").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[environments.e]\npyton = 'x'", "Did you mean 'python'"),
        ("[environments.e]\nvariables = { CUDA_VISIBLE_DEVICES = 1 }", "Use gpus instead"),
        ("[environments.e]\nvariables = ['A=1']", "variables must be a table"),
        ("[environments.e]\nmain_branch = 'x'", "Add checkout"),
        (STUB + "settings = { environment = 'e' }", r"Add \[environments.e\]"),
        (STUB + "matrix = { revision = ['a', 'b'] }", "would share one trend"),
        (STUB + "matrix = { size = 2 }", "size must be a list"),
        (STUB + "matrix = { size = [1, 1] }", "List each value once"),
        (STUB + "matrix = { size = [1, 'x'] }", "b.x: size must be a whole number"),
        (STUB + "matrix = { size = [1] }\nsettings = { size = 2 }", "in settings too"),
        (STUB + "matrix = { size = [1] }\n[benchmarks.'b.size-1']\nsuite = 'stub'", "is taken"),
        ("min_change = 5", 'such as "5%"'),
        (STUB + "min_change = { sped = '5%' }", "Did you mean 'speed'"),
        ("confirm = { gap = 60 }", "gap must be a time"),
        ("confirm = { runs_per_day = -1 }", "whole number from 0"),
        ("dashboard_url = 'localhost'", "such as"),
    ],
)
def test_a_mistake_names_the_fix(home, text, message):
    with pytest.raises(InputError, match=message):
        configured(home, text)


@given(st.integers(1, 9999))
def test_a_percentage_is_read_exactly(number):
    assert parse_percent("x", f"{number / 100}%") == pytest.approx(number / 10_000)


@given(st.integers(1, 9999))
def test_a_duration_is_read_exactly(number):
    assert parse_duration("x", f"{number}m").total_seconds() == 60 * number


@pytest.mark.parametrize("parse", [parse_percent, parse_duration])
@given(st.text(max_size=6))
def test_a_quantity_with_a_minus_sign_is_refused(parse, junk):
    with pytest.raises(InputError):
        parse("x", f"-{junk}")


@pytest.fixture(scope="module")
def edits(tmp_path_factory):
    """The state of one running service after each edit of its config."""
    home, states = Home.open(tmp_path_factory.mktemp("edits") / "home"), {}

    def scheduled():
        return [benchmark.name for benchmark, _ in service.scheduler.schedules]

    def after_a_run():
        run = ended(service, enqueue(service, RunRequest(benchmark="b"), "api"))
        return SimpleNamespace(status=run.status, scheduled=scheduled(), error=service.config_error)

    with started(home, configured(home, "")) as service:
        home.config.write_text(f'[environments.e]\n{STUB}schedule = "@yearly"\nsettings = {{ environment = "e" }}')
        states["changed"] = after_a_run()
        home.config.write_text("[benchmarks.b")
        states["broken"] = after_a_run()
        home.config.unlink()
        states["deleted"] = after_a_run()
        home.config.write_text("")
        eventually(lambda: not scheduled())
        states["mended"] = SimpleNamespace(error=service.config_error, runs=runs.recent(service.db, 9))
    return states


def test_a_changed_config_is_picked_up(edits):
    assert (edits["changed"].status, edits["changed"].scheduled) == ("succeeded", ["b"])


@pytest.mark.parametrize("edit", ["broken", "deleted"])
def test_an_unreadable_config_leaves_the_old_one_in_use(edits, edit):
    assert (edits[edit].status, edits[edit].scheduled) == ("succeeded", ["b"])


@pytest.mark.parametrize(("before", "edit"), [("changed", "broken"), ("broken", "deleted")])
def test_each_fault_of_the_config_has_its_own_error(edits, before, edit):
    assert edits[edit].error not in (None, edits[before].error)


def test_a_mended_config_clears_the_error(edits):
    assert edits["mended"].error is None


def test_editing_the_config_starts_no_run(edits):
    assert len(edits["mended"].runs) == 3
