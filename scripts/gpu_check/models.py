"""Writes the random models that the checks share."""

from collections.abc import Iterator
from pathlib import Path

from bench.engines.device import Placement, place
from bench.engines.model import Model, load_model
from bench.measure.context import Context
from bench.spec.common import ModelSettings
from bench.suites.retrieval.index import IndexSettings, build_index
from bench.suites.retrieval.starter import library_documents
from tests.support.models import write_model

from .check import Setup, require

SMOLLM2 = {
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "initializer_range": 0.02,
}
REHEARSAL = {"vocab_size": 4096, "hidden_size": 128, "num_hidden_layers": 3, "initializer_range": 0.05}
SHALLOW_LAYERS = 2
DOCUMENTS = 200


def write_models(setup: Setup) -> Iterator[str]:
    shapes = (SMOLLM2 if setup.gpus else REHEARSAL) | {"max_position_embeddings": 8192, "dtype": "bfloat16"}
    write_model(setup.model("full"), **shapes)
    write_model(setup.model("shallow"), **shapes | {"num_hidden_layers": SHALLOW_LAYERS})
    write_model(setup.model("embedder"), "bert")
    yield "a random Llama: {num_hidden_layers} layers, {hidden_size} wide, {vocab_size} tokens".format(**shapes)


def build_retriever(setup: Setup, name: str, on_cpu: bool) -> Iterator[str]:
    """The one that is searched is built on the CPU, so that its reference lists come from another device."""
    device = "cpu" if on_cpu else setup.device
    settings = IndexSettings(model=setup.model("shallow"), embedder=setup.model("embedder"), cases=16, device=device)
    documents, folder = library_documents()[:DOCUMENTS], Path(setup.model(name))
    found, queries = build_index(documents, folder, settings, place(settings), Context(lambda _: None))
    yield (recall := f"{found} of {queries} queries find their own document")
    require(found > queries / 2, f"only {recall}")


def load(setup: Setup, *, tuned: bool) -> tuple[Model, Placement]:
    settings = ModelSettings(model=setup.model("full"), device=setup.device, tuned=tuned)
    return load_model(settings, placement := place(settings)), placement
