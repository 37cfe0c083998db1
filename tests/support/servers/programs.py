"""The command and the variables that start each real server, on loopback and with telemetry off."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers.stand_in.controls import FOLDER_VARIABLE
from tests.support.skips import NOT_ON_HUB

ROOT = Path(__file__).resolve().parents[3]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_TOKENS = 2048
DRAFT_TOKENS = 4
MODEL_FILES = ["*.json", "*.txt", "*.jinja"]  # all but the weights
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",  # the model is fetched before the start
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",  # idle threads would spin, and disturb the client's clock
    "PYTHONDONTWRITEBYTECODE": "",  # .ci/servers compiles nothing, so the first start compiles what it imports
}


class UnavailableError(Exception):
    """This machine lacks the server's environment or its model."""


@dataclass(frozen=True)
class Program:
    command: list[str]
    variables: dict[str, str]


def vllm(port, folder, *extra_args, drafting=False):
    """vLLM with the stand-in model, whose controls are in `folder`."""
    command = [python_of("vllm"), "-P", "-m", "vllm.entrypoints.cli.main", "serve", model_folder(MODEL_FILES)]
    command += ["--served-model-name", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--distributed-executor-backend", "tests.support.servers.stand_in.executor.StandInExecutor"]
    command += ["--no-async-scheduling", "--enforce-eager", "--max-model-len", str(CONTEXT_TOKENS)]
    if drafting:  # the method is only a name: the stand-in makes the drafts
        command += ["--speculative-config", json.dumps({"method": "ngram", "num_speculative_tokens": DRAFT_TOKENS})]
    variables = {
        FOLDER_VARIABLE: str(Path(folder).resolve()),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(__file__).resolve().parent / "stand_in" / "plugin")]),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",  # or vLLM may look for a route to a public address
        "VLLM_CACHE_ROOT": str(ROOT / ".venv-vllm" / "cache"),
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # a spawned engine would import everything again
    }
    return Program([*command, *map(str, extra_args)], os.environ | QUIET | variables)


def transformers(port):
    """`transformers serve` with real weights."""
    command = [python_of("transformers"), "-P", "-m", "transformers.cli.transformers", "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    model_folder([*MODEL_FILES, "model.safetensors"])
    return Program(command, os.environ | QUIET)


def python_of(name):
    environment = ROOT / f".venv-{name}"
    if not (environment / "installed").exists():
        raise UnavailableError(f"there is no {environment.name}: run .ci/servers")
    return str(environment / "bin" / "python")


def model_folder(patterns):
    """Where these files of the model are. The hub is asked only if they are not in its cache."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    from tests.support.hub_models import is_served

    needed = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    needed += [pattern for pattern in patterns if "*" not in pattern]
    cached = [try_to_load_from_cache(MODEL, name) for name in needed]
    if all(isinstance(path, str) for path in cached):
        return str(Path(cached[0]).parent)
    if not is_served(MODEL):
        raise UnavailableError(f"{NOT_ON_HUB} {MODEL}")
    return snapshot_download(MODEL, allow_patterns=patterns)
