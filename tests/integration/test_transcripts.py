"""Identity transcripts: the format, the verdicts and the commands."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.importers.transcripts import read_transcript
from bench.spec.errors import InputError
from bench.spec.transcripts import Step, Token, Transcript
from bench.suites.divergence import first_divergence, largest_drift
from bench.suites.recorder import Recorder
from tests.support.helpers import in_process, inferwatch, published
from tests.support.models import load, plain_logits

tokens = st.builds(Token, st.text(max_size=3), st.floats(-50, -1e-6), st.integers(0, 9))
steps = st.lists(tokens, min_size=2, max_size=4, unique_by=lambda token: token.id).map(
    lambda top: Step.reported(top[0], tuple(top))
)


def of(*entries, **header):
    listed = [{"token": token, "logprob": dict(top).get(token, 0.0), "top": top} for token, top in entries]
    return {"prompt": "p", "finish_reason": "length", "tokens": listed} | header


@given(st.lists(steps, min_size=1, max_size=5))
def test_a_written_transcript_reads_back(steps):
    transcript = Transcript("prompt", steps, "stop", {"draft_n": 1})
    assert Transcript.from_data(json.loads(json.dumps(transcript.to_file("id", "arm")))) == transcript


@pytest.mark.parametrize(
    ("plain_top", "other_top", "margin", "verdict"),
    [
        ([["a", -1], ["b", -1.25]], [], 0.25, "near tie"),
        ([["a", -1], ["b", -4]], [], 3, "unexplained"),
        ([["a", -1], ["c", -4]], [], 3, "unexplained"),
        ([["a", -1], ["c", -1.25]], [], 0.25, "undetermined"),  # b is at least that far behind
        ([], [["b", -1], ["a", -1.25]], 0.25, "near tie"),
        ([], [], None, "undetermined"),
        ([["a", 0.0]], [["b", 0.0]], None, "undetermined"),
    ],
)
def test_the_verdict_by_margin(plain_top, other_top, margin, verdict):
    arms = (Transcript.from_data(of(("x", []), entry)) for entry in (("a", plain_top), ("b", other_top)))
    found = first_divergence(*arms)
    assert (found.step, found.before, found.margin, found.by_margin(0.5)) == (1, "x", margin, verdict)


def test_candidates_that_look_alike_are_no_drift_and_an_implied_ending_has_no_margin():
    alike = Transcript.from_data(of(("?", [["?", -0.1], ["?", -3], ["<end>", -5]])))
    assert largest_drift(alike, alike) == 0
    assert first_divergence(alike, Transcript("p", [Step(Token(""))])).margin is None


def test_a_character_that_spans_tokens_is_whole_in_the_text(tiny):
    model, recorder = load(tiny()), Recorder()
    ids = model.tokenizer("naïve 東京 ok")["input_ids"]
    for token in ids:
        recorder.add(plain_logits(model, [token]), token)
    assert recorder.transcript(model, "").text() == "naïve 東京 ok"


@given(
    st.recursive(st.none() | st.floats() | st.text(max_size=2), lambda inner: st.lists(inner, max_size=3), max_leaves=6)
)
def test_anything_else_is_refused_with_the_format(tmp_path_factory, junk):
    path = tmp_path_factory.getbasetemp() / "junk.json"
    for data in (junk, {"prompt": "p", "tokens": junk}, {"prompt": "p", "tokens": [{"token": 1, "top": junk}]}):
        path.write_text(json.dumps(data))
        with pytest.raises(InputError, match='It needs "prompt"'):
            read_transcript(path)


@pytest.mark.parametrize(
    ("second", "status", "words"),
    [
        (of(("a", []), ("b", [])), 0, "identical, over 2"),
        (of(("a", []), completion_tokens=300), 0, "identical as far as both go"),
        (of(("a", []), finish_reason="stop"), 3, "ends at step 1"),
        (of(("a", []), ("\x1b[2J", [])), 1, "margin of at least 2.00"),
        (of(("a", []), prompt="other"), 2, ""),
    ],
)
def test_comparing_two_arms(home, tmp_path, second, status, words):
    for arm, data in (("off", of(("a", []), ("b", [["b", -1], ["c", -3]]))), ("on", second)):
        (tmp_path / f"case.{arm}.json").write_text(json.dumps(data))
    done = in_process(home, "transcript", "compare", tmp_path, "off", "on")
    assert (done.returncode, words in done.stdout, "\x1b" in done.stdout) == (status, True, False)


def test_the_published_pairs_part_where_their_report_says(home):
    folder = published("identity_transcripts")
    reports = json.loads(inferwatch(home, "transcript", "compare", folder, "off", "on", "--json").stdout)
    found = [(each["prompt_id"], each["step"], round(each["margin"], 3), each["verdict"]) for each in reports]
    assert found == [("bash", 24, 0.104, "near tie"), ("prose", 14, 0.013, "near tie")]


def test_a_runs_transcripts_are_written_compared_and_replayed(home, tiny, tmp_path):
    settings = [f"--set=model={tiny()}", "--set=draft=ngram", "--set=cases=2", "--set=output_tokens=8"]
    run_id = json.loads(inferwatch(home, "run", "speculative", *settings, "--json").stdout)["run_id"]
    assert [inferwatch(home, "transcript", "write", run_id, tmp_path / "out").returncode for _ in range(2)] == [0, 2]
    compared = in_process(home, "transcript", "compare", tmp_path / "out", "plain", "speculative-n_draft-8")
    assert compared.stdout.count("identical, over 8 tokens") == 2
    file = tmp_path / "out" / "chat-1.plain.json"
    replayed = json.loads(inferwatch(home, "transcript", "replay", file, "5", settings[0], "--json").stdout)
    assert [each["batch_size"] for each in replayed["replays"]] == [1, 2, 3]
    for each in replayed["replays"]:
        assert [p for _, p in each["top"]] == pytest.approx([p for _, p in replayed["top"]], abs=1e-3)
