"""`import inferwatch`: on a data directory alone, beside its service, and through the service's address."""

import signal
import subprocess
import sys
from contextlib import nullcontext

import pandas as pd
import pytest

import inferwatch
from bench.config.data_dir import Home
from tests.support.helpers import PROGRAM, eventually, serving


@pytest.fixture(scope="module", params=["alone", "beside the service", "by address"])
def client(request, tmp_path_factory):
    home = Home.open(tmp_path_factory.mktemp("client") / "home")
    with nullcontext((None, "")) if request.param == "alone" else serving(home) as (_, url):
        yield inferwatch.connect(url) if request.param == "by address" else inferwatch.connect(home=home.path)


@pytest.fixture(scope="module")
def run(client):
    return client.run("stub", speed=42, size=7, labels={"pr": "7"})


def test_a_run_is_returned_with_its_results(run):
    assert (run.status, [(each.metric, each.value, each.unit) for each in run.results]) == (
        "succeeded",
        [("speed", 42, "units/s")],
    )


def test_a_run_can_be_read_again(client, run):
    assert client.get_run(run.run_id) == client.wait(run.run_id) == run


def test_runs_are_listed_by_a_search(client, run):
    assert [(each.run_id, each.labels) for each in client.runs(search="pr=7")] == [(run.run_id, {"pr": "7"})]
    assert client.runs(benchmark="another") == []


def test_a_result_leads_to_its_series(client, run):
    series = client.series(run.results[0].series_id)
    assert (series.metric, [(point.run_id, point.value) for point in series.points]) == ("speed", [(run.run_id, 42)])


def test_a_query_gives_a_frame_with_real_types(client, run):
    frame = client.sql(
        f"SELECT started_at, value, n, NULL::DOUBLE AS x, params FROM results WHERE run_id = '{run.run_id}'"
    )
    assert abs(frame.started_at[0] - pd.Timestamp.now("UTC")) < pd.Timedelta(hours=1)
    assert ([str(each) for each in frame.dtypes[1:4]], frame.params[0]) == (["float64", "int64", "float64"], {})


def test_a_frame_is_never_cut_in_silence(client):
    with pytest.raises(inferwatch.InputError, match="over 100,000 rows"):
        client.sql("FROM range(100001)")


def test_a_wrong_setting_is_explained(client):
    with pytest.raises(inferwatch.InputError, match="Did you mean 'speed'"):
        client.run("stub", sped=1)


def test_a_comparison_is_an_experiment_that_can_be_read_again(client):
    found = client.compare("stub", candidate={"speed": 50}, max_pairs=2)
    experiment = client.get_experiment(found.experiment_id)
    assert (found.verdict, found.passed, round(found.rows[0].candidate)) == ("worse", False, 50)
    assert (experiment.finding, experiment.run_ids) == (inferwatch.to_json(found), found.run_ids)


def test_a_schedule_is_saved_run_by_its_name_and_removed(client):
    saved = client.save_schedule(inferwatch.SavedSchedule("leap", "stub", "0 2 29 2 *", {"speed": "55", "size": 9}))
    assert (client.saved_schedules(), saved.settings) == ([saved], {"speed": 55, "size": 9})
    run = client.run("leap")
    assert (run.benchmark, run.results[0].value) == ("leap", 55)
    client.remove_schedule("leap")
    assert "leap" not in [each.name for each in client.benchmarks().benchmarks]


def test_one_client_follows_a_service_that_comes_and_goes(home):
    client = inferwatch.connect(home=home.path)
    with pytest.raises(inferwatch.RunError, match="No service is running"):
        client.submit("stub")
    with serving(home):
        failed = client.wait(client.submit("stub", speed=5))
        (alert,), (incident,) = client.alerts(), client.incidents()
        assert client.decide(incident.incident_id, "note", "seen", revision=0) == client.get_incident(alert.alert_id)
        with pytest.raises(inferwatch.Conflict, match="seen"):
            client.triage(alert.alert_id, "noise", revision=0)
    assert alert.run_id == failed.run_id
    assert client.triage(alert.alert_id, "accept", "as planned").state == "accepted"


def test_importing_it_loads_no_heavy_library():
    script = "import inferwatch, sys; print({'torch', 'duckdb', 'pandas', 'scipy', 'streamlit'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "lost")])
def test_a_comparison_whose_command_is_stopped_does_not_stay_running(home, ending, status):
    command = [*PROGRAM, "--home", home.path, "compare", "stub", "--set=wait_for=/never", "--candidate=speed=1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: any("Waiting as" in log.read_text() for log in home.path.glob("logs/*")))
        process.send_signal(ending)
    assert [each.status for each in inferwatch.connect(home=home.path).experiments()] == [status]
