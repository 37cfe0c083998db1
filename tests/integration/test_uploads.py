"""How long the service keeps an uploaded file."""

import os
from dataclasses import replace
from datetime import timedelta
from io import BytesIO

import pytest

from bench.config import uploads
from bench.history.record import record
from bench.history.retention import prune, remove_uploads
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from storage.queries import runs
from storage.records import now
from tests.support.helpers import NO_CONFIG, configured


def uploaded(service, days_ago=0):
    path = uploads.store(service.home, "a.txt", BytesIO(b"Hello"))
    os.utime(path, (moment := (now() - timedelta(days=days_ago, seconds=1)).timestamp(), moment))
    return path


def queued(service, path, **settings):
    request = RunRequest("throughput", settings={"url": "localhost:1", "prompts": str(path), **settings})
    return runs.find(service.db, *service.queue.submit(request, "cli"))


@pytest.mark.parametrize("keep_text", [True, False])
def test_an_upload_outlasts_its_run_only_with_keep_text(service, keep_text):
    service.active.end(queued(service, path := uploaded(service), keep_text=keep_text), Outcome("failed", "No."))
    assert path.exists() == keep_text


def test_an_upload_stays_while_another_run_waits_for_it(service):
    first, _ = (queued(service, path := uploaded(service), keep_text=False, seed=seed) for seed in (1, 2))
    service.active.end(first, Outcome("failed", "No."))
    assert path.exists()


def test_an_upload_that_is_gone_is_asked_for_again(service):
    service.active.end(queued(service, path := uploaded(service), keep_text=False), Outcome("failed", "No."))
    with pytest.raises(InputError, match="Upload the file again"):
        queued(service, path)
    uploads.store(service.home, "a.txt", BytesIO(b"Hello"))
    remove_uploads(service.db, service.home, NO_CONFIG)
    assert path.exists()


@pytest.mark.parametrize(("days_ago", "is_declared", "stays"), [(1, False, True), (8, False, False), (8, True, True)])
def test_an_upload_that_nothing_names_is_removed_after_a_week(service, days_ago, is_declared, stays):
    path = uploaded(service, days_ago)
    declared = f'[benchmarks.b]\nsuite = "throughput"\nsettings = {{ url = "localhost:1", prompts = "{path}" }}'
    remove_uploads(service.db, service.home, configured(service.home, declared) if is_declared else NO_CONFIG)
    assert path.exists() == stays


@pytest.mark.parametrize(("keep_days", "stays"), [(60, True), (10, False)])
def test_pruning_removes_an_upload_with_the_raw_records_of_its_last_run(service, keep_days, stays):
    run = queued(service, path := uploaded(service, 40))
    record(service.db, replace(run, queued_at=now() - timedelta(days=30)), Outcome("failed", "No."))
    prune(service.db, service.home, NO_CONFIG, keep_days)
    assert path.exists() == stays
