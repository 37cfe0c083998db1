"""The Client that works through a service's API."""

import json
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, urlsplit
from zoneinfo import ZoneInfo

import httpx
import pydantic

from bench.config.data_dir import Announcement
from bench.config.zones import local_zone
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import Metrics, metric_words
from bench.history.report_request import ReportRequest
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.service import records
from bench.service.api.tokens import is_well_formed
from bench.service.client import PAGE, Client, ExperimentRequest, ServiceGone
from bench.service.records import ExperimentRecord, RunRecord, to_json
from bench.spec.errors import Conflict, InputError, NotFound, RunError, is_a_matrix, unknown
from bench.spec.quantities import DEFAULT_MARGIN
from bench.spec.secrets import TOKEN
from storage.records import Alert, Experiment, ImportedFile, Incident, Merged, Run, SavedSchedule
from storage.sandbox import Answer

T = TypeVar("T")

WAIT_SECONDS = 120.0
TRANSFER_SECONDS = 3600.0
CHUNK_BYTES = 1 << 20


class HttpClient(Client):
    def __init__(self, url: str, token: str, announced: Callable[[], Announcement | None] | None = None) -> None:
        """`announced` is for a service on this machine, which has another token, and perhaps port, after a restart."""
        self._url, self._token, self._announced = url, token, announced

    @classmethod
    def remote(cls, address: str, token: str) -> "HttpClient":
        try:
            url = urlsplit(address if "://" in address else f"http://{address}")
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
        except ValueError:
            is_valid = False
        if not is_valid or " " in address or not address.isprintable():  # it is not repeated: it may hold the token
            raise InputError(f"--service takes an address such as https://bench.example.com, and the token is {TOKEN}.")
        if not is_well_formed(token := token.strip()):
            raise InputError(f"{TOKEN} holds spaces or other characters that no token has. Copy it again.")
        return cls(f"{url.scheme}://{url.netloc}", token)

    @property
    def address(self) -> str:
        return self._url

    @property
    def zone(self) -> ZoneInfo:
        return local_zone()

    def check_health(self) -> None:
        self.call("GET", "/health")

    def status(self) -> records.ServiceStatus:
        return _parsed(records.ServiceStatus, self.call("GET", "/status"))

    def benchmarks(self) -> records.Catalogue:
        return _parsed(records.Catalogue, self.call("GET", "/benchmarks"))

    def workers(self) -> list[records.WorkerInfo]:
        return _parsed(list[records.WorkerInfo], self.call("GET", "/workers")["workers"])

    def forget_worker(self, name: str) -> None:
        self.call("DELETE", f"/workers/{name}")

    def pause(self, benchmark: str, paused: bool = True) -> None:
        self.call("POST", f"/schedules/{benchmark}", {"paused": paused})

    def saved_schedules(self) -> list[SavedSchedule]:
        return _parsed(list[SavedSchedule], self.call("GET", "/schedules")["schedules"])

    def save_schedule(self, schedule: SavedSchedule) -> SavedSchedule:
        body = {key: value for key, value in vars(schedule).items() if key != "name"}
        return _parsed(SavedSchedule, self.call("PUT", f"/schedules/{schedule.name}", body))

    def remove_schedule(self, name: str) -> None:
        self.call("DELETE", f"/schedules/{name}")

    def request_for(self, target: str, settings: Mapping[str, Any]) -> RunRequest:
        """The service has the config, and checks the settings."""
        offered = self.benchmarks()
        needs = {each.name: each.needs for each in offered.benchmarks}
        if target in needs:
            return RunRequest(None, target, dict(settings), needs=needs[target])
        if cells := offered.cells(target):
            raise is_a_matrix(target, (cell.name for cell in cells))
        if target not in offered.suites:
            raise unknown("suite or benchmark", target, [*offered.suites, *needs])
        return RunRequest(target, settings=dict(settings))

    def enqueue(self, request: RunRequest) -> list[str]:
        return list(self.call("POST", "/runs", request)["run_ids"])

    def get_run(self, run_id: str) -> RunRecord:
        return _parsed(RunRecord, self.call("GET", f"/runs/{run_id}"))

    def runs(
        self,
        *,
        benchmark: str = "",
        suite: str = "",
        status: str = "",
        search: str = "",
        limit: int = PAGE,
        offset: int = 0,
    ) -> list[records.RunSummary]:
        wanted = {"benchmark": benchmark, "suite": suite, "status": status, "search": search}
        reply = self.call("GET", "/runs", params=wanted | {"limit": limit, "offset": offset})
        return _parsed(list[records.RunSummary], reply["runs"])

    def log(self, run_id: str) -> str:
        return str(self.call("GET", f"/runs/{run_id}/log")["log"])

    def cancel(self, run_id: str) -> RunRecord:
        return _parsed(RunRecord, self.call("POST", f"/runs/{run_id}/cancel"))

    def exclude(self, run_id: str, reason: str | None) -> RunRecord:
        return _parsed(RunRecord, self.call("POST", f"/runs/{run_id}/exclusion", {"reason": reason}))

    def store_run(self, run: Run, outcome: Outcome) -> RunRecord:
        return _parsed(RunRecord, self.call("PUT", f"/runs/{run.run_id}", {"run": run, "outcome": outcome.to_json()}))

    def series(self, series_id: str) -> records.SeriesRecord:
        return _parsed(records.SeriesRecord, self.call("GET", f"/series/{series_id}"))

    def start_experiment(self, request: ExperimentRequest) -> ExperimentRecord:
        return _parsed(ExperimentRecord, self.call("POST", f"/experiments/{request.kind}", request))

    def get_experiment(self, experiment_id: str) -> ExperimentRecord:
        return _parsed(ExperimentRecord, self.call("GET", f"/experiments/{experiment_id}"))

    def experiments(self, *, limit: int = PAGE, offset: int = 0) -> list[ExperimentRecord]:
        reply = self.call("GET", "/experiments", params={"limit": limit, "offset": offset})
        return _parsed(list[ExperimentRecord], reply["experiments"])

    def cancel_experiment(self, experiment_id: str) -> ExperimentRecord:
        return _parsed(ExperimentRecord, self.call("POST", f"/experiments/{experiment_id}/cancel"))

    def store_experiment(self, experiment: Experiment) -> ExperimentRecord:
        return _parsed(ExperimentRecord, self.call("PUT", f"/experiments/{experiment.experiment_id}", experiment))

    def compare_runs(self, *run_ids: str, margin: str = DEFAULT_MARGIN, metrics: Metrics = ()) -> Comparison:
        body = {"runs": run_ids, "margin": margin, "metrics": metric_words(metrics)}
        return _parsed(Comparison, self.call("POST", "/compare", body))

    def alerts(self) -> list[Alert]:
        return _parsed(list[Alert], self.call("GET", "/alerts")["alerts"])

    def incidents(self) -> list[Incident]:
        return _parsed(list[Incident], self.call("GET", "/incidents")["incidents"])

    def get_incident(self, incident_id: str) -> Incident:
        return _parsed(Incident, self.call("GET", f"/incidents/{incident_id}"))

    def decide(self, incident_id: str, action: str, note: str = "", *, revision: int | None = None) -> Incident:
        body = {"action": action, "note": note, "revision": revision}
        return _parsed(Incident, self.call("POST", f"/incidents/{incident_id}", body))

    def triage(self, alert_id: str, action: str, note: str = "", *, revision: int | None = None) -> Alert:
        body = {"action": action, "note": note, "revision": revision}
        return _parsed(Alert, self.call("POST", f"/alerts/{alert_id}", body))

    def query(self, sql: str) -> Answer:
        return Answer(**self.call("POST", "/sql", {"query": sql}))

    def report(self, request: ReportRequest) -> str:
        return str(self.call("POST", "/report", request)["html"])

    def imports(self) -> records.Imports:
        return _parsed(records.Imports, self.call("GET", "/imports"))

    def add_upload(self, name: str, source: BinaryIO) -> str:
        return str(self._send_file("/uploads", source, {"name": name})["path"])

    def add_import(self, parcel: Path, file: ImportedFile) -> Merged:
        with parcel.open("rb") as source:
            return _parsed(Merged, self._send_file("/imports", source, vars(file)))

    def _send_file(self, path: str, source: BinaryIO, params: Mapping[str, Any]) -> Any:
        self.status()  # a refusal in the middle of a large body would look like a broken connection
        content = iter(partial(source.read, CHUNK_BYTES), b"")
        with self._request("POST", path, TRANSFER_SECONDS, content=content, params=params) as response:
            return json.loads(response.read())

    def remove_import(self, import_id: str, *, dry_run: bool = False) -> records.ImportRecord:
        return _parsed(records.ImportRecord, self.call("DELETE", f"/imports/{import_id}", {"dry_run": dry_run}))

    def judge_imported(self) -> int:
        return int(self.call("POST", "/imports/judge")["left"])

    def backup(self, target: Path) -> None:
        with self._request("GET", "/backup", TRANSFER_SECONDS) as response, target.open("wb") as file:
            file.writelines(response.iter_bytes(CHUNK_BYTES))

    def prune(self, keep_days: int, *, dry_run: bool = False) -> records.Pruned:
        return _parsed(records.Pruned, self.call("POST", "/prune", {"keep_days": keep_days, "dry_run": dry_run}))

    def call(self, method: str, path: str, body: object = None, params: Mapping[str, Any] | None = None) -> Any:
        """The JSON reply of any route under /api."""
        content = None if body is None else json.dumps(to_json(body)).encode()
        with self._request(method, path, WAIT_SECONDS, content=content, params=params) as response:
            return json.loads(response.read())

    @contextmanager
    def _request(self, method: str, path: str, seconds: float, **parts: Any) -> Iterator[httpx.Response]:
        """The response, if it is a success."""
        if self._announced and (service := self._announced()):
            self._url, self._token = service.url, service.token
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        url = f"{self._url}/api{quote(path, errors='replace')}"
        # The token must reach neither a proxy that the environment names, nor the target of a redirect.
        options: dict[str, Any] = {"trust_env": False, "follow_redirects": False, "timeout": seconds}
        # Python's own context reads SSL_CERT_FILE. Plain HTTP needs none, and is spared the time to load one.
        verify = self._url.startswith("https:") and ssl.create_default_context()
        try:
            with httpx.stream(method, url, headers=headers, verify=verify, **options, **parts) as response:
                self._check(response)
                yield response
        except httpx.HTTPError as error:
            if distrust := _certificate_error(error):
                raise RunError(
                    f"The certificate of {self._url} is not trusted ({distrust.verify_message}). If your own authority "
                    "signed it, name that authority's file in SSL_CERT_FILE."
                ) from None
            raise ServiceGone(f"The service at {self._url} does not answer ({error}).") from error

    def _check(self, response: httpx.Response) -> None:
        kind, status = response.headers.get("Content-Type"), response.status_code
        is_ours = kind == "application/json" or (kind, status) == ("application/octet-stream", 200)
        if status == 401 and self._announced:
            raise ServiceGone(f"The service at {self._url} was restarted.")
        if status == 401:
            raise InputError(
                f"{self._url} {'does not know this' if self._token else 'needs a'} token. Set {TOKEN} to one that "
                "`inferwatch tokens` shows on the service's machine."
            )
        if not is_ours and status in (502, 503, 504):  # from a proxy
            raise ServiceGone(f"The service at {self._url} does not answer (HTTP {status}).")
        if not is_ours:
            advice = "Its output says why" if self._announced else "Check the address, and the proxy's limits"
            raise RunError(f"{self._url} answered HTTP {status}, and not as the API does. {advice}.")
        if status != 200:
            error = json.loads(response.read()).get("error", f"{self._url} answered HTTP {status}.")
            raise {404: NotFound, 409: Conflict}.get(status, InputError if status < 500 else RunError)(error)


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


_adapter: Callable[[Any], "pydantic.TypeAdapter[Any]"] = cache(pydantic.TypeAdapter)


def _parsed(kind: type[T], reply: object) -> T:
    try:
        record: T = _adapter(kind).validate_python(reply)
    except pydantic.ValidationError:
        raise RunError("The service's answer has an unknown form. Use the same version of Inferwatch as it.") from None
    return record
