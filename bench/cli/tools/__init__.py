"""Commands that use a model without benchmarking it. Their work is in modules of their own, which import torch."""

from typing import Annotated

from bench.cli.options import Json, Place, Settings, argument
from bench.spec.errors import RunError
from bench.spec.light import cannot_load_models


def require_torch() -> None:
    """Call it before importing a module that imports torch."""
    if reason := cannot_load_models():
        raise RunError(reason)


def generate(
    place: Place,
    prompt: Annotated[str, argument("PROMPT", "the user's message")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Stream one answer from a model in this process.

    `method` is greedy, sample, speculative or lookahead, with the settings of the suite that measures it. It waits for
    any run on its device, and stores nothing.

    `--json` prints `text`, `token_ids`, and `seconds` without loading. There is no warm-up, so with `tuned=true` on
    CUDA that time includes capturing the graphs.

    Examples:
        inferwatch generate "Why is the sky blue?"
        inferwatch generate "Count to twenty." --set method=speculative --set draft=ngram
    """
    here = place.this_machine("generate")
    require_torch()
    from bench.cli.tools.generation import answer

    answer(here.config(), prompt, settings, as_json=as_json)


def search(
    place: Place,
    queries: Annotated[list[str], argument("QUERY", "one or more queries")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Query a generative retriever.

    `model` is its folder or hub name; by default it is the starter retriever. `k` is the number of URLs. It waits for
    any run on its device, and stores nothing.

    `--json` prints a list with each `query` and its `results`. Each result has `url` and `log_prob`.

    Examples:
        inferwatch search "read a zip file" --set model=my-retriever --set k=5
    """
    here = place.this_machine("search")
    require_torch()
    from bench.cli.tools.searching import find

    find(here.config(), here.home.cache, queries, settings, as_json=as_json)


def index(
    place: Place,
    corpus: Annotated[
        str, argument("CORPUS", "JSONL, JSON, CSV or Parquet with a url or id column, and title or text")
    ],
    folder: Annotated[str, argument("FOLDER", "a new folder for the retriever")],
    settings: Settings = None,
) -> None:
    """Build a small generative retriever from a corpus.

    It clusters the documents' embeddings (`embedder`) into two levels of codes, and fits those onto the frozen `model`.
    The result is a fixture for the `retrieval` suite: it finds the texts that it was fitted on, and is poor at new
    queries.

    Examples:
        inferwatch index pages.jsonl my-retriever
    """
    here = place.this_machine("index")
    require_torch()
    from bench.cli.tools.indexing import build

    build(here.config(), corpus, folder, settings)
