"""Checks what runs will need, without running any."""

import asyncio
import importlib.util
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.config.targets import Target
from bench.engines import hub
from bench.engines.servers.connection import api_key, connect
from bench.engines.servers.discovery import UnknownModel, discover, facts_of, require_room, wait_until_healthy
from bench.runner import checkout
from bench.runner.environment import software_facts
from bench.runner.gpus import find_gpus, users_of
from bench.scheduling.placement import options_on
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.scheduling.workers import own_worker
from bench.service.client import Client
from bench.service.home_client import HomeClient
from bench.service.ownership import find_service
from bench.spec.common import NGRAM, NO_MODEL, STARTER_RETRIEVER
from bench.spec.environments import Environment
from bench.spec.errors import InputError, RunError
from bench.spec.events import Fact, Resolved
from bench.spec.light import cannot_load_models
from bench.spec.placeholders import CHECKOUT
from bench.spec.registry import load_suite, suite_names, usable_suites
from bench.spec.servers import ServedSettings, Server
from bench.spec.settings import as_json, declared
from storage.records import now

Check = tuple[str, Callable[[], str]]  # its subject, and what gives its finding or raises its problem


def of_service(client: Client) -> Iterator[Check]:
    yield "service", partial(_service, client)


def of_requests(here: HomeClient, requests: Sequence[RunRequest]) -> Iterator[Check]:
    for request in requests:
        yield str(request.benchmark or request.suite), partial(_benchmark, request, here.config(), here.home)


def of_everything(here: HomeClient) -> Iterator[Check]:
    home, config = here.home, here.config()
    yield (
        "config",
        lambda: f"benchmarks: {len(config.declared)}, servers: {len(config.servers)}, time zone: {config.zone}",
    )
    yield "data", partial(_data, here)
    yield "GPUs", partial(_gpus, config)
    if reason := cannot_load_models():
        yield "install", lambda: f"light, so the starters are left out. {reason}"
    for name in sorted(set(suite_names()) - set(usable_suites())):
        yield f"suite {name}", partial(_suite, name)
    for target in config.notify:
        yield f"notify {target.label}", partial(_target, target)
    for name, environment in config.environments.items():
        yield f"environment {name}", partial(_environment, environment)
    for name, server in config.servers.items():
        users = (each.settings for each in config.declared.values() if each.settings.get("server") == name)
        environment = config.environments.get(next(users, {}).get("environment", ""), Environment())
        yield f"server {name}", partial(_server, server, environment)
    for name in config.declared or ({} if reason else config.starters):
        yield f"benchmark {name}", partial(_benchmark, RunRequest(benchmark=name), config, home)


def _data(here: HomeClient) -> str:
    home = here.home
    service = find_service(home)
    served = _service(service) if service else "no service is running, so no schedule fires"
    if not service:
        here.runs(limit=1)  # which opens the database
    return f"{home.path}, {shutil.disk_usage(home.path).free / 1e9:.0f} GB free; {served}"


def _service(client: Client) -> str:
    status, workers = client.status(), client.workers()
    away = [f"The worker {each.name} is away." for each in workers if each.away_since]
    if problems := [*status.problems, *filter(None, [status.config_error]), *away]:
        raise RunError(" ".join(problems))
    return f"served at {client.address}, version {status.version}, workers: {len(workers)}"


def _gpus(config: Config) -> str:
    found = find_gpus(config.gpus)
    if found.absent:
        raise RunError(f"the config names GPU {min(found.absent)}, which is absent or hidden. Correct gpus.")
    usable = ", ".join(f"{gpu.index}: {gpu.name}{' (in use)' if users_of(gpu) else ''}" for gpu in found.gpus)
    if found.problems:
        raise RunError(" ".join(found.problems) + (f" Runs can use {usable}." if usable else ""))
    return usable or "no NVIDIA GPU"


def _suite(name: str) -> str:
    return load_suite(name).question


def _target(target: Target) -> str:
    target.url()
    return "its URL is valid; nothing was sent"


def _environment(environment: Environment) -> str:
    is_built = CHECKOUT in environment.python and environment.build  # then its Python does not exist yet
    events = [] if is_built else software_facts(environment, in_process=False)
    events += checkout.describe(environment) if environment.checkout else []
    facts = {event.name: event.value for event in events if isinstance(event, Fact)}
    known = facts.get("packages", {}) | facts
    shown = [f"{name} {known[name]}" for name in ("python", "torch", "transformers", "commit") if name in known]
    notes = [f"runs on its branch {e.branch} raise no alerts" for e in events if isinstance(e, Resolved) and e.branch]
    notes += [f"{key} was not run" for key in ("prepare", "build") if getattr(environment, key)]
    return "; ".join([", ".join(shown) or "Inferwatch's own Python", *notes])


def _benchmark(request: RunRequest, config: Config, home: Home) -> str:
    spec = resolve(request, config, "cli")
    findings, resources = [f"{len(rows)} {name}" for name, rows in spec.inputs.items()], spec.resources
    try:
        options_on(own_worker(config), spec)
    except RunError:
        if not home.fleet.exists():
            raise
        return "; ".join(["it is for another worker, whose models and servers were not checked", *findings])
    values = as_json(spec.settings)
    if resources.baseline:  # which a reference that is a server is too
        role = "reference" if values.pop("reference", None) else "baseline"
        findings.append(f"its {role}: {_server(resources.baseline, resources.environment)}")
    if resources.server and isinstance(spec.settings, ServedSettings):
        findings.insert(0, _server(resources.server, resources.environment, spec.settings))
    for name, setting in declared(type(spec.settings)).items():
        if setting.reach == "model" and name != "tokenizer" and values.get(name, "") not in ("", NGRAM, NO_MODEL):
            findings.append(_model(values[name], values.get("revision", "") if name == "model" else ""))
    return "; ".join(findings)


@cache
def _model(name: str, revision: str) -> str:
    if name == STARTER_RETRIEVER:
        return "the starter retriever is built by its first run"
    if not Path(name).is_absolute() and not importlib.util.find_spec("huggingface_hub"):  # the light install
        return f"{name} was not checked, since that takes the package huggingface_hub"
    return f"{name} is " + ("here" if hub.weights_fingerprint(hub.locate(name, revision)) else "there to download")


def _server(server: Server, environment: Environment, settings: ServedSettings | None = None) -> str:
    """Without a run's settings, a server with several models is fine."""
    if server.api_key_env:
        api_key(server)
    finding = _program(server, environment) if server.launch else asyncio.run(_describe(server, settings))
    return finding + (f"; runs wait for its hours, {server.hours}" if not server.seconds_allowed(now()) else "")


def _program(server: Server, environment: Environment) -> str:
    try:
        words = shlex.split(server.launch, comments=True)
    except ValueError as error:
        raise InputError(f"its launch command is not valid ({error}). Check its quotes.") from None
    program = next((word for word in words if not re.match(r"\w+=", word)), "")
    if not re.fullmatch(r"[\w./+-]+", program) or program in ("cd", ".", "exec", "export", "set"):
        return "it is launched for each run, by a command that was not checked"
    search = environment.process_variables().get("PATH")
    if not (path := shutil.which(Path(server.folder) / program if "/" in program else program, path=search)):
        raise RunError(f"its launch command runs {program}, which is not found. Install it, or give its full path.")
    return f"it is launched for each run with {path}, which was not started now"


async def _describe(server: Server, settings: ServedSettings | None) -> str:
    engine, model = (settings.engine, settings.model) if settings else ("auto", None)
    async with connect(server) as connection:
        await wait_until_healthy(connection, lambda _: None, 2)
        backend = await discover(connection, engine, model)
        facts, counters = await facts_of(backend), await backend.counters()
    if not backend.site.models:
        raise RunError(f"it lists no models, so {backend.model} cannot be confirmed. Check url; a run may still work.")
    if model and backend.model not in backend.site.models:
        raise RunError(f"{UnknownModel(backend.site, model, ' in its list')}. A run tests whether it takes that name.")
    require_room(facts, settings.longest_request() if settings else 0)
    shown: dict[str, Any] = {"kind": backend.kind, "engine": backend.engine, "model": backend.model}
    shown |= {"build": facts.get("server_build"), "context": facts.get("context")}
    described = ", ".join(f"{name} {value}" for name, value in shown.items() if value)
    if counters.output_tokens is None:
        flag = backend.reports.others_load
        remedy = f". Start it with {flag}" if flag.startswith("`") else ""
        return f"{described}; it shows no token counters, so others' work may go unnoticed{remedy}"
    return described
