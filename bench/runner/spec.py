"""A run as a value: all that it takes to execute it, with every name from the config already looked up."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from bench.spec.common import BaseSettings, ModelSettings, ReferenceSettings
from bench.spec.environments import Environment
from bench.spec.errors import InputError, RunError
from bench.spec.job import Job
from bench.spec.needs import Needs
from bench.spec.placeholders import CHECKOUT, COMMIT
from bench.spec.registry import load_suite
from bench.spec.servers import PairedSettings, ServedSettings, Server, declared_at
from bench.spec.settings import AUTO, as_json, declared, parse_settings
from storage.records import MAIN_BRANCH, Origin, Purpose

if TYPE_CHECKING:  # executing a run needs none of the config's libraries
    from bench.config.load import Config


@dataclass(frozen=True)
class Resources:
    """The software, the servers and the devices that a run uses."""

    environment: Environment = field(default_factory=Environment)
    server: Server | None = None
    baseline: Server | None = None  # a server that the run compares its own server or model with
    gpus: int = 0  # how many it takes on a machine that has any. 0 on the CPU, on MPS, or with a running server.
    requires_gpus: bool = False  # otherwise it uses the CPU of a machine that has none
    loads_model: bool = False  # beside its servers, on the GPUs that they leave or else on the CPU

    @classmethod
    def of(cls, settings: BaseSettings | ModelSettings, config: "Config") -> "Resources":
        """Raises RunError if the settings name something that has left the config."""
        name = settings.environment if isinstance(settings, BaseSettings) else ""
        environment = _declared("environment", name, config.environments) if name else Environment()
        own = cls._of_subject(settings, environment, config)
        return own._with_reference(settings, config) if isinstance(settings, ReferenceSettings) else own

    @classmethod
    def _of_subject(
        cls, settings: BaseSettings | ModelSettings, environment: Environment, config: "Config"
    ) -> "Resources":
        if isinstance(settings, ServedSettings):
            server, baseline = _server(settings.server, settings.url, settings.api_key_env, config), None
            if isinstance(settings, PairedSettings):  # a declared baseline has a key of its own
                key = "" if settings.baseline else settings.api_key_env
                baseline = _server(settings.baseline, settings.baseline_url, key, config)
            launched = [each.gpus for each in (server, baseline) if each and each.launch]
            return cls(environment, server, baseline, max(launched, default=0))
        if isinstance(settings, ModelSettings) and settings.device in ("cuda", "auto"):
            return cls(environment, gpus=settings.gpus, requires_gpus=settings.device == "cuda")
        return cls(environment)

    def _with_reference(self, settings: ReferenceSettings, config: "Config") -> "Resources":
        if not settings.reference or settings.reference not in config.servers:
            more = settings.gpus_for_reference()
            beside = replace(self, gpus=self.gpus + more, requires_gpus=more > 0, loads_model=True)
            return beside if self.server else self
        paired = replace(self, baseline=config.servers[settings.reference], loads_model=not self.server)
        return replace(paired, gpus=paired.server_gpus + (0 if self.server else self.gpus))

    @property
    def server_gpus(self) -> int:
        """How many of its GPUs are for the servers that it launches, which take turns on them."""
        return max((each.gpus for each in self.servers if each.launch), default=0)

    @property
    def servers(self) -> list[Server]:
        return [each for each in (self.server, self.baseline) if each]

    def uses(self, placeholder: str) -> bool:
        """Whether what a run executes has that placeholder: a launch command, or the Python and its variables."""
        launches = [server.launch for server in self.servers if server.launch]
        if self.servers and not launches:
            return False
        return any(
            placeholder in text for text in (*launches, self.environment.python, *self.environment.variables.values())
        )

    @property
    def takes_revisions(self) -> bool:
        """Whether a run can measure a revision of its own choice."""
        if self.environment.build:
            return self.uses(CHECKOUT) or self.uses(COMMIT)
        return self.uses(COMMIT) and not self.environment.checkout

    def require_revisions(self) -> None:
        """Raises InputError, with what the config lacks, unless it takes revisions."""
        name = self.environment.name
        if self.takes_revisions:
            return
        if self.environment.build:
            raise InputError(
                f"nothing that this run executes depends on the revision of {name}. Put {{checkout}} or {{commit}} "
                "into the server's launch command, or into the environment's python or variables."
            )
        lack = f"{name} has no build command" if name else "this run names no environment"
        raise InputError(
            f"measuring another revision takes an environment with checkout and build, and {lack}. If there is "
            'nothing to build, build = "true" will do.'
        )

    def gpus_among(self, available: int) -> int:
        """How many GPUs it takes on a machine that has `available`."""
        return self.gpus if available or self.requires_gpus else 0

    def with_folders(self, change: Callable[[str], str]) -> "Resources":
        """With other working directories for its commands."""
        server, baseline = (each and replace(each, folder=change(each.folder)) for each in (self.server, self.baseline))
        environment = replace(self.environment, folder=change(self.environment.folder))
        return replace(self, environment=environment, server=server, baseline=baseline)


@dataclass(frozen=True)
class RunSpec:
    """It holds secrets, so it is never stored. The queue keeps a run's masked settings, and resolves them again."""

    benchmark: str
    suite: str
    source: str  # "module:attribute" of the suite's declaration
    settings: BaseSettings
    resources: Resources
    needs: Needs = field(default_factory=Needs)
    origin: Origin = "cli"
    purpose: Purpose = "trend"
    experiment_id: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    commit: str | None = None  # the revision to measure, if its resources take one; else only what the caller states
    branch: str = MAIN_BRANCH
    confined: bool = False  # it has a hub model that only a page or a remote caller named
    prepare: bool = True  # false: its environment is as the run before left it
    keep_server: bool = False  # the server that it launches stays up for its experiment's next run
    inputs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the user's files, by setting
    companions: tuple["RunSpec", ...] = ()  # the variants that it is interleaved with, on the same devices
    previous: list[dict[str, Any]] = field(default_factory=list)  # the fields of the Results that a search starts from

    @property
    def all_resources(self) -> list[Resources]:
        """What to reserve: its own and its companions'."""
        return [each.resources for each in (self, *self.companions)]

    @property
    def needs_own_torch(self) -> bool:
        """Whether it loads a model in Inferwatch's own environment."""
        if self.resources.server:
            return self.resources.loads_model
        return not self.resources.environment.name and load_suite(self.suite, as_json(self.settings)).needs_torch

    @property
    def is_search(self) -> bool:
        """Whether the run searches for its own loads."""
        settings = declared(type(self.settings)).values()
        return any(each.many and each.takes_auto and AUTO in getattr(self.settings, each.name) for each in settings)

    def job(self) -> Job:
        """What the run's own process is told."""
        return Job(
            self.suite, self.source, as_json(self.settings), self.inputs, confined=self.confined, previous=self.previous
        )

    def to_json(self) -> str:
        companions = [each.to_json() for each in self.companions]
        parts = {"settings": as_json(self.settings), "resources": asdict(self.resources), "needs": asdict(self.needs)}
        return json.dumps(vars(self) | parts | {"companions": companions})

    @classmethod
    def from_json(cls, text: str) -> "RunSpec":
        fields = json.loads(text)
        used = fields["resources"]
        used |= {name: used[name] and Server(**used[name]) for name in ("server", "baseline")}
        parts = {
            "settings": typed_settings(fields["suite"], fields["settings"]),
            "resources": Resources(**used | {"environment": Environment(**used["environment"])}),
            "needs": parse_settings(Needs, fields["needs"]),
            "companions": tuple(map(cls.from_json, fields["companions"])),
        }
        return cls(**fields | parts)


def typed_settings(suite: str, values: Mapping[str, Any]) -> BaseSettings:
    """From the JSON of settings that were checked before."""
    settings: BaseSettings = parse_settings(load_suite(suite, values).settings, values)
    return settings


def _server(name: str, url: str, api_key_env: str, config: "Config") -> Server:
    if name:
        server: Server = _declared("server", name, config.servers)
    else:
        server = declared_at(url, config.servers) or Server(name=url, url=url)
    return replace(server, api_key_env=api_key_env or server.api_key_env)


def _declared(noun: str, name: str, declarations: Mapping[str, Any]) -> Any:
    if name not in declarations:
        raise RunError(f"The config no longer declares the {noun} {name}. Declare it, and run this again.")
    return declarations[name]
