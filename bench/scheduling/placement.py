"""Which workers may take a run. It only reads their descriptions; whether they are free is asked later."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import bench
from bench.runner.gpus import Gpu, cause_of
from bench.runner.locks import TooFewGpus, Waiting, gpus_wanted
from bench.runner.spec import RunSpec
from bench.scheduling.workers import Worker, method_of
from bench.spec.display import when
from bench.spec.errors import RunError
from bench.spec.needs import EACH
from storage.records import Run

MAX_REASONS = 4


class Unfit(RunError):
    """A worker cannot take the run."""

    def __init__(self, cause: str, message: str = "", *, is_gpu_fault: bool = False) -> None:
        super().__init__(message or f"{cause}.")
        self.cause = cause  # short, for a list of workers
        self.is_gpu_fault = is_gpu_fault  # it might take the run, if all of its GPUs could be used


@dataclass(frozen=True)
class Option:
    worker: Worker
    gpus: tuple[Gpu, ...]  # to choose from. None for a run on the CPU.
    kind: str  # of hardware


def options_on(worker: Worker, spec: RunSpec) -> list[Option]:
    """One for each GPU model that the worker has enough of. Raises Unfit if it cannot take the run at all."""
    if not spec.companions:
        return _own_options(worker, spec)
    # Interleaved variants always get the same choice, with enough GPUs for any of them.
    own, *others = (_own_options(worker, each)[0] for each in (spec, *spec.companions))
    return [replace(own, gpus=max((each.gpus for each in (own, *others)), key=len))]


def without_unfit_companions(spec: RunSpec, workers: Sequence[Worker]) -> RunSpec:
    """With only the companions that one of the workers can take: the one that can take the most of them.

    Raises Unfit if that worker cannot take the run itself. If no worker can take any, the run is left as it is.
    """

    def can_take(worker: Worker, variant: RunSpec) -> bool:
        return bool(_fitting(variant, [worker], {})[0])

    takers = ((worker, tuple(each for each in spec.companions if can_take(worker, each))) for worker in workers)
    worker, companions = max(takers, key=lambda pair: len(pair[1]), default=(None, ()))
    if not worker or not companions:
        return spec
    _own_options(worker, spec)
    return replace(spec, companions=companions)


def kinds_for(spec: RunSpec, workers: Sequence[Worker]) -> list[str]:
    """Each kind of hardware that the run could be on."""
    return list(dict.fromkeys(option.kind for option in _fitting(spec, workers, {})[0]))


def asks_the_same(run: Run, previous: Run) -> bool:
    """Whether the two need the same of a worker. `previous` has its device resolved."""
    keys = ("gpus", "server", "url")
    device = run.settings.get("device") in (None, "auto", previous.settings.get("device"))
    return device and run.needs == previous.needs and all(run.settings.get(k) == previous.settings.get(k) for k in keys)


def place(
    spec: RunSpec, workers: Sequence[Worker], previous: Run | None, refused: Mapping[str, Unfit]
) -> list[Option] | Waiting:
    """The options in a fleet, the best first.

    `previous` is the run whose hardware it is to keep. `refused` has the answers of workers that were asked already.
    """
    last, kind = (previous.worker, previous.hardware_kind) if previous else (None, None)
    if last and spec.purpose == "experiment":  # its runs are judged against each other, so they share a machine
        spec, kind = replace(spec, needs=replace(spec.needs, worker=last)), None
    options, unfit = _fitting(spec, workers, refused)
    if not options:
        return Waiting(_why_nobody(spec, workers, unfit))
    if kind and not (options := [option for option in options if option.kind == kind]):  # or it would change its trend
        why = f" {last}: {unfit[last].cause}." if last in unfit else ""
        return Waiting(f"Waiting for {kind}, which its trend is on.{why} To move it, change its needs")
    gpu_faults = [f"{name}: {error.cause}" for name, error in unfit.items() if error.is_gpu_fault]
    if on_gpus := [option for option in options if option.gpus]:  # device=auto
        options = on_gpus
    elif gpu_faults and not kind and spec.needs.hardware in ("", EACH):  # a CPU is no stand-in for a failed GPU
        return Waiting(f"Waiting for a GPU. {'; '.join(gpu_faults[:MAX_REASONS])}")
    if not (present := [option for option in options if not option.worker.away_since]):
        away = options[0].worker
        return Waiting(f"Waiting for the worker {away.name}, which has been away since {when(away.away_since)}")
    if spec.origin == "rerun":  # what is in doubt may be that very machine
        present = [option for option in present if option.worker.name == last] or present
    return sorted(present, key=lambda option: (option.worker.name != last, not option.worker.is_local))


def _why_nobody(spec: RunSpec, workers: Sequence[Worker], unfit: Mapping[str, Unfit]) -> str:
    if not workers:
        return "Waiting for a worker: none has joined"
    reasons = [f"{name}: {error.cause}" for name, error in unfit.items()]
    if len(reasons) > MAX_REASONS:
        reasons[MAX_REASONS:] = [f"{len(reasons) - MAX_REASONS} more"]
    named = f"None is named {spec.needs.worker}"
    otherwise = named if spec.needs.worker else "Its server is on localhost, so name its worker, as with --worker"
    return f"Waiting for a worker that can take it. {'; '.join(reasons) or otherwise}"


def _fitting(
    spec: RunSpec, workers: Sequence[Worker], refused: Mapping[str, Unfit]
) -> tuple[list[Option], dict[str, Unfit]]:
    """The options, and why each other worker has none."""
    running = [server for each in spec.all_resources for server in each.servers if server.url]
    if running and spec.needs.is_empty:  # the way to a server is part of its latency, and localhost means this machine
        if any(each.is_local for each in workers):
            workers = [each for each in workers if each.is_local]
        elif any(server.is_local for server in running):
            return [], {}
    options, unfit = [], {}
    for worker in (each for each in workers if spec.needs.worker in ("", each.name)):
        try:
            if worker.name in refused:
                raise refused[worker.name]
            options += options_on(worker, spec)
        except Unfit as error:
            unfit[worker.name] = error
    return options, unfit


def _own_options(worker: Worker, spec: RunSpec) -> list[Option]:
    needs = spec.needs
    _check_machine(worker, spec)
    named = [gpu for gpu in worker.gpus if _words(needs.gpu) <= _words(gpu.name)]
    gpus = [gpu for gpu in named if (gpu.memory_gb or 0) >= needs.gpu_memory_gb]
    if worker.gpu_problems and len(gpus) < spec.resources.gpus:
        remedy = "gpus = 0 for its server" if spec.resources.server else "device=cpu"
        message = f"{' '.join(worker.gpu_problems)} To run on the CPU instead, set {remedy}."
        raise Unfit(cause_of(worker.gpu_problems[0]), message, is_gpu_fault=True)
    if needs.gpu and not named:
        raise Unfit(f"It has no GPU named {needs.gpu}")
    if needs.gpu_memory_gb and not gpus:
        raise Unfit(f"It has no GPU with {needs.gpu_memory_gb:g} GB")
    try:
        wanted = gpus_wanted(spec.resources, gpus)
    except TooFewGpus as error:
        raise Unfit(error.cause, str(error)) from None
    if wanted:
        alike = {gpu.name: tuple(other for other in gpus if other.name == gpu.name) for gpu in gpus}
        found = [Option(worker, each, name) for name, each in alike.items() if len(each) >= wanted]
        found = found or [Option(worker, tuple(gpus), " + ".join(sorted(alike)))]
    else:
        found = [Option(worker, (), worker.cpu)]
    if not (found := [option for option in found if needs.hardware in ("", EACH, option.kind)]):
        raise Unfit(f"It would not run this on {needs.hardware}")
    return found


def _check_machine(worker: Worker, spec: RunSpec) -> None:
    needs = spec.needs
    if needs.worker not in ("", worker.name):
        raise Unfit(f"It is {worker.name}, and not {needs.worker}")
    if not worker.is_local:  # its results would land on series that they do not belong to
        if worker.version != bench.__version__:
            raise Unfit(f"It has Inferwatch {worker.version}, and the service {bench.__version__}")
        if worker.methods.get(spec.suite) != method_of(spec.suite):
            raise Unfit(f"It lacks the service's version of the suite {spec.suite}")
    if worker.cannot_load_models and spec.needs_own_torch:
        raise Unfit(worker.cannot_load_models, worker.cannot_load_models)
    if missing := [tag for tag in needs.tags if tag not in worker.tags]:
        raise Unfit(f"It lacks the tag {missing[0]}")
    if worker.memory_gb < needs.memory_gb:
        raise Unfit(f"It has {worker.memory_gb:g} GB of memory, and not {needs.memory_gb:g}")


def _words(name: str) -> set[str]:
    """Whole words, so that A10 does not match A100."""
    return set(re.findall(r"[^\W_]+", name.lower()))
