"""Every suite on an imitation of CUDA, which refuses tensors on the wrong device and transfers during a capture."""

import pytest
import torch

from bench.decoding.answers import write
from bench.decoding.stream import decode
from bench.engines.device import Placement
from bench.engines.embedder import Embedder
from bench.engines.model import load_model
from bench.engines.tuned import MIN_CAPACITY
from bench.spec.common import ModelSettings
from bench.spec.events import Resolved
from storage.records import Check, Result
from tests.support.fake_cuda import fake_cuda
from tests.support.helpers import events_of, only

SHORT = {"cases": 2, "output_tokens": 4}
RUNS = {
    "throughput": {"prompt_tokens": 4, "concurrency": 2, "output_tokens": 3, "repeats": 1},
    "speculative": SHORT | {"cases": 1, "p_min": 0},
    "accuracy": SHORT,
    "lookahead": SHORT | {"branches": 2, "depth": 2, "output_tokens": 2},
    "retrieval": {"cases": 3, "reference_device": "cpu", "logits_fp32": True, "min_agreement": 0},
    "numerics": SHORT | {"cases": 1, "batch_sizes": 2},
    "fidelity": SHORT | {"dtype": "float32"},
}


@pytest.fixture
def gpu():
    with fake_cuda() as device:
        yield device


@pytest.mark.usefixtures("gpu")
def test_the_imitation_refuses_what_cuda_does():
    ones = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="on the GPU and on the CPU"):
        (2 * ones) + torch.ones(2)
    with pytest.raises(RuntimeError, match="a generator of another device"):
        torch.multinomial(ones, 1, generator=torch.Generator())
    with pytest.raises(TypeError, match="NumPy"):
        ones[:1].numpy()
    with pytest.raises(RuntimeError, match="during a capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        bool(ones.any())


@pytest.mark.parametrize(
    ("suite", "path"),
    [*((suite, "tuned") for suite in RUNS), ("lookahead", ""), ("retrieval", ""), ("speculative", "invariant")],
)
def test_a_suite_keeps_its_tensors_on_one_device(tiny, retriever_folder, suite, path):
    settings = RUNS[suite] | ({"draft": tiny()} if suite == "speculative" else {}) | ({path: True} if path else {})
    model = str(retriever_folder) if suite == "retrieval" else tiny()
    with fake_cuda() as gpu:
        events = events_of(suite, model=model, device="cuda", **settings)
    assert "1x Imitation" in [each.hardware for each in only(Resolved, events)]
    assert only(Result, events)
    assert [each.message for each in only(Check, events) if not each.passed] == []
    assert bool(gpu.captures) == (path == "tuned")


def test_an_embedder_has_met_each_batch_before_it_is_timed(tiny, tmp_path, monkeypatch):
    (tmp_path / "corpus.csv").write_text("id,text\n1,one text\n2,another text\n")
    (tmp_path / "queries.txt").write_text("text")
    files = {"corpus": str(tmp_path / "corpus.csv"), "queries": str(tmp_path / "queries.txt")}
    model, embed, sizes = tiny("bert"), Embedder.embed, []
    monkeypatch.setattr(Embedder, "embed", lambda self, texts: sizes.append(len(texts)) or embed(self, texts))
    with fake_cuda():
        events_of("retrieval", model=model, device="cuda", dtype="float32", **files)
    assert sizes.count(2) == 2


def test_a_call_after_a_roll_back_has_the_shapes_of_its_replay(tiny):
    """Other shapes may round otherwise, which the speculative suite would report as a fault of the cache."""
    settings = ModelSettings(model=tiny(), tuned=True)
    with fake_cuda() as gpu:
        reader = load_model(settings, Placement("cuda", "float32", 1)).reader(rewindable=True)
        reader.read([5] * (MIN_CAPACITY - 2))
        reader.read_each([6] * 4)  # which takes a larger static cache
        reader.rewind(MIN_CAPACITY - 1)
        replay, captured = reader.rebuilt(reader.length), gpu.captures
        assert torch.equal(reader.read([7]), replay.read([7]))
        assert gpu.captures == captured  # both took the graph that the trial at loading has made


@pytest.mark.parametrize("tuned", [False, True])
def test_a_greedy_step_waits_for_the_gpu_once_however_many_rows_it_has(tiny, tuned):
    settings = ModelSettings(model=tiny(), tuned=tuned)
    with fake_cuda() as gpu:
        model = load_model(settings, Placement("cuda", "float32", 1))
        prompts = [[5, 6, last] for last in (7, 8, 9)]
        for steps in (decode(model.reader(), prompts[0]), write(model, prompts, [[0]] * 3, None, 8)):
            next(steps)
            before = gpu.reads
            next(steps)
            assert gpu.reads == before + 1
