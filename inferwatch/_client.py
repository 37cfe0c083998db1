"""The Client and its records. `inferwatch` imports them on first use, since a run's Python lacks their libraries."""

from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import BisectRequest
from bench.experiments.choose.finding import Choice
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import CompareRequest
from bench.experiments.confirm.request import ConfirmRequest
from bench.history.report_request import ReportRequest
from bench.scheduling.request import RunRequest
from bench.service import connect as _connecting
from bench.service.client import Client
from bench.service.records import ExperimentRecord, RunRecord, RunResult, RunSummary, SeriesRecord, to_json
from dashboard.report import render as _render

__all__ = [
    "BisectRequest",
    "Bisection",
    "Choice",
    "ChooseRequest",
    "Client",
    "CompareRequest",
    "Comparison",
    "ConfirmRequest",
    "ExperimentRecord",
    "ReportRequest",
    "RunRecord",
    "RunRequest",
    "RunResult",
    "RunSummary",
    "SeriesRecord",
    "connect",
    "to_json",
]


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    home: _connecting.StrPath | None = None,
    config: _connecting.StrPath | None = None,
) -> Client:
    """Returns a `Client` for the service at `url`. `token` defaults to INFERWATCH_TOKEN, and decides what you may do.

    Without `url`, it uses a data directory as the commands do: `home`, else INFERWATCH_HOME, else the user's data
    folder. That works whether or not a service is running there, and follows one that starts or stops.
    """
    return _connecting.connect(url, token, home, config, _render)
