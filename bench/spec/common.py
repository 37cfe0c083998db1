"""The settings that have one meaning everywhere."""

import re
from dataclasses import dataclass

from bench.spec.engines import IN_PROCESS
from bench.spec.errors import InputError
from bench.spec.settings import Role, setting

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STARTER_RETRIEVER = "starter"  # as a model: the retriever that Inferwatch builds itself
NGRAM = "ngram"  # as a draft: look-up in the text so far
NO_MODEL = "none"
KEYWORDS = (STARTER_RETRIEVER, NGRAM, NO_MODEL)  # stand where a model may, and are neither hub names nor folders
MAX_TOKENS = 1_000_000
MAX_REQUESTS = 100_000  # of one load
_MODEL = (
    "A causal language model: a hub name or a folder. Its chat template is used, with thinking off. A gated model "
    "needs HF_TOKEN on the worker."
)


def _revision(value: object) -> str:
    """The hub's cache makes a path of it."""
    if not isinstance(value, str) or not re.fullmatch(r"(\w[\w.+@-]*(/\w[\w.+@-]*)*)?", value.strip()):
        raise InputError(f'revision must be a branch, a tag or a commit, such as "main"; got {value!r}.')
    return value.strip()


def model_setting(default: str, help: str = _MODEL) -> str:
    return setting(default, Role.IDENTITY, help, reach="model")


def seed_setting(role: Role, help: str) -> int:
    return setting(0, role, help, minimum=0, maximum=2**32 - 1)


def output_tokens_setting(default: int, help: str, minimum: int = 1) -> int:
    return setting(default, Role.IDENTITY, help, minimum=minimum, maximum=MAX_TOKENS)


def cases_setting(default: int, help: str, minimum: int = 1) -> int:
    return setting(default, Role.IDENTITY, help, minimum=minimum, maximum=100_000)


def prompts_setting(otherwise: str = "the built-in prompts") -> str:
    """Declares a setting that names a file of prompts. A run finds its rows in `bench.inputs["prompts"]`."""
    help = f"A file of prompts (text, JSONL, JSON, CSV or Parquet). Empty: {otherwise}."
    return setting("", Role.IDENTITY, help, reach="prompts")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Which model to load, and where."""

    model: str = model_setting(DEFAULT_MODEL)
    revision: str = setting(
        "", Role.FACT, "The hub model's branch, tag or commit. Empty: its main branch.", normalise=_revision
    )
    tokenizer: str = setting(
        "", Role.IDENTITY, "The tokenizer: a hub name or a folder. Empty: the model's own.", reach="model", neutral=""
    )
    engine: str = setting(IN_PROCESS, Role.IDENTITY, "What runs the model.", choices=(IN_PROCESS,))
    device: str = setting(
        "auto",
        Role.IDENTITY,
        "Where the model runs. auto is the first of CUDA, MPS and the CPU that is present.",
        choices=("auto", "cpu", "cuda", "mps"),
    )
    gpus: int = setting(
        1,
        Role.INCIDENTAL,  # the count is part of the hardware's name
        "How many GPUs a CUDA run reserves. More than one splits the layers, and needs accelerate.",
        minimum=1,
        maximum=64,
    )
    dtype: str = setting(
        "auto",
        Role.IDENTITY,
        "The number format. auto is float32 on the CPU, bfloat16 on CUDA devices that have it, else float16. int8 is "
        "dynamic quantisation of the linear layers, on the CPU only.",
        choices=("auto", "float32", "bfloat16", "float16", "int8"),
    )
    attention: str = setting(
        "auto",
        Role.IDENTITY,
        "The attention implementation. auto is the model's default.",
        choices=("auto", "eager", "sdpa", "flash_attention_2", "flex_attention"),
        neutral="auto",
    )
    tuned: bool = setting(
        False,
        Role.IDENTITY,
        "Use Inferwatch's optimised decoding path in place of stock transformers: float16 weights and a traced step "
        "on x86 CPUs, CUDA graphs on one GPU. The run fails if the model or device is not supported, or if the "
        "outputs move.",
        neutral=False,
    )
    invariant: bool = setting(
        False,
        Role.IDENTITY,
        "Batch-invariant kernels: the logits are bit-identical however tokens are batched. Slower.",
        neutral=False,
    )
    threads: int = setting(0, Role.IDENTITY, "CPU threads. 0: torch's choice.", minimum=0, maximum=1024)
    trust_remote_code: bool = setting(
        False, Role.INCIDENTAL, "Run Python code that comes with the model.", reach="trust"
    )


@dataclass(frozen=True, kw_only=True)
class BaseSettings:
    """For a suite that neither measures a server nor loads a model. Its series depend on its own settings alone."""

    environment: str = setting(
        "",
        Role.IDENTITY,
        "The software to measure: an environment from the config. Empty: Inferwatch's own.",
        neutral="",
    )
    seed: int = seed_setting(Role.INCIDENTAL, "Seeds any random input, and the order in which alternatives are timed.")
    timeout_s: float = setting(
        3600.0,
        Role.INCIDENTAL,
        "The run fails after this many seconds, downloads included.",
        minimum=1,
        maximum=7 * 86_400,
    )
    keep_text: bool = setting(
        True,
        Role.INCIDENTAL,
        "false stores hashes in place of prompts and outputs, leaves out the server's error messages and a "
        "launched server's output, and removes an uploaded file after the run. Short text can be guessed from its "
        "hash.",
    )

    def bounds_of(self, name: str) -> dict[str, float]:
        """How much the run uses of the file that this setting names, as arguments for its reader."""
        return {}


def _reference(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise InputError(f"reference must be a hub model, a folder or a declared server's name; got {value!r:.80}.")
    if re.match(r"https?://|[\w.-]+:\d+", value.strip()) or value.strip().lower().endswith(".gguf"):
        raise InputError(
            "reference cannot be an address or a GGUF file. Declare its server as [servers.NAME] in the config and "
            "give that name, or give the original model's hub name or folder."
        )
    return value.strip()


@dataclass(frozen=True, kw_only=True)
class ReferenceSettings:
    """A second model, which the run loads itself unless the config declares a server of that name."""

    reference: str = setting(
        "",
        Role.IDENTITY,
        "The model that the deployment should match: a hub name, a folder, or a llama.cpp or vLLM server from the "
        "config. In process, empty means the model itself in reference_dtype.",
        reach="model",
        normalise=_reference,
    )
    reference_model: str = setting(
        "", Role.IDENTITY, "The model's name on a reference server. Needed only if it has several.", neutral=""
    )
    reference_dtype: str = setting(
        "float32",
        Role.IDENTITY,
        "The dtype of a reference that the run loads. bfloat16 takes half the memory.",
        choices=("float32", "bfloat16"),
    )

    def gpus_for_reference(self) -> int:
        """How many it needs for a reference that it loads, beside those of its deployment."""
        return 0


@dataclass(frozen=True, kw_only=True)
class RunSettings(BaseSettings, ModelSettings):
    """For a suite that loads `model` itself. Its series also depend on the model, the device and the dtype."""
