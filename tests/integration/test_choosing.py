"""A choice in the service's queue, and in a command."""

from contextlib import nullcontext

import pytest

import inferwatch
from bench.experiments.choose.request import ChooseRequest
from bench.history.report_request import ReportRequest
from bench.spec.errors import InputError
from tests.support.helpers import client_of, eventually, started


def test_the_queue_measures_the_options_that_work_and_reports_the_other(home):
    with started(home) as service:
        options = ["speed=100", {"speed": 200}, "then=fail"]
        found = client_of(service, "api").choose("stub", options=options, max_rounds=2, right="1101", text="it broke")
    slow, fast, broken = found.options
    assert [[round(figure.value, 2) for figure in each.results] for each in (slow, fast)] == [[100, 0.75], [200, 0.75]]
    assert (slow.on_frontier, slow.beaten_by, fast.on_frontier) == (False, ["speed=200"], True)
    assert (broken.on_frontier, broken.error) == (False, "Its run of stub failed. it broke")


@pytest.mark.parametrize("has_service", [False, True])
def test_an_option_that_needs_too_many_gpus_is_reported_and_the_rest_go_on(home, has_service):
    with started(home) if has_service else nullcontext() as service:
        client = client_of(service) if service else inferwatch.connect(home=home.path)
        fits, large = client.choose("stub", options=["device=cpu", "device=cuda gpus=64"], max_rounds=2).options
    assert (fits.on_frontier, fits.error, len(fits.run_ids)) == (True, None, 2)
    assert (large.results, "needs 64 NVIDIA GPUs" in large.error, len(large.run_ids)) == ([], True, 1)


def test_a_choice_that_is_cancelled_says_so_and_has_no_page_until_then(home, tmp_path):
    with started(home) as service:
        client = client_of(service)
        request = ChooseRequest(["stub"], ["speed=1", "speed=2"], {"wait_for": str(tmp_path / "never")})
        experiment_id = client.start_experiment(request).experiment_id
        eventually(lambda: "Round 1 of at most 10: stub on speed=" in client.get_experiment(experiment_id).progress)
        with pytest.raises(InputError, match="no choice that has ended"):
            client.report(ReportRequest(choice=experiment_id))
        assert client.cancel_experiment(experiment_id).finding["error"] == "It was cancelled."
