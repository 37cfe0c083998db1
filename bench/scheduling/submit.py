"""Resolves a request for a run into its spec. Input is checked here, once."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.config.allowlist import anchored, has_undeclared_model, require_declared
from bench.config.benchmarks import Benchmark, checked_settings
from bench.config.load import Config
from bench.config.toml_tables import NAME
from bench.config.uploads import require_present
from bench.importers.inputs import READERS
from bench.runner import revisions
from bench.runner.checkout import require_commit
from bench.runner.spec import Resources, RunSpec, typed_settings
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError, RunError, at, is_a_matrix, unknown
from bench.spec.needs import EACH, Needs, stated_needs
from bench.spec.placeholders import CHECKOUT
from bench.spec.registry import load_suite, suite_names, suite_source
from bench.spec.settings import as_json, declared, parse_settings
from storage.masking.masker import has_hash
from storage.records import MAIN_BRANCH, Origin, Run, new_id, now

_UNTRUSTED: tuple[Origin, ...] = ("dashboard", "api")  # these may only choose among what the config declares


def expand(target: str, config: Config) -> RunRequest:
    """The request for a benchmark, or for a suite with its defaults."""
    if benchmark := config.benchmarks.get(target):
        return RunRequest(benchmark.suite, benchmark.name, benchmark.settings, needs=benchmark.needs)
    if cells := config.cells(target):
        raise is_a_matrix(target, (cell.name for cell in cells))
    if target in suite_names():
        return RunRequest(target)
    raise unknown("suite or benchmark", target, [*suite_names(), *config.benchmarks])


def with_settings(base: RunRequest, folder: Path | None, *layers: Mapping[str, Any]) -> RunRequest:
    """Each layer of settings goes on top of those before it. Their relative paths start from `folder`, if given."""
    suite, settings = load_suite(str(base.suite)), dict(base.settings)
    for given in layers:
        placed = anchored(suite.form_for({**settings, **given}).settings, given, folder) if folder else given
        settings = _on_top(settings, placed)
    suite.parse(settings)
    return replace(base, settings=settings)


def resolve(request: RunRequest, config: Config, origin: Origin) -> RunSpec:
    """The spec of a run for the trend, with the content of its files."""
    if not request.suite and not request.benchmark:
        raise InputError("name a suite or a benchmark.")
    base = RunRequest(request.suite) if request.suite else expand(str(request.benchmark), config)
    suite = load_suite(str(base.suite))
    name = request.benchmark or suite.name
    if not NAME.fullmatch(name):
        raise InputError(f"{name!r} is no benchmark name. Use letters, digits, dots, dashes and underscores.")
    refuse_hashes(request.settings)
    settings = checked_settings(suite, _on_top(base.settings, request.settings), config.servers, config.environments)
    values, stated = as_json(settings), config.allowed_settings
    # What a saved schedule names came from a page, whoever runs it. Only the owner may put more on top.
    saved = config.saved.get(name)
    if origin in _UNTRUSTED or (saved and origin != "cli"):
        require_declared(type(settings), values, stated, config.uploads)
    elif saved:
        require_allowed(saved, config)
    require_present(config.uploads, values)
    # A re-run may be of a remote caller's run, and the model may have changed since.
    confined = (origin in (*_UNTRUSTED, "rerun") or bool(saved)) and has_undeclared_model(
        type(settings), values, stated
    )
    needs = parse_settings(Needs, base.needs | request.needs | ({"worker": request.worker} if request.worker else {}))
    resources = Resources.of(settings, config)
    if needs.hardware == EACH and (server := resources.server) and (server.url or server.hardware):
        raise InputError(
            f"hardware={EACH} would put every worker's results on one series, since {server.name} is what it is "
            "whichever takes the run. Leave it out, or use a launched server that declares no hardware."
        )
    spec = RunSpec(name, suite.name, suite_source(suite.name), settings, resources, needs, origin, confined=confined)
    commit, branch = _revision(resources, request.commit or None, origin), request.branch or MAIN_BRANCH
    return with_inputs(replace(spec, labels=request.labels, commit=commit, branch=branch))


def require_allowed(saved: Benchmark, config: Config) -> None:
    """Raises InputError unless a page could start that schedule's run today. It reads none of the run's files."""
    with at(f"the saved schedule {saved.name}"):
        settings = checked_settings(load_suite(saved.suite), saved.settings, config.servers, config.environments)
        require_declared(type(settings), as_json(settings), config.allowed_settings, config.uploads)
        require_present(config.uploads, as_json(settings))


def _revision(resources: Resources, given: str | None, origin: Origin) -> str | None:
    """A branch's name is looked up now, so that every run of a request measures one commit."""
    environment = resources.environment
    if resources.uses(CHECKOUT) and not environment.checkout and not environment.build:
        raise InputError("{checkout} is used, but the run has no environment with a checkout. Name one.")
    if not resources.takes_revisions:
        return given
    if not given and not environment.checkout:
        raise InputError("{commit} is used, and there is no checkout to take it from. Name a release with --commit.")
    try:
        return given and revisions.checked(environment, given, is_trusted=is_trusted(origin))
    except RunError as error:
        raise InputError(f"the revision cannot be looked up on this machine. {error}") from None


def is_trusted(origin: Origin) -> bool:
    return origin not in _UNTRUSTED


def resources_of(request: RunRequest, config: Config) -> Resources:
    """For a request that names its suite."""
    suite = load_suite(str(request.suite))
    return Resources.of(checked_settings(suite, request.settings, config.servers, config.environments), config)


def refuse_other_commit(spec: RunSpec) -> None:
    """For a run on this machine. If its checkout is prepared first, or cannot be read, the run itself finds out."""
    if not spec.resources.environment.prepare and not spec.resources.takes_revisions:
        with suppress(RunError):
            require_commit(spec.resources.environment, spec.commit)


def restore(run: Run, config: Config) -> RunSpec:
    """The spec of a queued run, without its files. The config of this moment applies, with any new limits."""
    settings = typed_settings(run.suite, run.settings)
    return RunSpec(
        run.benchmark,
        run.suite,
        suite_source(run.suite),
        settings,
        Resources.of(settings, config),
        parse_settings(Needs, run.needs),
        run.origin,
        run.purpose,
        run.experiment_id,
        run.labels,
        run.commit,
        run.branch,
    )


def new_run(spec: RunSpec) -> Run:
    queued_at = now()
    return Run(
        new_id(queued_at),
        spec.benchmark,
        spec.suite,
        spec.origin,
        as_json(spec.settings),
        queued_at,
        labels=spec.labels,
        commit=spec.commit,
        branch=spec.branch,
        needs=stated_needs(spec.needs),
        purpose=spec.purpose,
        experiment_id=spec.experiment_id,
    )


def with_inputs(spec: RunSpec) -> RunSpec:
    """The spec with the content of the files that its settings name, unless it has that already."""
    inputs = spec.inputs or {
        name: READERS[setting.reach](Path(path), **spec.settings.bounds_of(name))
        for name, setting in declared(type(spec.settings)).items()
        if setting.reach in READERS and (path := getattr(spec.settings, name))
    }
    return replace(spec, inputs=inputs)


def refuse_hashes(settings: Mapping[str, Any]) -> None:
    if masked := [name for name, value in settings.items() if has_hash(value)]:
        raise InputError(
            f"{masked[0]} held what may be a secret, so only its hash was stored. Start the run with the real value: "
            f"declare it in a benchmark in the config, or give it with --set {masked[0]}=…",
            field=masked[0],
        )


def _on_top(below: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A new server or address replaces the one below, and does not inherit its API key."""
    replaced = ("url", "server", "api_key_env") if given.keys() & {"url", "server"} else ()
    return {name: value for name, value in below.items() if name not in replaced} | dict(given)
