"""The JSON API."""

import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import bench
from bench.service.comparison.stored import compare_stored
from bench.service.outcome import Outcome
from bench.service.recording import record
from bench.service.reports import Render, ReportRequest
from bench.service.requests import RUN_ID, RunRequest
from bench.service.service import Service
from bench.spec.errors import InputError
from bench.spec.quantities import DEFAULT_MARGIN
from storage import alerts, runs
from storage.connection import StorageError
from storage.records import Alert, Run
from storage.sandbox import QueryError

MAX_BODY_BYTES = 1 << 20


@dataclass(frozen=True)
class Call:
    service: Service
    body: dict[str, Any]
    id: str  # of the run, the alert or the schedule in the path
    is_owner: bool  # it showed the token from the data directory


def status(call: Call) -> dict[str, Any]:
    pending = [run.run_id for run in runs.pending(call.service.db)]
    return {"version": bench.__version__, "pending": pending, "config_error": call.service.config_error}


def submit(call: Call) -> dict[str, Any]:
    return {"run_id": call.service.submit(RunRequest.from_json(call.body), "cli" if call.is_owner else "api")}


def read_run(call: Call) -> dict[str, Any]:
    if not runs.find(call.service.db, call.id):
        raise HTTPException(404, f"there is no run {call.id!r}.")
    progress = call.service.progress(call.id)
    return call.service.report(call.id) | {"progress": progress and asdict(progress)}


def read_log(call: Call) -> dict[str, Any]:
    return {"run_id": read_run(call)["run_id"], "log": call.service.log_tail(call.id)}


def cancel(call: Call) -> dict[str, Any]:
    call.service.cancel(call.id)
    return read_run(call)


def hand_over(call: Call) -> dict[str, Any]:
    """Stores a run that a command began by itself, before this service started."""
    if not call.is_owner:
        raise HTTPException(403, "only a command on the service's machine can store a run.")
    try:
        fields = call.body["run"]
        run = Run(**fields | {"run_id": call.id, "queued_at": datetime.fromisoformat(fields["queued_at"])})
        outcome = Outcome.from_json(call.body["outcome"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the run is malformed ({error!r}). Use the service's version of Inferwatch.") from None
    if not RUN_ID.fullmatch(run.run_id):
        raise InputError(f"{run.run_id!r} is no run id.")
    record(call.service.db, run, outcome, call.service.config)
    return call.service.report(run.run_id)


def list_alerts(call: Call) -> dict[str, Any]:
    return {"alerts": [_alert(alert) for alert in alerts.still_open(call.service.db)]}


def triage(call: Call) -> dict[str, Any]:
    if not alerts.find(call.service.db, call.id):
        raise HTTPException(404, f"there is no alert {call.id!r}.")
    if not call.body.keys() <= {"action", "note"} or "action" not in call.body:
        raise InputError('send {"action": "acknowledge", "note": "…"}.')
    call.service.triage([call.id], call.body["action"], call.body.get("note", ""))
    return _alert(alerts.find(call.service.db, call.id))


def _alert(alert: Alert | None) -> dict[str, Any]:
    return {name: each.isoformat() if isinstance(each, datetime) else each for name, each in vars(alert).items()}


def compare(call: Call) -> dict[str, Any]:
    margin = call.body.get("margin", DEFAULT_MARGIN)
    return compare_stored(call.service.db, call.body.get("runs"), margin, call.service.config).to_json()


def exclusion(call: Call) -> dict[str, Any]:
    read_run(call)
    if call.body.keys() != {"reason"}:
        raise InputError('send {"reason": "…"}, or {"reason": null} to have the run count again.')
    call.service.exclude(call.id, call.body["reason"])
    return read_run(call)


def pause(call: Call) -> dict[str, Any]:
    if call.body.keys() != {"paused"} or not isinstance(call.body["paused"], bool):
        raise InputError('send {"paused": true}, or false.')
    call.service.scheduler.pause(call.id, call.body["paused"])
    return {"benchmark": call.id, **call.body}


def report(render: Render, call: Call) -> dict[str, Any]:
    return {"html": render(call.service.db, call.service.config, ReportRequest.from_json(call.body))}


def sql(call: Call) -> dict[str, Any]:
    if not isinstance(query := call.body.get("query"), str):
        raise InputError('send {"query": "SELECT …"}.')
    return vars(call.service.sql(query))


def not_found(_call: Call) -> dict[str, Any]:
    raise HTTPException(404, "there is no such route.")


def routes(service: Service, render: Render) -> list[Route]:
    def route(path: str, methods: str, handler: Callable[[Call], dict[str, Any]]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            try:
                is_owner = _is_owner(request, service.token)
                body = await _body(request, None if is_owner else MAX_BODY_BYTES)
                call = Call(service, body, request.path_params.get("id", ""), is_owner)
                return JSONResponse(await run_in_threadpool(handler, call))
            except HTTPException as error:
                return JSONResponse({"error": error.detail}, error.status_code)
            except (InputError, QueryError) as error:
                return JSONResponse({"error": str(error)}, 400)
            except StorageError as error:
                return JSONResponse({"error": str(error)}, 500)

        return Route(f"/api{path}", endpoint, methods=methods.split())

    return [
        route("/status", "GET", status),
        route("/runs", "POST", submit),
        route("/runs/{id}", "GET", read_run),
        route("/runs/{id}", "PUT", hand_over),
        route("/runs/{id}/log", "GET", read_log),
        route("/runs/{id}/cancel", "POST", cancel),
        route("/runs/{id}/exclusion", "POST", exclusion),
        route("/schedules/{id}", "POST", pause),
        route("/report", "POST", partial(report, render)),
        route("/alerts", "GET", list_alerts),
        route("/alerts/{id}", "POST", triage),
        route("/compare", "POST", compare),
        route("/sql", "POST", sql),
        route("/{rest:path}", "GET POST PUT PATCH DELETE", not_found),  # or Streamlit answers with a page
    ]


def _is_owner(request: Request, token: str) -> bool:
    shown = request.headers.get("authorization")
    if shown is not None and not secrets.compare_digest(shown.encode(), f"Bearer {token}".encode()):
        raise HTTPException(401, "the token is not this service's.")
    return shown is not None


async def _body(request: Request, limit: int | None) -> dict[str, Any]:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if limit and len(content) > limit:
            raise HTTPException(413, f"a request has at most {limit >> 20} MB.")
    try:
        body = json.loads(content or b"{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError("the request's body must be a JSON object.")
    return body
