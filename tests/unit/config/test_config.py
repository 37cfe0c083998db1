"""The config file and its schedules."""

import re
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.config.benchmarks import Benchmark
from bench.config.cron import Cron
from bench.config.load import load_config, write_first_config
from bench.config.reload import LiveConfig
from bench.scheduling.scheduler import Scheduler
from bench.service.service import Service
from bench.spec.errors import InputError
from storage.queries import queue, schedules
from tests.support.helpers import NO_CONFIG, configured, started

BERLIN = ZoneInfo("Europe/Berlin")
HEAD = '[benchmarks.mine]\nsuite = "numerics"\n'


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def slots(line, start, count, zone=BERLIN):
    found = [utc(start)]
    for _ in range(count):
        found.append(Cron.parse(line, zone).next_after(found[-1]))
    return [f"{slot:%m-%d %H:%M}" for slot in found[1:]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timezon = 'UTC'", "unknown key 'timezon'. Did you mean 'timezone'"),
        ("timezone = 'Europe/Berln'", "Did you mean 'Europe/Berlin'"),
        ("timezone = 2", "timezone must be text"),
        ("gpus = 2", "list of device indices"),
        ("gpus = [true]", "list of device indices"),
        ("zone = 'UTC'", "unknown key 'zone'"),
        ("retries = '2'", "retries must be a whole number from 0 to 10; got '2'"),
        ("confirm = { runs_per_day = 49 }", "confirm: runs_per_day must be a whole number from 0 to 48"),
        (HEAD + "settings = { environment = 'e' }\n[environment.e]", "Did you mean 'environments'"),
        ("a = b", "not valid TOML.*line 1"),
        ("[benchmarks]\nsuite = 'numerics'", "inside a named table"),
        ("[benchmarks.mine]", "suite is missing"),
        ("[benchmarks.mine]\nsuite = 'numeric'", "Did you mean 'numerics'"),
        (HEAD + "cases = 3", r"\[benchmarks.mine\]: unknown key 'cases'"),
        (HEAD + "settings = { cases = 'x' }", r"\[benchmarks.mine\]: settings: cases must be a whole number"),
        (HEAD + "settings = { batch_sizes = 64 }", "Set output_tokens above 64"),
        (HEAD + "schedule = '0 25 * * *'", r"\[benchmarks.mine\]: schedule: .*bad hour.*five fields"),
        (HEAD + "schedule = '0 0 2 * * *'", "wrong number of fields"),
        (HEAD + "schedule = '0 0 30 2 *'", "is no cron line"),
    ],
)
def test_a_mistake_names_its_place_and_the_fix(home, text, message):
    home.config.write_text(text)
    with pytest.raises(InputError, match=f"^{re.escape(str(home.config))}: .*{message}"):
        load_config(home.config)


@pytest.mark.parametrize(
    "text",
    [
        "[[servers]]\nlaunch = 'serve --api-key a-password'",
        "[[environments]]\nvariables = { HF_TOKEN = 'a-password' }",
        "dashboard_url = 'htp://me:a-password@localhost'",
        "notify = ['unknown://a-password']",
        "notify = { url = 'json://a-password' }",
        HEAD + "settings = [{ api_key = 'a-password' }]",
        HEAD + "matrix = { model = { api_key = 'a-password' } }",
    ],
)
def test_a_message_repeats_no_secret(home, text):
    with pytest.raises(InputError) as raised:
        configured(home, text)
    assert "a-password" not in str(raised.value)


def test_an_empty_config_has_the_defaults_of_the_constructor(home):
    config = configured(home, "timezone = 'UTC'")
    assert replace(config, starters={}, path=None, text="") == NO_CONFIG


def tables(kind, body, count):
    return "".join(f"[{kind}.n{number}]\n{body}\n" for number in range(count))


PAST_A_LIMIT = {
    "lists": (f"tags = {'[' * 2000}{']' * 2000}", "nested more than 32 deep"),
    "tables": (f"tags = {'{a=' * 2000}1{'}' * 2000}", "nested more than 32 deep"),
    "just too deep": (f"tags = {'[' * 33}{']' * 33}", "nested more than 32 deep"),
    "dotted key": ("a." * 300_000 + "a = 1", "nested more than 32 deep"),
    "quoted header": ("[" + "'a' . " * 100_000 + "a]", "nested more than 32 deep"),
    "decimal": (f"retries = {'9' * 5000}", "more than 64 bits"),
    "hexadecimal": (f"retries = 0x{'f' * 5000}", "more than 64 bits"),
    "size": ("#" * (2 << 20), "over 1 MB"),
    "cells": (tables("benchmarks", f"matrix = {{ size = {list(range(200))} }}", 11), "has 2,200 entries"),
    "servers": (tables("servers", "", 1001), "may have 1,000"),
    "long value": (f"retries = '{'a' * 500_000}'", "retries must be a whole number"),
    "lines in a name": ('[benchmarks."a\\nb"]', "a name has up to"),
}


@pytest.mark.parametrize(("text", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_config_past_a_limit_is_refused_in_one_short_line(home, text, message):
    home.config.write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        load_config(home.config)
    assert re.fullmatch(r".{1,1300}", str(raised.value))


def test_a_running_service_says_once_that_its_config_is_too_deep(home, caplog):
    live = LiveConfig(configured(home, "retries = 1"), lambda config: config, pytest.fail)
    home.config.write_text(PAST_A_LIMIT["lists"][0])
    for _ in range(2):
        live.refresh()
    assert "nested more than 32 deep" in live.error
    assert (live.config.retries, len(caplog.records)) == (1, 1)


def test_the_first_config_has_only_the_starters(home):
    write_first_config(home.config)
    config = load_config(home.config)
    assert not config.declared
    assert {each.suite for each in config.starters.values()} == {
        *("throughput", "speculative", "lookahead", "retrieval", "numerics")
    }


def test_the_examples_in_the_first_config_are_valid(home):
    write_first_config(home.config)
    config = load_config(home.config)
    home.config.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", home.config.read_text()))
    assert load_config(home.config).declared.items() > config.starters.items()


def test_paths_are_relative_to_the_config_and_hub_names_are_left_alone(home):
    (home.path / "local").mkdir()
    home.config.write_text(HEAD + "settings = { model = 'local', tokenizer = 'org/name', prompts = 'p.txt' }")
    expected = {"model": str(home.path / "local"), "tokenizer": "org/name", "prompts": str(home.path / "p.txt")}
    assert load_config(home.config).declared["mine"].settings == expected


def test_weekdays_are_numbered_as_cron_numbers_them():
    assert slots("0 2 * * 1-5", "2026-01-02 12:00", 2) == ["01-05 01:00", "01-06 01:00"]  # from a Friday
    assert slots("0 2 * * 0", "2026-01-02", 1) == slots("0 2 * * 7", "2026-01-02", 1) == ["01-04 01:00"]


def test_a_day_and_a_weekday_mean_either():
    assert slots("0 12 13 * 5", "2026-01-08", 3) == ["01-09 11:00", "01-13 11:00", "01-16 11:00"]


def test_a_nightly_run_happens_once_in_the_nights_when_clocks_change():
    assert slots("30 2 * * *", "2026-03-28", 3) == ["03-28 01:30", "03-29 01:00", "03-30 00:30"]
    assert slots("30 2 * * *", "2026-10-24", 3) == ["10-24 00:30", "10-25 00:30", "10-26 01:30"]


@given(st.integers(0, 59), st.integers(1, 12), st.integers(0, 6), st.integers(0, 500_000))
def test_the_next_slot_equals_that_of_a_search_by_the_minute(minute, every, weekday, offset):
    zone, moment = ZoneInfo("Asia/Kolkata"), utc("2026-01-01") + timedelta(minutes=offset)
    later = ((moment + timedelta(minutes=n)).astimezone(zone) for n in range(1, 11_000))
    expected = next(t for t in later if (t.minute, t.hour % every, t.isoweekday() % 7) == (minute, 0, weekday))
    assert Cron.parse(f"{minute} */{every} * * {weekday}", zone).next_after(moment) == expected


def test_a_slot_fires_once_and_missed_slots_make_one_run(db):
    fired, nightly = [], Benchmark("nightly", "stub", {}, Cron.parse("0 2 * * *", BERLIN))

    def count_at(moment, benchmark=nightly):
        Scheduler(db, [benchmark], fired.append).queue_due(utc(moment))  # a new one, as after a restart
        return len(fired)

    moments = ("01-01 12:00", "01-02 00:59", "01-02 01:00", "01-02 01:00", "01-09 12:00", "01-09 13:00")
    assert [count_at(f"2026-{moment}") for moment in moments] == [0, 0, 1, 1, 2, 2]
    assert count_at("2026-01-09 15:00", replace(nightly, schedule=Cron.parse("@hourly", BERLIN))) == 2


def test_a_fast_schedule_does_not_pile_runs_up(home):
    config = replace(NO_CONFIG, declared={"often": Benchmark("often", "stub", {}, Cron.parse("* * * * *", BERLIN))})
    with closing(Service(home, config)) as service:
        for minute in range(5):
            service.scheduler.queue_due(utc(f"2026-01-01 00:0{minute}"))
        assert len(queue.pending(service.db)) == 1


@pytest.mark.parametrize("edit", ["", "schedule = '@hourly'", None], ids=["commented out", "changed", "removed"])
def test_a_pause_outlasts_an_edit_of_the_config(home, edit):
    scheduled = HEAD + "schedule = '@yearly'"
    with started(home, configured(home, scheduled)) as service:
        service.scheduler.pause("mine", True)
        for text in ("" if edit is None else HEAD + edit, scheduled):
            service.scheduler.reschedule(list(configured(home, text).declared.values()))
        assert list(schedules.paused(service.db)) == ["mine"]
