"""The fidelity suite on tiny models: in process, behind a provider, and night after night."""

import asyncio
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from bench.engines.servers.generation import Output
from bench.experiments.compare.historical import compare_stored
from bench.regressions.triage import triage
from bench.runner.gpus import Gpu
from bench.runner.locks import Waiting, reserve
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.spec.errors import InputError, RunError
from bench.spec.events import Fact
from bench.spec.servers import Server
from bench.suites.fidelity.served.run import _under_load
from bench.suites.prompts import BUILT_IN
from storage.queries import alerts, runs
from storage.records import OPEN, Check, Result
from tests.support.helpers import NO_CONFIG, configured, details, events_of, only, result, store_run
from tests.support.model_server import ModelServer
from tests.support.models import load, plain_greedy, plain_logits, tokenizer, write_model

SMALL = {"cases": 8, "output_tokens": 10, "concurrency": 2}


@pytest.fixture(scope="module")
def wordy(tiny, tmp_path_factory):
    """A tiny model that writes no parts of characters. Its splits are seldom the tokenizer's, since it is random."""
    model, folder = load(tiny()), tmp_path_factory.mktemp("wordy")
    with torch.no_grad():
        model.module.lm_head.weight[[id for id in range(model.rows) if not model.piece(id).isascii()]] = 0
    model.module.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return str(folder)


@contextmanager
def provider(folder, **faults):
    with ModelServer(folder=folder, **faults) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def served(folder, reference=None, **faults):
    with provider(folder, **faults) as server:
        declared = Server(name="provider", url=server.url)
        return events_of("fidelity", declared, url=server.url, reference=reference or folder, **SMALL)


def check(events):
    (found,) = only(Check, events)
    return found


def test_the_figures_are_those_of_plain_calls(tiny):
    events = events_of("fidelity", model=tiny(noise=0.02), reference=tiny(), **SMALL | {"cases": 3})
    deployed, reference, margins, kls = load(tiny(noise=0.02)), load(tiny()), [], []
    for each in BUILT_IN[:3]:
        prompt = deployed.prompt(each.text)
        tokens = plain_greedy(deployed, prompt, SMALL["output_tokens"], deployed.end_tokens)
        for index, token in enumerate(tokens):
            p, q = (plain_logits(model, prompt + tokens[:index]).log_softmax(-1) for model in (reference, deployed))
            margins.append(float(p.max() - p[token]))
            listed = list({token, *p.topk(40).indices.tolist()} & set(q.topk(20).indices.tolist()))
            ours, theirs = (torch.cat([each[listed].exp(), 1 - each[listed].exp().sum(0, True)]) for each in (p, q))
            kls.append(float((ours * (ours / theirs).log()).sum()))
            assert kls[-1] <= (p.exp() * (p - q)).sum()
    assert result(events, "mean_margin").value == pytest.approx(sum(margins) / len(margins), rel=1e-3)
    assert result(events, "top1_agreement").value == margins.count(0) / len(margins) < 1
    assert result(events, "mean_kl").value == pytest.approx(sum(kls) / len(kls), rel=1e-3)
    assert max(each["margin"] for each in details(events, "worst_token")) == pytest.approx(max(margins), rel=1e-3)


@pytest.mark.parametrize(
    ("dtype", "noise", "passes"), [("float32", 0, True), ("bfloat16", 0, True), ("float32", 0.03, False)]
)
def test_rounding_passes_and_other_weights_fail(tiny, dtype, noise, passes):
    model = tiny(noise=noise) if noise else tiny()
    assert check(events_of("fidelity", model=model, dtype=dtype, reference=tiny(), **SMALL)).passed == passes


@pytest.mark.parametrize("has_broken_bytes", [False, True])
def test_text_alone_is_followed_through_the_models_own_splits(tiny, wordy, has_broken_bytes):
    events = served(tiny() if has_broken_bytes else wordy)
    assert (result(events, "top1_agreement").value, check(events).passed) == (1, True)
    assert "mean_kl" not in {each.metric for each in only(Result, events)}


def test_a_server_that_limits_its_candidates_still_gives_a_kl(wordy):
    events = served(wordy, most_candidates=5)
    assert result(events, "mean_kl").value < 1e-6
    assert Fact("kl_candidates", 5) in events
    (kl,) = (each for each in only(Result, events) if each.metric == "mean_kl")
    assert kl.params == {"concurrency": 2, "candidates": 5}


@pytest.mark.parametrize(("space", "passes"), [(" ", True), ("\u0120", False)])
def test_right_ids_do_not_excuse_a_garbled_text(wordy, space, passes):
    assert check(served(wordy, gives_ids=True, rewrite=lambda _, text: text.replace(" ", space))).passed == passes


def test_the_scored_replies_come_from_all_parts_of_a_load_that_copies_make_up():
    async def output(_prompt, _limit):
        return Output(str(next(rows)))

    rows, endpoint, bench = iter(range(16)), SimpleNamespace(output=output), SimpleNamespace(progress=lambda *_: None)
    found = [int(each.text) for each in asyncio.run(_under_load(bench, endpoint, "abcd", 16, 1))]
    assert ([row % 4 for row in found], {row // 4 for row in found}) == ([0, 1, 2, 3], {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"penalty": 3.0, "most_candidates": 20}, "repetition penalty"),
        ({"preamble": "Be brief. "}, "another chat template: 8 of 8 prompts"),
        ({"rewrite": lambda *_: ""}, "8 of 8 replies had no text"),
        ({"rewrite": lambda _, text: "\ufffd" * 6 + text}, "Not faithful"),
    ],
)
def test_a_fault_fails_the_check_and_is_named(wordy, faults, words):
    found = check(served(wordy, **faults))
    assert (found.passed, words in found.message) == (False, True), found.message


@pytest.mark.parametrize(("odd", "passes"), [(1, True), (2, False)])
def test_one_odd_reply_decides_nothing_but_two_do(wordy, odd, passes):
    spoilt = [each.text for each in BUILT_IN[:odd]]
    assert check(served(wordy, rewrite=lambda prompt, text: text[::-1] if prompt in spoilt else text)).passed == passes


@pytest.mark.parametrize("is_served", [False, True])
def test_a_reference_with_another_vocabulary_is_refused(wordy, tmp_path, is_served):
    other = write_model(tmp_path, words=tokenizer(texts=[each.text.upper() for each in BUILT_IN]))
    with pytest.raises(RunError, match="has another vocabulary"):
        served(wordy, other) if is_served else events_of("fidelity", model=wordy, reference=other, **SMALL)


def test_a_server_that_cannot_score_is_no_reference(wordy):
    with provider(wordy) as server, pytest.raises(RunError, match="provider cannot score a text"):
        events_of("fidelity", None, Server(name="provider", url=server.url), model=wordy, cases=1, output_tokens=2)


def test_a_run_without_text_keeps_no_token(tiny):
    events = events_of("fidelity", model=tiny(noise=0.03), reference=tiny(), keep_text=False, **SMALL)
    worst = details(events, "worst_token")[0]
    assert {worst["served"], worst["after"], *(text for text, _ in worst["reference_top"])} == {"hidden"}


def test_an_accepted_deployment_is_held_to_its_own_level(db, tiny, tmp_path):
    nights = iter(range(10))

    def night(noise):
        shutil.copytree(tiny(noise=noise), tmp_path / "model", dirs_exist_ok=True)
        run = store_run(db, next(nights), suite="fidelity", model=str(tmp_path / "model"), reference=tiny(), **SMALL)
        return runs.checks(db, run.run_id)[0], [
            each for each in alerts.of_workload(db, run.workload_id) if each.state in OPEN
        ]

    found, (alert,) = night(0.02)
    assert (found.passed, alert.metric) == (False, "faithful")
    triage(db, alert.alert_id, "accept", "", NO_CONFIG)
    found, still_open = night(0.0201)
    assert (found.passed, still_open) == (True, [])
    found, raised = night(0.1)
    assert "Worse than the level that was accepted" in found.message
    assert {each.metric for each in raised if each.state == "confirmed"} >= {"faithful", "mean_margin", "mean_kl"}
    triage(db, raised[0].alert_id, "accept", "", NO_CONFIG)
    found, still_open = night(0.1)
    assert (found.passed, still_open) == (True, [])


def compared(db, baseline, candidate, suite="fidelity", **common):
    both = [store_run(db, night, suite=suite, **common | own) for night, own in enumerate((baseline, candidate))]
    return compare_stored(db, [run.run_id for run in both], "5%", NO_CONFIG)


@pytest.mark.parametrize(("before", "after", "passes"), [(1e-9, 0.03, False), (0.03, 0.03, True), (0.03, 0.1, False)])
def test_the_gate_fails_a_loss_but_not_a_level_that_the_baseline_has(db, tiny, before, after, passes):
    found = compared(db, {"model": tiny(noise=before)}, {"model": tiny(noise=after)}, reference=tiny(), **SMALL)
    assert (found.passed, found.verdict) == (passes, "same" if passes else "worse")


def test_two_models_that_are_each_their_own_reference_are_not_called_the_same(db, tiny):
    found = compared(db, {"model": tiny()}, {"model": tiny(noise=0.1)}, **SMALL)
    assert (found.verdict, "different references" in found.rows[0].reason) == ("inconclusive", True)
    assert "different references" not in found.not_judged_in_words()  # the rows have said it


def test_a_comparison_says_that_numerics_holds_each_side_to_itself(db, tiny):
    small = {"cases": 1, "output_tokens": 4, "batch_sizes": 1, "concurrency": 1}
    found = compared(db, {"model": tiny()}, {"model": tiny(noise=0.1)}, "numerics", **small)
    (row,) = (each for each in found.rows if each.metric == "mean_kl")
    assert (row.label, row.note()) == ("KL from itself", "each side against itself, not against the other")
    assert any("fidelity" in each for each in found.warnings)


SERVERS = '[servers.own]\nlaunch = "serve {port}"\ngpus = 2\n[servers.far]\nurl = "http://far.invalid"\n'


@pytest.mark.parametrize(
    ("settings", "gpus", "has_cpu"),
    [
        ({"server": "far", "reference": "acme/model"}, 0, True),
        ({"server": "own", "reference": "acme/model"}, 2, True),
        ({"server": "own", "reference": "acme/model", "reference_gpus": 1}, 3, False),
        ({"server": "own", "reference": "far"}, 2, False),
        ({"reference": "own"}, 3, False),
        ({"reference": "own", "device": "cpu"}, 2, True),
    ],
)
def test_a_reference_has_a_device_of_its_own(home, monkeypatch, settings, gpus, has_cpu):
    monkeypatch.setattr("bench.runner.locks.users_of", lambda _: [])
    config, cards = configured(home, SERVERS), [Gpu(index, f"GPU-{index}", "580", "Card") for index in range(4)]
    held = reserve([resolve(RunRequest("fidelity", settings=settings), config, "cli").resources], cards)
    on_cpu = reserve([resolve(RunRequest("stub"), config, "cli").resources], [])
    for each in (held, on_cpu):
        if not isinstance(each, Waiting):
            each.release()
    assert (len(held.gpus), isinstance(on_cpu, Waiting)) == (gpus, has_cpu)


@pytest.mark.parametrize(
    ("reference", "origin", "error"),
    [
        ("", "cli", "Set reference"),
        ("localhost:8080", "cli", "Declare its server"),
        ("model.gguf", "cli", "Declare its server"),
        ("/srv/model", "api", "not what the config declares"),
    ],
)
def test_a_reference_that_may_not_be_used_is_refused_before_the_run(home, reference, origin, error):
    request = RunRequest("fidelity", settings={"server": "far", "reference": reference})
    with pytest.raises(InputError, match=error):
        resolve(request, configured(home, SERVERS), origin)
    allowed = replace(request, settings={"server": "far", "reference": "own"})
    assert resolve(allowed, configured(home, SERVERS), origin).resources.baseline.name == "own"
