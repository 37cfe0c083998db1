"""Inferwatch from Python: `connect` gives a Client, and the other names are what a plug-in suite is written with.

A plug-in also imports this inside a run, in a Python that may have numpy alone.
"""

import importlib
from typing import TYPE_CHECKING

from bench import __version__
from bench.measure.context import Context
from bench.measure.samples import by_case, values
from bench.spec.common import BaseSettings, RunSettings, prompts_setting
from bench.spec.engines import Ability
from bench.spec.errors import Conflict, InputError, RunError
from bench.spec.events import Caution, Resolved, conclusion
from bench.spec.finding import Results
from bench.spec.servers import ServedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from storage.errors import StorageError
from storage.records import Alert, Check, Decision, Detail, Incident, Result, Sample, SavedSchedule

if TYPE_CHECKING:
    from bench.measure import intervals
    from bench.suites.served_model import Answer, ServedModel, served_model
    from inferwatch._client import (
        Bisection,
        BisectRequest,
        Choice,
        ChooseRequest,
        Client,
        CompareRequest,
        Comparison,
        ConfirmRequest,
        ExperimentRecord,
        ReportRequest,
        RunRecord,
        RunRequest,
        RunResult,
        RunSummary,
        SeriesRecord,
        connect,
        to_json,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports a name on its first use, with its libraries: numpy, aiohttp, or those of the service."""
        if name not in __all__:
            raise AttributeError(f"module 'inferwatch' has no attribute {name!r}")
        if name == "intervals":
            return importlib.import_module("bench.measure.intervals")
        is_for_servers = name in ("Answer", "ServedModel", "served_model")
        module = "bench.suites.served_model" if is_for_servers else "inferwatch._client"
        return getattr(importlib.import_module(module), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Ability",
    "Alert",
    "Answer",
    "BaseSettings",
    "BisectRequest",
    "Bisection",
    "Caution",
    "Check",
    "Choice",
    "ChooseRequest",
    "Client",
    "CompareRequest",
    "Comparison",
    "ConfirmRequest",
    "Conflict",
    "Context",
    "Decision",
    "Detail",
    "ExperimentRecord",
    "Finding",
    "Incident",
    "InputError",
    "Metric",
    "ReportRequest",
    "Resolved",
    "Result",
    "Results",
    "Role",
    "RunError",
    "RunRecord",
    "RunRequest",
    "RunResult",
    "RunSettings",
    "RunSummary",
    "Sample",
    "SavedSchedule",
    "SeriesRecord",
    "ServedModel",
    "ServedSettings",
    "StorageError",
    "Suite",
    "__version__",
    "by_case",
    "conclusion",
    "connect",
    "intervals",
    "prompts_setting",
    "served_model",
    "setting",
    "to_json",
    "values",
]
