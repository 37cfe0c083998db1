"""Each suite on each kind of server that cannot run here, against imitations written from their source."""

import asyncio
import time
from email.utils import formatdate

import httpx
import pytest

from bench.engines.servers.backends.openai_format import read_transcript
from bench.engines.servers.backends.tgi import Tgi
from bench.engines.servers.connection import connect
from bench.engines.servers.discovery import discover, facts_of, wait_until_healthy
from bench.engines.servers.reading import retry_after
from bench.spec.errors import RunError
from bench.spec.events import Fact
from bench.spec.servers import Server
from bench.spec.transcripts import Transcript
from bench.suites.divergence import first_divergence
from storage.records import Result
from tests.support.helpers import conclusions, details, events_of, only, result, warnings
from tests.support.loads import resolved
from tests.support.mock_server import mock_server
from tests.support.servers.imitations import imitation
from tests.support.servers.imitations.model import NEUTRAL
from tests.support.streams import measured

SMALL = {
    "throughput": {"concurrency": 2, "requests": 4, "prompt_tokens": 40, "output_tokens": 12},
    "lookahead": {"cases": 3, "votes": 2, "output_tokens": 32},
    "numerics": {"cases": 1, "output_tokens": 32, "batch_sizes": 1, "repeats": 2, "requests": 2, "concurrency": 2},
    "speculative": {"cases": 2, "concurrency": 1, "repeats": 2, "output_tokens": 13},
}
ONE_SERVER = ("throughput", "lookahead", "numerics")
KINDS = {
    "sglang": "sglang",
    "sglang-router": "sglang-router",
    "tgi": "tgi",
    "trtllm": "trtllm",
    "ollama": "ollama",
    "openai": "openai",
    "azure": "openai",
}
MODEL_DEFAULTS = {"repetition_penalty": 1.1, "top_k": 20}


def run(suite, server, baseline=None, **settings):
    first, second = (each and Server(name=f"at-{each.server_port}", url=each.url) for each in (server, baseline))
    given = {"url": server.url} | ({"baseline_url": baseline.url} if baseline else {})
    if hasattr(server, "model"):
        given["model"] = server.model
    return events_of(suite, first, second, **given | SMALL[suite] | settings)


def facts(events):
    return {fact.name: fact.value for fact in only(Fact, events)}


@pytest.mark.parametrize("suite", ONE_SERVER)
@pytest.mark.parametrize("kind", KINDS)
def test_each_suite_runs_on_each_kind_of_server_under_the_engine_openai(kind, suite):
    with imitation(kind) as server:
        events = run(suite, server)
    assert (facts(events)["server_kind"], resolved(events)["engine"]) == (KINDS[kind], "openai")
    metric, value = {
        "throughput": ("mean_output_tokens", 12),
        "lookahead": ("cut_off_rate", 0),
        "numerics": ("distinct_outputs", 1),
    }[suite]
    assert {each.value for each in only(Result, events) if each.metric == metric} == {value}


@pytest.mark.parametrize("suite", ONE_SERVER)
@pytest.mark.parametrize("kind", ["sglang", "sglang-router", "trtllm", "tgi"])
def test_no_request_inherits_the_models_penalty_or_top_k(kind, suite):
    with imitation(kind, model_defaults=MODEL_DEFAULTS) as server:
        run(suite, server)
    assert {each["repetition_penalty"] for each in server.sampling} == {1}
    sampled = [each | {"temperature": 1.0, "seed": None} for each in server.sampling if each["temperature"]]
    assert all(each == NEUTRAL for each in sampled)


@pytest.mark.parametrize("suite", ONE_SERVER)
@pytest.mark.parametrize("kind", ["sglang", "tgi", "trtllm"])
def test_each_suite_falls_back_to_completions_without_a_chat_template(kind, suite):
    with imitation(kind, has_template=False) as server:
        assert resolved(run(suite, server))["api"] == "completions"


def test_chat_that_was_asked_for_by_name_is_not_given_up():
    with imitation("sglang", has_template=False) as server, pytest.raises(RunError, match="Try api=completions"):
        run("lookahead", server, api="chat")


def test_completions_on_ollama_are_stored_as_chat_since_it_applies_the_template():
    with imitation("ollama") as server:
        assert resolved(run("throughput", server, api="completions"))["api"] == "chat"


@pytest.mark.parametrize("kind", ["sglang", "trtllm", "ollama"])
def test_the_quantisation_is_a_fact(kind):
    with imitation(kind, quantization="fp8") as server:
        assert facts(run("throughput", server))["quantization"] == "fp8"


def test_sglangs_imitation_of_ollama_gives_no_facts():
    with imitation("sglang") as server:
        assert "model_weights" not in facts(run("throughput", server))


@pytest.mark.parametrize("kind", ["sglang", "tgi", "trtllm"])
def test_the_servers_own_counters_show_that_no_one_else_used_it(kind):
    with imitation(kind) as server:
        assert facts(run("throughput", server))["others_tokens"] == 0


def test_the_page_that_trtllm_empties_when_it_is_read_is_left_alone():
    with imitation("trtllm") as server:
        run("throughput", server)
    assert "/metrics" not in server.paths


@pytest.mark.parametrize("kind", KINDS)
def test_describing_a_server_makes_it_generate_nothing(kind):
    async def describe(server):
        async with connect(Server(name="s", url=server.url)) as connection:
            await wait_until_healthy(connection, print, 5)
            return await facts_of(await discover(connection, "auto", None))

    with imitation(kind) as server:
        assert asyncio.run(describe(server))["server_kind"] == KINDS[kind]
    assert (server.sampling, server.health_tokens) == ([], 0)


@pytest.mark.parametrize("kind", ["sglang", "trtllm"])
def test_tokens_without_text_at_the_start_are_not_waited_for(kind):
    with imitation(kind, special_at=range(6)) as server:
        events = run("throughput", server)
    assert {len(data["chunk_ms"]) for data in details(events, "reply")} == {12}


def test_empty_chunks_at_the_start_of_a_reply_of_tgi_are_tokens():
    """Only their pace tells that, so the test sets the times."""
    body = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 12, "stream": True}
    with imitation("tgi", special_at=range(6)) as server:
        body["stream_options"] = {"include_usage": True}
        events = httpx.post(f"{server.url}/v1/chat/completions", json=body, trust_env=False).content.split(b"\n\n")
    found = measured(*((20 * n, event + b"\n\n") for n, event in enumerate(events, 1)), read=Tgi.read_chunk)
    assert (found["events"], found["ttft_ms"], found["tpot_ms"]) == (12, 20, 20)


@pytest.mark.parametrize("kind", ["sglang", "trtllm"])
def test_acceptance_is_what_the_server_accepted(kind):
    with imitation(kind, drafting=True, accepted=(3, 1, 0, 2)) as drafting, imitation(kind) as plain:
        events = run("speculative", drafting, plain, output_tokens=11)
    assert result(events, "acceptance_rate").value == 6 / 12
    assert [result(events, "position_acceptance", position=at).value for at in (1, 2, 3)] == [3 / 4, 2 / 4, 1 / 4]
    assert result(events, "identical_rate").value == 1


@pytest.mark.parametrize(
    "other", [{"quantization": "fp8"}, {"dtype": "float32"}, {"model_path": "/models/another"}], ids=str
)
def test_a_baseline_with_another_model_is_refused(other):
    with imitation("sglang", drafting=True) as drafting, imitation("sglang", **other) as plain:
        with pytest.raises(RunError, match=f"different models: they differ in {next(iter(other))}"):
            run("speculative", drafting, plain)
        assert f"differ in {next(iter(other))}" in warnings(run("speculative", drafting, plain, same_model=False))


@pytest.mark.parametrize(
    ("other", "fact"),
    [({"tp_size": 2}, "tp_size"), ({"kv_cache_dtype": "fp8"}, "cache_dtype"), ({"prefix_caching": False}, "prefix")],
)
def test_a_baseline_with_another_setup_is_named(other, fact):
    with imitation("trtllm", drafting=True) as drafting, imitation("trtllm", **other) as plain:
        assert fact in warnings(run("speculative", drafting, plain))


def test_one_model_in_two_folders_is_the_same_model():
    cached = "/cache/hub/models--acme--Tiny/snapshots/0123abc"
    with (
        imitation("sglang", drafting=True, model_path=cached) as drafting,
        imitation("sglang", model_path="acme/Tiny") as plain,
    ):
        assert "differ" not in warnings(run("speculative", drafting, plain))


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_an_end_token_listed_by_its_name_is_no_divergence_from_an_unlisted_one(api):
    with imitation("sglang") as named, imitation("openai") as unlisted:
        one = Transcript.from_data(details(run("numerics", named, api=api), "transcript")[0])
        other = Transcript.from_data(details(run("numerics", unlisted), "transcript")[0])
    assert (first_divergence(one, other), len(one.steps), one.text()) == (None, len(other.steps), other.text())


def test_going_on_where_another_reply_ended_has_the_margin_of_the_named_end_token():
    def transcript(reason, text, top):
        entry = {"token": next(iter(top)), "logprob": next(iter(top.values()))}
        entry["top_logprobs"] = [{"token": token, "logprob": logprob} for token, logprob in top.items()]
        choice = {"message": {"content": text}, "finish_reason": reason, "logprobs": {"content": [entry]}}
        return Transcript.from_data(read_transcript("p", {"choices": [choice]}).to_data())

    went_on = transcript("length", " and", {" and": -0.69, "<|im_end|>": -0.7, " z": -9})
    ended = transcript("stop", "", {"<|im_end|>": -0.69, " and": -0.7, " z": -9})
    assert first_divergence(went_on, ended).margin == pytest.approx(0.01)


def test_a_server_with_a_minimum_for_the_limit_is_probed_with_more():
    def refuse(_path, body):
        return (400, "Expected a value >= 16") if body["max_tokens"] < 16 else None

    with mock_server(refuse=refuse) as server:
        assert result(run("numerics", server), "distinct_outputs", concurrency=1).value == 1


def test_refused_stream_options_of_the_users_own_fail_the_run():
    own = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    with imitation("openai") as server, pytest.raises(RunError, match="continuous_usage_stats"):
        run("throughput", server, extra_body=own)


def test_a_rate_limit_whose_message_mentions_a_quota_is_waited_for():
    refusals = [(429, "Rate limit exceeded. To increase the limit, see aka.ms/oai/quotaincrease")]
    with mock_server(refuse=lambda *_: refusals.pop() if refusals else None) as server:
        assert only(Result, run("numerics", server))


def test_folders_of_one_name_in_different_places_are_named():
    with (
        imitation("sglang", drafting=True, model_path="/runs/8b/final") as drafting,
        imitation("sglang", model_path="/runs/70b/final") as plain,
    ):
        assert "differ in model_path" in warnings(run("speculative", drafting, plain))


def test_throughput_runs_on_a_reasoning_model_as_temperature_1():
    with imitation("openai") as server:
        events = run("throughput", server, model=server.reasoning_model, output_tokens=20)
    assert resolved(events).items() >= {"temperature": 1, "ignore_eos": False}.items()
    assert result(events, "mean_output_tokens").value == 20


@pytest.mark.parametrize("method", ["greedy", "greedy,sample,vote"])
def test_a_reasoning_model_is_scored_without_a_greedy_arm(method):
    with imitation("openai") as server:
        events = run("lookahead", server, model=server.reasoning_model, method=method)
    methods = {each.params["method"] for each in only(Result, events) if each.metric == "accuracy"}
    assert methods == ({"sample"} if method == "greedy" else {"sample", "vote"})
    assert "cannot decode greedily" in conclusions(events)


def test_numerics_refuses_a_model_that_cannot_decode_greedily():
    with imitation("openai") as server, pytest.raises(RunError, match="refuses a temperature of 0"):
        run("numerics", server, model=server.reasoning_model)


@pytest.mark.parametrize("suite", ONE_SERVER)
def test_the_servers_words_are_quoted_unless_no_text_is_kept(suite):
    with mock_server(refuse=lambda *_: (400, "its own words")) as server:
        with pytest.raises(RunError, match="its own words"):
            run(suite, server)
        with pytest.raises(RunError, match="HTTP 400") as error:
            run(suite, server, keep_text=False)
    assert "its own words" not in str(error.value)


def test_a_field_that_the_user_set_is_never_dropped():
    with imitation("openai") as server, pytest.raises(RunError, match="top_k"):
        run("throughput", server, extra_body={"top_k": 5})


def test_a_temperature_out_of_range_is_an_error_and_is_not_dropped():
    def refuse(_path, body):
        return (400, "temperature must be at most 2") if body.get("temperature", 0) > 2 else None

    with mock_server(refuse=refuse) as server, pytest.raises(RunError, match="at most 2"):
        run("throughput", server, temperature=5)


@pytest.mark.parametrize("suite", ONE_SERVER)
def test_a_filtered_reply_is_no_answer(suite):
    with imitation("openai", filter_after=5) as server, pytest.raises(RunError, match="content_filter"):
        run(suite, server)


@pytest.mark.parametrize("kind", ["azure", "sglang-router", "openai"])
def test_a_wrong_name_is_refused_with_the_names_that_are_listed(kind):
    with imitation(kind) as server, pytest.raises(RunError, match=r"no model 'wrong'.*Set model to one of"):
        run("throughput", server, model="wrong")


@pytest.mark.parametrize("kind", ["sglang", "tgi", "trtllm"])
def test_a_server_that_answers_to_any_name_is_held_to_its_list(kind):
    with imitation(kind) as server, pytest.raises(RunError, match="no model 'wrong'"):
        run("throughput", server, model="wrong")


@pytest.mark.parametrize("suite", ONE_SERVER)
@pytest.mark.parametrize("kind", ["openai", "tgi", "sglang"])
def test_an_untimed_request_waits_for_a_busy_server(kind, suite):
    with imitation(kind, overloaded=1) as server:
        assert only(Result, run(suite, server))


def test_the_wait_is_as_long_as_the_server_asks():
    with imitation("openai", overloaded=1, retry_after_s=1, has_retry_after_ms=False) as server:
        start = time.monotonic()
        run("lookahead", server)
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize("behaviour", [{"has_quota": False}, {"overloaded": 99, "retry_after_s": 86_400}], ids=str)
def test_a_refusal_that_no_wait_would_end_fails_at_once(behaviour):
    with imitation("openai", **behaviour) as server, pytest.raises(RunError, match="HTTP 429"):
        run("lookahead", server)
    assert len(server.bodies) == 1


def test_arms_that_had_to_wait_have_an_accuracy_but_no_time():
    with imitation("openai", most_running=1, step_s=0.001) as server:
        events = run("lookahead", server, cases=2, method="sample", concurrency=2)
    assert result(events, "accuracy", method="sample").value is not None
    assert result(events, "cost_ratio").value is None


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_each_form_of_retry_after_is_read(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_server_that_does_not_sample_gets_no_verdict_on_sampling():
    with imitation("sglang", answer=lambda call: "The answer is 4.") as server:
        events = run("lookahead", server)
    assert "No verdict on sampling" in conclusions(events)
    assert "more problems" not in conclusions(events)
    assert [result(events, "accuracy", method=method).value is None for method in ("greedy", "vote")] == [False, True]


def test_vllm_is_recognised_behind_a_gateway_by_its_fingerprint():
    reply = {"choices": [{"message": {"content": "1"}}], "system_fingerprint": "vllm-0.36.0-tp2-0a1b2c3d"}
    with mock_server(reply=lambda _: reply) as server:
        events = run("lookahead", server, method="greedy")
    assert facts(events).items() >= {"server_kind": "vllm", "tp_size": 2}.items()
    assert server.bodies[-1]["repetition_penalty"] == 1
