"""Settings, the run protocol and the series key."""

import math
from dataclasses import asdict, dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.spec.errors import InputError, RunError
from bench.spec.events import Fact, decode, encode
from bench.spec.job import Job
from bench.spec.registry import load_suite
from bench.spec.series import digest, series_id, workload_identity
from bench.spec.settings import Role, as_json, as_text, declared, parse_settings, setting
from bench.suites.problems.families import FAMILIES, generate
from bench.suites.prompts import BUILT_IN
from bench.suites.throughput.spec import SUITE, Settings
from storage.records import Detail
from tests.support.strategies import JSON

RESOLVED = {"device": "cpu", "dtype": "float32", "threads": 2}


def key(suite=SUITE, hardware="CPU", branch="main", hashes=None, **given):
    settings = as_json(parse_settings(suite.settings, RESOLVED | given))
    return digest(workload_identity(suite, settings, hashes or {}, hardware, branch))


@pytest.mark.parametrize(("given", "parsed"), [("1,2, 4", (1, 2, 4)), (8, (8,)), ("[1,2]", (1, 2)), ([2, 2], (2,))])
def test_a_list_is_written_with_commas_and_one_value_is_a_list(given, parsed):
    assert parse_settings(Settings, {"concurrency": given}).concurrency == parsed


@pytest.mark.parametrize(
    ("name", "typed", "number"),
    [
        ("prompt_tokens", "4,096", "4096"),
        ("prompt_tokens", "1,000", "1000"),
        ("prompt_tokens", "1,000,000", "1000000"),
        ("prompt_tokens", "8,192", "8192"),
        ("prompt_tokens", "65,536", "65536"),
        ("prompt_tokens", "1,500", "1500"),
        ("prompt_tokens", "512, 1,024", "1024"),
        ("prompt_tokens", "512,1,500", "1500"),
        ("prompt_tokens", "[2,048]", "2048"),
        ("rate", "0,5", "0.5"),
        ("rate", "2,5", "2.5"),
    ],
)
def test_a_comma_inside_a_number_makes_no_sweep(name, typed, number):
    with pytest.raises(InputError, match=f"{name}: .* For one, write {number}. For a sweep"):
        declared(SUITE.served.settings)[name].parse(typed)


@pytest.mark.parametrize(
    "typed", ["1,8,32", "64,128", "1,128,256", "1,512", "50,100", "1,100,200", "256,768", "8, 192", "[1,500]", "2,4"]
)
@pytest.mark.parametrize("name", ["prompt_tokens", "rate"])
def test_a_sweep_is_not_taken_for_one_number(name, typed):
    assert declared(SUITE.served.settings)[name].parse(typed) == tuple(map(int, typed.strip("[]").split(",")))


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=4, unique=True))
def test_any_sweep_is_written_so_that_it_reads_back(sweep):
    assert declared(Settings)["prompt_tokens"].parse(as_text(sweep)) == tuple(sweep)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"concurency": 1}, "Did you mean 'concurrency'"),
        ({"repeats": "many"}, "repeats must be a whole number, such as 6; got 'many'"),
        ({"repeats": True}, "whole number"),
        ({"repeats": 2.5}, "whole number"),
        ({"repeats": 0}, "at least 1"),
        ({"top_p": "nan"}, "must be a number"),
        ({"top_p": 2}, "at most 1"),
        ({"concurrency": []}, "at least one value"),
        ({"dtype": "bf16"}, "Choose from: auto, float32, bfloat16"),
        ({"model": " "}, "model is empty"),
    ],
)
def test_a_wrong_setting_names_the_fix(given, message):
    with pytest.raises(InputError, match=message):
        parse_settings(Settings, given)


@given(st.sampled_from(list(declared(Settings).values())), JSON | st.floats())
def test_any_value_is_refused_or_survives_being_written_on_a_command_line(declaration, value):
    try:
        parsed = declaration.parse(value)
    except InputError:
        return
    assert declaration.parse(as_text(parsed)) == parsed


@given(st.dictionaries(st.text(), JSON, max_size=3))
def test_an_event_is_one_line_and_comes_back_equal(data):
    line = encode(event := Detail("case", "arm", "kind", data))
    assert "\n" not in line
    assert decode(line) == event


def test_a_number_that_is_not_finite_travels_as_unknown():
    assert decode(encode(Fact("x", [math.nan, {"y": math.inf}]))).value == [None, {"y": None}]


def test_a_job_of_another_protocol_is_refused():
    job = Job("suite", "module:SUITE", {"seed": 1})
    assert Job.from_json(job.to_json()) == job
    with pytest.raises(RunError, match="protocol 99"):
        Job.from_json(replace(job, protocol=99).to_json())


@pytest.mark.parametrize(
    ("suite", "pinned"),
    [
        ("throughput", "5fc12637c468be8c"),
        ("speculative", "2e8a4b8a11f8d468"),
        ("lookahead", "4ceaa0f2ed46c7fd"),
        ("retrieval", "844ddef121605d52"),
        ("numerics", "5cd9ed22d21c54aa"),
    ],
)
def test_keys_stay_as_they_are_stored(suite, pinned):
    """A key that changes cuts every user's trend in two. Give a new setting a `neutral` value instead."""
    assert series_id(key(load_suite(suite)), "metric", {"size": 1}) == pinned


def test_the_key_of_a_run_on_a_server_stays_as_it_is_stored():
    settings = as_json(SUITE.parse({"server": "s", "model": "m", "engine": "openai", "api": "chat"}))
    assert digest(workload_identity(SUITE.served, settings, {}, None, "main")) == "de60fa92a0949272"


def test_built_in_inputs_change_only_with_their_suites_versions():
    versions = [load_suite(name).version for name in ("speculative", "numerics", "lookahead")]
    problems = [asdict(each) for level in range(1, 11) for each in generate(list(FAMILIES), level, 20, 0).values()]
    assert not [problem for problem in problems if problem.pop("alternatives")]
    assert (versions, digest([asdict(p) for p in BUILT_IN]), digest(problems)) == (
        [2, 2, 2],
        "118552801bf1ebeb",
        "c3e889032acb5370",
    )


@pytest.mark.parametrize(
    "change",
    [{"model": "a/b"}, {"dtype": "bfloat16"}, {"output_tokens": 9}, {"hardware": "GPU"}, {"branch": "fix"}],
)
def test_other_work_is_another_series(change):
    assert key(**change) != key()


@pytest.mark.parametrize(
    "change", [{"revision": "v2"}, {"repeats": 20}, {"seed": 3}, {"timeout_s": 9}, {"concurrency": [1, 4, 64]}]
)
def test_facts_limits_and_longer_sweeps_keep_the_series(change):
    assert key(**change) == key()


def test_the_seed_counts_where_it_picks_the_problems():
    assert key(load_suite("lookahead"), seed=1) != key(load_suite("lookahead"))


def test_an_input_counts_by_its_content_and_not_by_its_path():
    def of(path, content):
        return key(load_suite("numerics"), prompts=path, hashes={"prompts": content})

    assert of("/a.txt", "1") == of("/b.txt", "1") != of("/b.txt", "2")


def test_a_setting_added_later_keeps_the_series_at_its_neutral_value():
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        compiled: bool = setting(False, Role.IDENTITY, "", neutral=False)

    later = replace(SUITE, settings=Later)
    assert key() == key(later) != key(later, compiled=True)
