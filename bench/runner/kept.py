"""Keeps a launched server running from one run of an experiment to its next, in the process that executes them.

A server is kept only if its run asks for that. Between two leases it also keeps their slots, so that nothing else is
timed beside it. Its supervisor stops it if this process is killed.
"""

import threading
from dataclasses import dataclass

from bench.runner.locks import MIN_SECONDS_ALLOWED, Reservation
from bench.runner.scrubbing import RunSecrets
from bench.runner.servers import RunServers
from bench.runner.spec import RunSpec
from storage.records import now

IDLE_SECONDS = 30.0  # for the next run to come. A worker on another machine is not told that an experiment has ended.


@dataclass
class _Kept:
    servers: RunServers
    started_with: object
    slots: Reservation | None = None  # while no lease has them
    timer: threading.Timer | None = None
    is_wanted: bool = True


_lock = threading.Lock()
_kept: dict[str | None, _Kept] = {}  # by experiment


def keep(spec: RunSpec, servers: RunServers) -> None:
    """Takes over the servers of a run that has succeeded."""
    with _lock:
        _kept[spec.experiment_id] = _Kept(servers, _started_with(spec))


def has(servers: RunServers) -> bool:
    with _lock:
        return any(each.servers is servers for each in _kept.values())


def take(spec: RunSpec) -> RunServers | None:
    """The servers that were kept for this run. Any that it cannot use have stopped when this returns."""
    with _lock:
        kept = _kept.pop(spec.experiment_id, None)
    if not kept:
        return None
    is_prepared_again = spec.prepare and spec.resources.environment.prepare
    if kept.started_with == _started_with(spec) and not is_prepared_again and not kept.servers.death():
        return kept.servers
    kept.servers.close()
    return None


def release(experiment_id: str | None, slots: Reservation) -> None:
    """Releases a lease's slots, or leaves them with the server that its experiment keeps."""
    with _lock:
        if kept := _kept.get(experiment_id):
            seconds = IDLE_SECONDS if kept.is_wanted else 0
            kept.slots, kept.timer = slots, threading.Timer(seconds, stop, [experiment_id])
            kept.timer.daemon = True
            kept.timer.start()
            return
    slots.release()


def slots_for(spec: RunSpec) -> Reservation | None:
    """The slots that were kept for this run, if any. The caller's lease takes them over."""
    servers = [server for each in spec.all_resources for server in each.servers]
    if any(server.seconds_allowed(now()) < MIN_SECONDS_ALLOWED for server in servers):
        stop_soon(spec.experiment_id)  # the run is going to wait for the server's hours
        return None
    with _lock:
        if not (kept := _kept.get(spec.experiment_id)) or not kept.timer:
            return None
        kept.timer.cancel()
        slots, kept.slots, kept.timer = kept.slots, None, None
        return slots


def stop(experiment_id: str | None, *, has_slots: bool = False) -> None:
    """Stops the experiment's server. While someone else's lease has its slots, that waits for their release."""
    with _lock:
        if not (kept := _kept.get(experiment_id)):
            return
        if not kept.slots and not has_slots:
            kept.is_wanted = False
            return
        del _kept[experiment_id]
    if kept.timer:
        kept.timer.cancel()
    try:
        kept.servers.close()
    finally:
        if kept.slots:
            kept.slots.release()


def stop_soon(experiment_id: str | None) -> None:
    """As `stop`, without waiting: a server may take a minute to go."""
    if experiment_id in _kept:
        threading.Thread(target=stop, args=(experiment_id,), daemon=False).start()


def stop_all() -> None:
    """For a service or a worker that is stopping. The process does not exit before they have gone."""
    for experiment_id in list(_kept):
        stop_soon(experiment_id)


def _started_with(spec: RunSpec) -> object:
    """All that a start depends on. The runs of one experiment have the same GPUs."""
    software = spec.resources.servers, spec.resources.environment, spec.commit
    return software, spec.settings.keep_text, RunSecrets(spec).in_settings
