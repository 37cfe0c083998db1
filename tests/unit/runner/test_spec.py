"""A run's spec on its way to a worker, as JSON."""

from dataclasses import replace

import pytest

from bench.runner.spec import Resources, RunSpec
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.spec.environments import Environment
from bench.spec.needs import Needs
from bench.spec.servers import Server
from tests.support.helpers import NO_CONFIG

RESOURCES = Resources(
    Environment(name="nightly", python="venv/bin/python", prepare="make", variables={"A": "$B"}, folder="/code"),
    Server(name="drafting", launch="serve --port {port}", gpus=2, hours="22:00-06:00", zone="Asia/Tokyo"),
    Server(name="plain", url="http://127.0.0.1:2", api_key_env="PLAIN_KEY", max_concurrency=4),
    gpus=2,
    requires_gpus=True,
)


def spec_of(suite, **settings):
    return resolve(RunRequest(suite, settings=settings), NO_CONFIG, "cli")


@pytest.fixture
def served():
    """A spec with two servers and an environment. Only `companions` is at its default."""
    return replace(
        spec_of("speculative", url="127.0.0.1:1", baseline_url="127.0.0.1:2", concurrency=[1, 4]),
        resources=RESOURCES,
        needs=Needs(gpu="H100", memory_gb=64.0, tags=("lab", "quiet")),
        origin="api",
        purpose="experiment",
        experiment_id="id",
        labels={"arm": "candidate"},
        commit="abc",
        branch="next",
        confined=True,
        prepare=False,
        keep_server=True,
        inputs={"prompts": [{"id": "1", "prompt": "naïve 😀"}]},
    )


def test_a_spec_without_a_server_survives_json():
    spec = spec_of("stub", size=2)
    assert RunSpec.from_json(spec.to_json()) == spec


def test_a_spec_with_a_server_a_baseline_and_an_environment_survives_json(served):
    assert RunSpec.from_json(served.to_json()) == served


def test_companions_survive_json_in_their_order(served):
    spec = replace(served, companions=(served, spec_of("stub")))
    assert RunSpec.from_json(spec.to_json()) == spec
