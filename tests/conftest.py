import os
import sys
import tempfile
from contextlib import closing
from functools import cache

import hypothesis
import pytest

from bench import startup
from bench.config.data_dir import Home
from bench.measure import machine
from bench.service.service import Service
from bench.spec import registry
from bench.spec.common import DEFAULT_MODEL
from dashboard import state
from storage.database import Database
from tests.support.helpers import NO_CONFIG, ROOT, hub_model, install_stub, with_database

startup.begin()  # collecting the tests imports torch, Streamlit and the rest
os.environ.setdefault("OMP_NUM_THREADS", "1")  # several files are tested at once, and idle threads would spin

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

SLOWEST_FILES = (
    "vllm",
    "fleet",
    "faults",
    "bisection",
    "llama_server",
    "browser",
    "cli",
    "confinement",
    "transformers_serve",
)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left working alone at the end."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_collection_finish():
    startup.end()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Installs the stub suite as a plug-in, and keeps the tests off the user's data, slots and GPUs."""
    site = install_stub(tmp_path_factory.mktemp("stub"))
    scratch = str(tmp_path_factory.mktemp("scratch"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(site)])
        patch.setattr(tempfile, "tempdir", scratch)
        patch.setenv("TMPDIR", scratch)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, (site, ROOT))))
        patch.setenv("INFERWATCH_HOME", str(tmp_path_factory.mktemp("unused-home")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        registry._entries.cache_clear()
        yield


@pytest.fixture(scope="session", autouse=True)
def packages_read_once():
    """Each of the many runs in this process would read every package's metadata again."""
    installed = machine.installed
    on_path = cache(lambda _path: installed())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "installed", lambda: dict(on_path(tuple(sys.path))))
        yield


@pytest.fixture
def home(tmp_path):
    return Home.open(tmp_path / "home")


@pytest.fixture
def db(home):
    with closing(Database(with_database(home).path)) as database:
        yield database


@pytest.fixture
def service(home):
    """One whose queue is not started, bound to the pages."""
    with closing(Service(with_database(home), NO_CONFIG)) as service:
        state.bind(service)
        yield service


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random model, by the arguments of `write_model`. Each is written once."""
    from bench.engines import memory
    from tests.support.models import write_model

    folders = {}

    def folder(kind="llama", **options):
        key = repr((kind, options))
        if key not in folders:
            folders[key] = write_model(tmp_path_factory.mktemp(kind), kind, **options)
        return folders[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "PROBE_BYTES", 1 << 24)  # in this process only: a run's own process reads a gigabyte
        yield folder


@pytest.fixture(scope="session")
def retriever_folder(tiny, tmp_path_factory):
    from bench.measure.context import Context
    from bench.suites.retrieval.index import IndexSettings, build_index
    from bench.suites.retrieval.starter import library_documents
    from tests.support.models import CPU

    folder = tmp_path_factory.mktemp("built") / "retriever"
    settings = IndexSettings(model=tiny(hidden_size=128), embedder=tiny("bert"), cases=12)
    build_index(library_documents()[:120], folder, settings, CPU, Context(lambda _: None))
    return folder


@pytest.fixture(scope="session")
def pretrained():
    """The name of a real model, downloaded."""
    return hub_model(DEFAULT_MODEL, "distilbert/distilgpt2")
