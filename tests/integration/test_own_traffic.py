"""Files of requests and conversations, sent to a mock server."""

import json
from itertools import pairwise
from statistics import fmean

import pytest

from bench.engines.servers.accounting import Chunk
from bench.engines.servers.reply import Reply, ToolCall
from bench.spec.errors import RunError
from bench.spec.events import Correction, Resolved
from bench.suites.throughput.served.traffic.sending import _as_history
from storage.records import Result, Sample
from tests.support.helpers import only, result, warnings
from tests.support.loads import measure, resolved, write_rows
from tests.support.mock_server import mock_server

RULES = "Answer as the clerk of a seed shop would, and never promise a date of delivery."
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]


def sent(server):
    """The bodies of the load, which alone ask for 12 tokens."""
    return [body for body in server.bodies if body["max_tokens"] == 12]


@pytest.fixture(scope="module")
def talked(tmp_path_factory):
    rows = [{"system": RULES, "turns": [f"Do you have {seed}?", "How much?", "Thanks."]} for seed in ("kale", "leek")]
    with mock_server() as server:
        path = write_rows(tmp_path_factory.mktemp("talks"), rows)
        return server, measure(server, prompts=path, concurrency=1, requests=6, think_s=0.05)


def test_a_later_turn_carries_the_servers_replies(talked):
    bodies = sent(talked[0])
    assert [len(body["messages"]) for body in bodies] == [2, 4, 6] * 2
    for earlier, later in pairwise(bodies[:3]):
        assert later["messages"][:-1] == [*earlier["messages"], {"role": "assistant", "content": " secret-output" * 12}]


def test_a_later_turn_waits_for_think_s(talked):
    sent_s, ended_s = ([s.value for s in only(Sample, talked[1]) if s.metric == name] for name in ("sent_s", "ended_s"))
    assert all(sent_s[turn] - ended_s[turn - 1] >= 0.049 for turn in (1, 2, 4, 5))


def test_latency_and_cached_share_are_given_by_turn(talked):
    by_turn = {(each.metric, each.params["turn"], each.n) for each in only(Result, talked[1]) if "turn" in each.params}
    assert {(metric, turn, 2) for metric in ("ttft_ms", "cached_rate") for turn in (1, 2, 3)} <= by_turn


def test_sessions_raise_no_warning_about_the_cache_or_idle_users(talked):
    assert not [word for word in ("cache", "fewer requests", "short") if word in warnings(talked[1])]


def test_too_few_sessions_for_the_users_give_a_warning(tmp_path):
    path = write_rows(tmp_path, [{"turns": ["a", "b"]}])
    with mock_server() as server:
        events = measure(server, prompts=path, concurrency=3, requests=4, think_s=0.01)
    assert "fewer sessions than users (2)" in warnings(events)


def test_a_failed_turn_ends_its_session(tmp_path):
    path = write_rows(tmp_path, [{"turns": ["a", "b", "c"]}])
    with mock_server(refuse=lambda _, body: (500, "no") if len(body["messages"]) == 3 else None) as server:
        events = measure(server, prompts=path, concurrency=1, requests=6, max_error_rate=0.5)
    assert [each.value for each in only(Sample, events) if each.metric == "turn"] == [1, 2, 1, 2]


def test_a_rate_whose_sessions_outlast_its_arrivals_is_not_shown_to_be_kept_up(tmp_path):
    path = write_rows(tmp_path, [{"turns": ["a", "b"]}])
    with mock_server() as server:
        events = measure(server, prompts=path, concurrency=None, rate=50, requests=12, think_s=0.3)
    assert result(events, "kept_up").value != 1


@pytest.mark.parametrize(("arguments", "roles"), [('{"a": 1}', ["assistant", "tool"]), ('{"a": ', ["assistant"])])
def test_a_call_goes_back_with_a_result_unless_it_was_cut_off(arguments, roles):
    thought = Chunk(0, "Hm.", is_reasoning=True, content="")
    history = _as_history(Reply(0, 0, chunks=[thought], tool_calls={0: ToolCall("c1", "stock", arguments)}))
    assert ([each["role"] for each in history], "Hm." in json.dumps(history)) == (roles, False)


def test_a_batch_line_is_sent_with_its_tools_and_length_and_the_rest_is_named(tmp_path):
    body = {"model": "other", "messages": [{"role": "user", "content": "Kale?"}], "tools": TOOLS, "max_tokens": 12}
    path = write_rows(tmp_path, [{"custom_id": "a", "url": "/v1/chat/completions", "body": body}])
    with mock_server() as server:
        events = measure(server, prompts=path, output_tokens=3, requests=2)
    assert [(each["model"], each["tools"]) for each in sent(server)] == [("mock", TOOLS)] * 2
    assert warnings(events).count("Not sent: model (1 of 1 rows).") == 1


def test_messages_are_refused_for_plain_completions_before_any_load(tmp_path):
    path = write_rows(tmp_path, [{"system": RULES, "prompt": "Kale?"}])
    with mock_server() as server, pytest.raises(RunError, match="need the chat route"):
        measure(server, prompts=path, api="completions")
    assert not sent(server)


def test_token_ids_that_the_server_refuses_fail_the_run_before_any_load(tmp_path):
    refuse = lambda _, body: (400, "expected a string") if isinstance(body["prompt"], list) else None  # noqa: E731
    with mock_server(refuse=refuse) as server, pytest.raises(RunError, match="does not take the file's token ids"):
        measure(server, prompts=write_rows(tmp_path, [{"prompt": [3, 4]}]))
    assert not sent(server)


def test_a_batch_for_completions_goes_to_that_route(tmp_path):
    path = write_rows(tmp_path, [{"url": "/v1/completions", "body": {"prompt": "One, two,"}}])
    with mock_server() as server:
        assert resolved(measure(server, prompts=path, requests=2))["api"] == "completions"


def test_lengths_are_drawn_around_their_means():
    with mock_server() as server:
        events = measure(server, prompt_tokens=100, prompt_tokens_stdev=40, output_tokens_stdev=4)
    for metric, mean in (("prompt_tokens", 100), ("output_tokens", 12)):
        counts = [each.value for each in only(Sample, events) if each.metric == metric]
        assert (fmean(counts), len(set(counts)) > 5) == (pytest.approx(mean, abs=0.5), True)


@pytest.mark.parametrize(
    ("prompts", "requests", "is_changed"),
    [(["a", "b b"], 4, False), (["a", "b b", "c c c", "d d d d"], 2, True), ([RULES + "a", RULES + "b"], 4, True)],
    ids=["the same requests", "another sample", "a shared prefix"],
)
def test_an_older_series_is_left_only_if_the_figures_change(tmp_path, prompts, requests, is_changed):
    with mock_server() as server:
        events = measure(server, prompts=write_rows(tmp_path, prompts), requests=requests)
    assert [bool(each.effect) for each in only(Correction, events) if each.name == "file_traffic"] == [is_changed]


@pytest.mark.parametrize(("requests", "identity"), [(2, [{"sample_seed": "5"}]), (3, [])])
def test_the_seed_is_part_of_the_series_key_if_it_picks_the_rows(tmp_path, requests, identity):
    with mock_server() as server:
        events = measure(server, prompts=write_rows(tmp_path, ["a", "b", "c"]), requests=requests, seed=5)
    assert [each.identity for each in only(Resolved, events) if "sample_seed" in each.identity] == identity


@pytest.mark.parametrize(("given", "asked"), [(None, [10, 3]), (5, [5, 5])])
def test_a_turn_is_as_long_as_its_recorded_reply_unless_output_tokens_is_given(tmp_path, given, asked):
    said = [("human", "Why?"), ("gpt", "x" * 40), ("human", "And?"), ("gpt", "x" * 12)]
    path = write_rows(tmp_path, [{"conversations": [{"from": name, "value": text} for name, text in said]}])
    with mock_server() as server:
        measure(server, prompts=path, concurrency=1, requests=2, output_tokens=given)
    assert [body["max_tokens"] for body in server.bodies[-2:]] == asked


def test_a_file_without_recorded_replies_stays_on_the_series_of_64_tokens(tmp_path):
    path = write_rows(tmp_path, [{"prompt": "Why?"}])
    with mock_server(most_tokens=2) as server:
        events = measure(server, prompts=path, concurrency=1, requests=1, output_tokens=None)
    assert (resolved(events)["output_tokens"], server.bodies[-1]["max_tokens"]) == (64, 64)
