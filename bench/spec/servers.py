"""How a server is declared, and the settings of every run against one."""

import ipaddress
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from bench.spec.common import BaseSettings
from bench.spec.engines import SERVER_ENGINES
from bench.spec.errors import InputError
from bench.spec.settings import Role, setting

MAX_CONCURRENCY = 4096
_ROUTE = re.compile(r"(/v1)?(/chat/completions|/completions?|/models)?$")
_OURS = ("model", "prompt", "messages", "stream", "n", "n_cmpl", "best_of", "max_tokens", "n_predict")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def root_url(value: object) -> str:
    """The server's root, however much of a route was pasted. Errors do not repeat it, since it may hold a key."""
    if value == "":
        return ""
    text = str(value).strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        valid = isinstance(value, str) and url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or " " in text or not text.isprintable():
        raise InputError("url must be an http or https address, such as http://localhost:8000.")
    if url.username or url.password or url.query or url.fragment:
        raise InputError("url must not hold a login or a query. Name the variable that holds the key in api_key_env.")
    return f"{url.scheme}://{url.netloc.lower()}{_ROUTE.sub('', url.path.rstrip('/'))}"


def _variable_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"([A-Z_][A-Z0-9_]*)?", value):
        raise InputError("api_key_env is the name of an environment variable, such as MY_API_KEY, and never the key.")
    return value


def _hours(value: object) -> str:
    if value == "":
        return ""
    try:
        start, end = (
            time.fromisoformat(part.strip().zfill(5).replace("24:00", "00:00")) for part in str(value).split("-")
        )
    except ValueError:
        start = end = time()
    if start.tzinfo or end.tzinfo:
        raise InputError(f"hours are in the config's timezone. Leave the offset out of {value!r}.")
    if start == end:
        raise InputError(f'hours must be two different times, such as "22:00-06:00"; got {value!r}.')
    return f"{start:%H:%M}-{end:%H:%M}"


def _command(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise InputError('launch and stop are shell commands in quotes, such as "vllm serve MODEL --port {port}".')
    return value.strip()


def _json_object(value: object) -> str:
    """Checks extra_body, and returns it as sorted JSON, since it is part of the series key."""
    try:
        fields = json.loads(value.strip() or "{}") if isinstance(value, str) else value
        text = json.dumps(fields, sort_keys=True, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InputError('extra_body must be a JSON object or a TOML table, such as {"top_k": 40}.')
    if taken := [name for name in _OURS if name in fields]:
        raise InputError(f"extra_body cannot set {taken[0]}, which the measurement depends on. Leave it out.")
    if any(re.fullmatch("api[-_]?key|authorization", name, re.IGNORECASE) for name in fields):
        raise InputError("extra_body must not hold a key: servers take that in a header. Use api_key_env.")
    return text if fields else ""


def _key_setting() -> str:
    help = "The name of the environment variable that holds the API key, on the machine that sends the requests."
    return setting("", Role.INCIDENTAL, help, reach="trust", normalise=_variable_name)


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The keys of a [servers.NAME] table."""

    url: str = setting(
        "", Role.FACT, "The address of a server that is already running. Give this or `launch`.", normalise=root_url
    )
    launch: str = setting(
        "",
        Role.FACT,
        "A shell command that starts the server for each run, on 127.0.0.1 at `{port}`. It runs in the config's "
        "folder. `CUDA_VISIBLE_DEVICES` has the reserved GPUs, and `{gpus}` their UUIDs.",
        normalise=_command,
    )
    stop: str = setting(
        "",
        Role.FACT,
        "A shell command that stops it. Needed if `launch` returns at once, or starts a container. Processes that "
        "`launch` started also get SIGTERM, then SIGKILL after 20 s.",
        normalise=_command,
    )
    gpus: int = setting(
        1, Role.INCIDENTAL, "How many GPUs a launch reserves, on a worker that has any.", minimum=0, maximum=64
    )
    start_timeout_s: float = setting(
        600.0, Role.INCIDENTAL, "How long a launched server may take to become healthy.", minimum=1, maximum=86_400
    )
    hardware: str = setting(
        "", Role.IDENTITY, "A name for the hardware that it runs on. Empty: unknown, or the worker's if it is launched."
    )
    api_key_env: str = _key_setting()
    hours: str = setting(
        "",
        Role.INCIDENTAL,
        'When runs may use it, such as "22:00-06:00", in the config\'s time zone. A run waits for these hours, and '
        "is stopped when they end.",
        normalise=_hours,
    )
    max_concurrency: int = setting(
        MAX_CONCURRENCY,
        Role.INCIDENTAL,
        "The most requests at once. A higher `concurrency` is refused, and arrivals wait for a free place.",
        minimum=1,
        maximum=MAX_CONCURRENCY,
    )


@dataclass(frozen=True, kw_only=True)
class Server(Declaration):
    name: str  # an undeclared one is named by its url
    zone: str = "UTC"  # of its hours
    folder: str = "."  # where its commands run
    variant_of: str = ""  # the name of the table whose matrix declares it

    @property
    def address(self) -> str:
        """Its host, port and path, normalised so that two spellings of one address are equal. DNS is not asked."""
        url = urlsplit(self.url)
        host = "localhost" if self.is_local else url.hostname
        return f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}{url.path}"

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        return bool(self.launch) or is_loopback(host) or host == "0.0.0.0"

    def seconds_allowed(self, moment: datetime) -> float:
        """The seconds until its hours end, or 0 outside them."""
        if not self.hours:
            return float("inf")
        local = moment.astimezone(ZoneInfo(self.zone))
        start, end = (datetime.combine(local, time.fromisoformat(t), local.tzinfo) for t in self.hours.split("-"))
        start -= timedelta(days=start > local)
        end += timedelta(days=(start - end).days + 1)  # the first end after that start
        return max(0.0, (end.astimezone(UTC) - moment).total_seconds())

    def api_keys(self) -> list[str]:
        """The API key that requests carry, if they carry one."""
        key = os.environ.get(self.api_key_env, "").strip()
        return [key] if key else []


def variant_names(matrix: object, servers: Mapping[str, Server]) -> list[str]:
    """The servers that the matrix of that name declares. There are none if it is no matrix's name."""
    return [name for name, server in servers.items() if matrix and server.variant_of == matrix]


def declared_at(url: str, servers: Mapping[str, Server]) -> Server | None:
    address = Server(name=url, url=url).address
    return next((server for server in servers.values() if server.url and server.address == address), None)


@dataclass(frozen=True, kw_only=True)
class ServedSettings(BaseSettings):
    """For a suite that measures the server that `url` or `server` names. Its series also depend on that server and its
    model.
    """

    server: str = setting("", Role.IDENTITY, "The name of a server in the config. Give this or url.", neutral="")
    url: str = setting(
        "",
        Role.IDENTITY,
        "The address of a running server, such as localhost:8000.",
        reach="declared",
        neutral="",
        normalise=root_url,
    )
    model: str = setting("", Role.IDENTITY, "The model's name on the server. Needed only if it has several.")
    engine: str = setting(
        "auto",
        Role.IDENTITY,
        "Which routes to use: llamacpp for llama.cpp's own, openai for /v1 on any server. auto is llamacpp where "
        "the server has those routes.",
        choices=("auto", *SERVER_ENGINES),
    )
    api: str = setting(
        "auto",
        Role.IDENTITY,
        "chat uses the chat route, which applies the model's template; completions sends the prompt as it is. auto is "
        "chat where that works, but token ids for synthetic prompts on llamacpp.",
        choices=("auto", "chat", "completions"),
    )
    extra_body: str = setting(
        "",
        Role.IDENTITY,
        "Extra fields for every request's body, as a JSON object. null removes a field that Inferwatch would send.",
        reach="declared",
        normalise=_json_object,
    )
    api_key_env: str = _key_setting()
    request_timeout_s: float = setting(
        600.0, Role.INCIDENTAL, "A request fails after this many seconds.", minimum=0.1, maximum=86_400
    )
    silence_timeout_s: float = setting(
        120.0,
        Role.INCIDENTAL,
        "Streamed requests fail when none of them has received a token for this many seconds.",
        minimum=0.1,
        maximum=86_400,
    )

    def __post_init__(self) -> None:
        if bool(self.server) == bool(self.url):
            raise InputError("give either url, for a server's address, or server, for one that the config declares.")

    def check_against(self, server: Server) -> None:
        """Raises InputError for work that the server's declaration does not allow."""
        if (most := self.most_at_once()) > server.max_concurrency:
            raise InputError(
                f"{server.name} allows {server.max_concurrency} requests at once, and concurrency is {most}. "
                "Lower it, or raise that server's max_concurrency in the config.",
                field="concurrency",
            )

    def most_at_once(self) -> int:
        return 1

    def longest_request(self) -> int:
        """The tokens of the longest request, as far as the settings tell."""
        return 0


@dataclass(frozen=True, kw_only=True)
class PairedSettings(ServedSettings):
    """The base of the settings of a run that compares its server with a second one."""

    baseline: str = setting(
        "",
        Role.IDENTITY,
        "The server without speculative decoding, by its name in the config. Give this or baseline_url.",
        neutral="",
    )
    baseline_url: str = setting(
        "",
        Role.IDENTITY,
        "The address of a running server without speculative decoding.",
        reach="declared",
        neutral="",
        normalise=root_url,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.baseline) == bool(self.baseline_url):
            raise InputError(
                "this takes two servers. Give the second as baseline, if it is declared, or baseline_url.",
                field="baseline",
            )
        if (self.server, self.url) == (self.baseline, self.baseline_url):
            raise InputError(
                "the baseline is the server itself. Name another, or declare a second launch command.", field="baseline"
            )
