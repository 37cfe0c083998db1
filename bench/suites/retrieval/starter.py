"""The starter retriever: docstrings of the standard library, with their documentation's URLs."""

import importlib
import inspect
import random
from dataclasses import replace
from typing import TypeVar

from bench.engines.device import Placement
from bench.measure.context import Context
from bench.spec.common import STARTER_RETRIEVER, ModelSettings
from bench.spec.errors import RunError
from bench.suites.retrieval.index import Document, IndexSettings, build_index

S = TypeVar("S", bound=ModelSettings)

URLS = 800
# Modules that every Python has, that do nothing on import, and that have one page each.
_MODULES = (
    "abc argparse ast base64 binascii bisect calendar cmath codecs collections colorsys contextlib copy csv "
    "dataclasses datetime decimal difflib dis enum filecmp fileinput fnmatch functools gc getpass gettext glob "
    "heapq html inspect io ipaddress itertools json locale logging math mimetypes operator os os.path pathlib "
    "pickle pkgutil platform pprint queue random re secrets shlex shutil signal socket statistics struct "
    "subprocess sys sysconfig tempfile textwrap threading time timeit tokenize traceback tracemalloc types "
    "typing unicodedata urllib.parse uuid warnings weakref"
)


def with_starter_built(settings: S, placement: Placement, bench: Context) -> S:
    """The settings with the starter's folder for a model, if they name it. It is built only if it is absent."""
    if settings.model != STARTER_RETRIEVER:
        return settings
    folder = bench.cache_dir / "starter-retriever"
    if not folder.exists():
        build_index(library_documents(), folder, IndexSettings(), placement, bench)
        bench.warn(
            f"The starter retriever was absent, so it was built, with new reference lists, in {folder}. "
            "Later runs reuse it."
        )
    elif not (folder / "config.json").exists():
        raise RunError(f"The starter retriever in {folder} is damaged. Delete that folder to have it built again.")
    return replace(settings, model=str(folder))


def library_documents() -> list[Document]:
    by_summary: dict[str, Document] = {}
    for name in _MODULES.split():
        module = importlib.import_module(name)
        for member in sorted(getattr(module, "__all__", None) or vars(module)):
            value = getattr(module, member, None)
            documented = (inspect.isroutine(value) or inspect.isclass(value)) and not member.startswith("_")
            if documented and isinstance(value.__doc__, str) and (summary := _summary(value.__doc__, member)):
                url = f"https://docs.python.org/3/library/{name}.html#{name}.{member}"
                by_summary.setdefault(summary, Document(url, summary))
    if len(by_summary) < URLS // 2:
        raise RunError("This Python has no docstrings to build the starter retriever from. Unset PYTHONOPTIMIZE.")
    return random.Random(0).sample(list(by_summary.values()), min(URLS, len(by_summary)))


def _summary(docstring: str, name: str) -> str | None:
    """The first sentence that is prose. Functions written in C often start with their signature."""
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        sentence = " ".join(paragraph.split()).partition(". ")[0]
        if f"{name}(" not in sentence and len(sentence.split()) >= 4:
            return sentence
    return None
