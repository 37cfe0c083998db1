"""Records in words, for the pages and the reports."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import PurePath

from bench.regressions import causes
from bench.regressions.causes import fact_text
from bench.service.records import RunResult
from bench.spec.display import count
from bench.spec.errors import InputError
from bench.spec.figures import amount as amount
from bench.spec.figures import bounds as bounds
from bench.spec.figures import figure as figure
from bench.spec.figures import heading as heading
from bench.spec.figures import unit as unit
from bench.spec.prompt_text import without_prompts
from bench.spec.registry import load_suite
from bench.spec.series import differences
from bench.spec.settings import as_text, declared
from bench.spec.suite import Metric
from dashboard.suite_views import wording
from storage.records import MAIN_BRANCH, Origin, Purpose, Run

MAX_FACT = 40  # characters
ORIGINS: dict[Origin, str] = {
    "schedule": "its schedule",
    "starter": "the first start",
    "cli": "the command line",
    "dashboard": "the dashboard",
    "api": "the API",
    "rerun": "a disturbed run",
    "import": "an import",
}
PURPOSES: dict[Purpose, str] = {"confirmation": "a suspected change", "experiment": "an experiment"}
_NAMES = {
    "n_draft": "draft length",
    "n_min": "shortest draft",
    "p_min": "draft confidence",
    "ngram_min": "shortest n-gram",
    "think_s": "pause between turns (s)",
    "prompt_tokens_stdev": "prompt tokens, standard deviation",
    "output_tokens_stdev": "output tokens, standard deviation",
    "max_ttft_ms": "first-token limit (ms)",
    "max_tpot_ms": "per-token limit (ms)",
    "max_e2e_ms": "end-to-end limit (ms)",
    "min_within_limits": "share within the limits",
    "duration_s": "duration (s)",
    "timeout_s": "time limit (s)",
    "request_timeout_s": "time limit of a request (s)",
    "k": "list length",
    "dtype": "precision",
    "reference_dtype": "reference precision",
    "logits_fp32": "logits in float32",
    "ignore_eos": "ignore the end token",
    "api_key_env": "variable with the API key",
    "other_cpu_cores": "cores used by others",
}
_SPELLINGS = {"api": "API", "cpu": "CPU", "cuda": "CUDA", "gpu": "GPU", "gpus": "GPUs", "kl": "KL", "url": "URL"}
_ENGINES = {"llamacpp": "llama.cpp", "openai": "OpenAI-compatible server"}
SERVER_KINDS = _ENGINES | {  # any other kind is shown as it is stored
    "vllm": "vLLM",
    "sglang": "SGLang",
    "sglang-router": "SGLang router",
    "tgi": "TGI",
    "trtllm": "TensorRT-LLM",
    "ollama": "Ollama",
    "transformers": "transformers serve",
}


def name(key: str) -> str:
    """The plain name of a setting, a parameter or a fact."""
    if not re.fullmatch(r"(setting )?[a-z0-9_]+", key):  # a user's own
        return key
    key = key.removeprefix("setting ")
    return _NAMES.get(key) or " ".join(_SPELLINGS.get(word, word) for word in key.split("_"))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def origin(run: Run) -> str:
    """What the run came from."""
    return PURPOSES.get(run.purpose) or ORIGINS[run.origin]


def suite(key: str) -> str:
    return wording.SUITE_TITLES.get(key, capital(key))


def point(params: Mapping[str, object]) -> str:
    """A point of a sweep, such as "prompt tokens 128, concurrency 8"."""

    def part(key: str, value: object) -> str:
        if (bare := wording.bare_value(key, value)) is not None:
            return bare
        return f"{name(key)} {value:g}" if isinstance(value, float) else f"{name(key)} {without_prompts(key, value)}"

    return ", ".join(part(key, value) for key, value in wording.fold_arm(params).items())


def when(moment: datetime | None, zone: tzinfo) -> str:
    return f"{(local := moment.astimezone(zone)):%a} {local.day} {local:%b %Y, %H:%M %Z}" if moment else ""


def from_now(moment: datetime, now: datetime) -> str:
    minutes = round(abs((moment - now).total_seconds()) / 60)
    if not minutes:
        return "just now" if moment <= now else "in under a minute"
    hours, days = round(minutes / 60), round(minutes / 1440)
    size = count(minutes, "minute") if minutes < 90 else count(hours, "hour") if hours < 48 else count(days, "day")
    return f"in {size}" if moment > now else f"{size} ago"


def duration(run: Run) -> str:
    if not run.started_at or not run.finished_at:
        return ""
    minutes, seconds = divmod(round((run.finished_at - run.started_at).total_seconds()), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def estimate(result: RunResult, metric: Metric) -> str:
    value, within = figure(result.value, metric), bounds(result.ci_low, result.ci_high, metric)
    return f"{value} ({within})" if within else value


def engine(run: Run) -> str:
    """What ran the model: the kind of server if that is known, else the setting `engine`."""
    if kind := run.facts.get("server_kind"):
        return SERVER_KINDS.get(kind, str(kind))
    found = str(run.settings.get("engine") or "")
    return "" if found == "auto" else _ENGINES.get(found, found)


def model(run: Run) -> str:
    """The model's name, without its owner or its folder."""
    return PurePath(str(run.settings.get("model") or "")).name


def setup(run: Run) -> str:
    """What ran, on what."""
    settings = run.settings
    parts = [settings.get("environment"), settings.get("server") or settings.get("url"), model(run), engine(run)]
    parts += [
        settings.get("dtype"),
        *(f"{key} {PurePath(settings[key]).name}" for key in ("draft", "baseline") if settings.get(key)),
    ]
    parts += [run.hardware, run.branch != MAIN_BRANCH and f"branch {run.branch}"]
    return " · ".join(dict.fromkeys(str(part) for part in parts if part and part != "auto"))


def how_it_differs(before: Run, after: Run) -> str:
    def part(key: str) -> str:
        value = without_prompts(key, after.identity.get(key))
        is_hash = isinstance(value, str) and re.fullmatch("[0-9a-f]{16}", value)
        return f"other {name(key)}" if is_hash else f"{name(key)} {'unset' if value in (None, '') else as_text(value)}"

    return ", ".join(map(part, differences(before.identity, after.identity)))


def from_to(before: object, after: object) -> str:
    """Gives "old → new". Long values, such as commands, are cut to the part in which they differ."""
    if causes.changed_arguments(before, after):
        return causes.from_to(before, after)
    old, new = (fact_text(each).split(" ") for each in (before, after))
    start = max(0, len(os.path.commonprefix([old, new])) - 1)  # noqa: RUF071 - of words
    texts = (("…" if start else "") + " ".join(each[start:]) for each in (old, new))
    return " → ".join(f"{text[:MAX_FACT]}…" if len(text) > MAX_FACT else text for text in texts)


def workload_labels(runs: Sequence[Run]) -> dict[str, str]:
    """A distinct label for each run's workload: its benchmark, and what tells it from that benchmark's others."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.benchmark, []).append(run)
    labels: dict[str, str] = {}
    for group in groups.values():
        setups, twins = [setup(run) for run in group], dict[str, Run]()
        shared = set.intersection(*(set(each.split(" · ")) for each in setups))
        for run, own_setup in zip(group, setups, strict=True):
            own = [part for part in own_setup.split(" · ") if part not in shared]
            twin = twins.setdefault(own_setup, run)
            label = " · ".join(filter(None, (run.benchmark, *own, how_it_differs(twin, run))))
            labels[str(run.workload_id)] = f"{label} ({len(labels) + 1})" if label in labels.values() else label
    return labels


def changed_settings(suite_name: str, settings: Mapping[str, object]) -> dict[str, object]:
    """The settings that are not at their defaults."""
    try:
        defaults = {key: each.default for key, each in declared(load_suite(suite_name, settings).settings).items()}
    except InputError:
        defaults = {}
    return {key: value for key, value in settings.items() if as_text(value) != as_text(defaults.get(key))}


def command(run: Run) -> str:
    """The command line that repeats the run."""
    words = ["inferwatch", "run", run.suite]
    for key, value in changed_settings(run.suite, run.settings).items():
        words += ["--set", f"{key}={as_text(value)}"]
    return shlex.join(words + ([f"--branch={run.branch}"] if run.branch != MAIN_BRANCH else []))
