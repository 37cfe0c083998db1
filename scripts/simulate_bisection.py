"""Drives the real strategy of a bisection over simulated machines, and counts how often it names the right commit.

rough: the level drifts by 3% with a memory of 50 runs, and 5% of runs are 10 to 30% slower. two speeds: spells of
about 20 runs are 10% slower, for 30% of the time. The strategy is told the step wrongly by 20%, as an alert would.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from statistics import median

import numpy as np

from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import DEFAULT_RUNS, BisectRequest
from bench.experiments.bisect.strategy import Bisect, Plan
from bench.experiments.strategy import Finished, Measure, Measured
from bench.scheduling.request import RunRequest
from bench.spec.events import BUILD_SECONDS
from storage.records import Commit, Experiment, Result, Run, Status, now

MACHINES = ("clean", "rough", "two speeds")
METRIC = "ttft_ms"
SETTINGS = {"url": "http://localhost:8000"}


def slowness(machine: str, noise: float, rng: np.random.Generator) -> Iterator[float]:
    """The logarithm of each run's time, apart from the code's share in it."""
    drift, is_slow, kept = rng.normal(0, 0.03), rng.random() < 0.3, math.exp(-1 / 50)
    while True:
        value = rng.normal(0, noise)
        if machine == "rough":
            drift = kept * drift + rng.normal(0, 0.03 * math.sqrt(1 - kept**2))
            value += drift + (math.log(rng.uniform(1.1, 1.3)) if rng.random() < 0.05 else 0)
        elif machine == "two speeds":
            is_slow ^= rng.random() < (1 / 20 if is_slow else 3 / 7 / 20)
            value += math.log(1.1) if is_slow else 0
        yield value


def bisect(
    commits: int,
    steps: Mapping[int, float],
    noises: Iterator[float],
    claimed: float | None,
    name: str = "simulated",
    broken: Sequence[int] = (),
    max_runs: int = DEFAULT_RUNS,
) -> Bisection:
    """`commits` follow the good one, which is 0. `steps` has the share by which a commit is slower than its parent."""
    revisions = [asdict(Commit(str(index))) for index in range(commits + 1)]
    plan = Plan(revisions, max_runs, METRIC, claimed=claimed and math.log1p(claimed))
    variants = [asdict(RunRequest("throughput", settings=SETTINGS))]
    strategy = Bisect(Experiment(name, BisectRequest.kind, "chat", "cli", now(), asdict(plan), variants))
    built: set[int] = set()
    while isinstance(step := strategy.ask(now()), Measure):
        index = int(step.request.commit or 0)
        facts = {} if index in built else {BUILD_SECONDS: 1}
        built.add(index)
        time = 100 * math.exp(next(noises)) * math.prod(1 + size for at, size in steps.items() if at <= index)
        status: Status = "failed" if index in broken else "succeeded"
        run = Run("run", "chat", "throughput", "cli", SETTINGS, now(), status, commit=str(index), facts=facts)
        strategy.tell(Measured(run, [Result(METRIC, time)]))
    assert isinstance(step, Finished)
    assert step.finding
    return Bisection.from_json(step.finding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commits", type=int, default=64)
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--steps", type=float, nargs="+", default=[0.05, 0.03, 0.0], help="their sizes, a row each")
    parser.add_argument("--machines", nargs="+", choices=MACHINES, default=MACHINES)
    parser.add_argument("--twice", action="store_true", help="plant two such steps")
    parser.add_argument("--untold", action="store_true", help="do not tell the strategy the size, as with --good")
    options = parser.parse_args()
    print("| Machine | Step | Right | Innocent | Range | Not reproduced | Second step told | Runs | Builds |")
    print("| --- " * 9 + "|")
    for size in options.steps:
        for machine in options.machines:
            tally, runs, builds = Counter[str](), [], []
            for trial in range(options.trials):
                rng = np.random.default_rng([options.seed, MACHINES.index(machine), round(1000 * size), trial])
                places = rng.choice(options.commits, 2 if options.twice else 1, replace=False) + 1 if size else []
                claimed = None if options.untold else (size or 0.05) * max(1, len(places)) * rng.choice([0.8, 1.2])
                steps = dict.fromkeys(map(int, places), size)
                found = bisect(options.commits, steps, slowness(machine, options.noise, rng), claimed, str(trial))
                is_right = found.culprit and int(found.culprit) in steps
                tally["right" if is_right else "innocent" if found.culprit else str(found.verdict)] += 1
                tally["second"] += bool(found.other_steps)
                runs.append(found.runs)
                builds.append(found.builds)
            shares = (
                tally[name] / options.trials for name in ("right", "innocent", "range", "not reproduced", "second")
            )
            cells = machine, f"{size:.0%}", *(f"{each:.1%}" for each in shares), median(runs), median(builds)
            print(
                "|",
                " | ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in cells),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
