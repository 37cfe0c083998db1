import json
import math
from argparse import Namespace
from dataclasses import dataclass

from bench.cli.options import settings_from
from bench.cli.terminal import inert, narrate
from bench.engines.device import place
from bench.engines.retriever import load_retriever
from bench.measure.context import Context
from bench.service.home import Home
from bench.spec.common import ModelSettings
from bench.spec.errors import InputError
from bench.spec.settings import Role, like, setting
from bench.suites.retrieval.run import find
from bench.suites.retrieval.spec import Settings as Retrieval
from bench.suites.retrieval.starter import with_starter_built


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSettings):
    model: str = like(Retrieval, "model")
    k: int = setting(20, Role.IDENTITY, "How many URLs to return, and the beam's width.", minimum=1, maximum=1000)


def main(arguments: Namespace) -> int:
    settings = settings_from(arguments, Settings)
    if not all(query.strip() for query in arguments.queries):
        raise InputError("a query is empty. Give some text, in quotes.")
    placement, bench = place(settings), Context(narrate, cache_dir=Home.open(arguments.home).cache)
    retriever = load_retriever(with_starter_built(settings, placement, bench), placement)
    rankings = [(query, find(retriever, [query], settings.k)[0]) for query in arguments.queries]
    if arguments.json:
        listed = [
            {"query": query, "results": [{"url": url, "log_prob": score} for url, score in ranking]}
            for query, ranking in rankings
        ]
        print(json.dumps(listed, indent=2))
        return 0
    for query, ranking in rankings:
        print(inert(query))
        for rank, (url, score) in enumerate(ranking, 1):
            print(f"{rank:4}  {math.exp(score):.3f}  {inert(url)}")
    return 0
