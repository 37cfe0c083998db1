"""The kinds of experiment. The Client, the API, the queue and commands without a service all work from this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.experiments.bisect.automatic import BudgetedBisect, BudgetedCompare
from bench.experiments.bisect.plan import plan_bisection
from bench.experiments.bisect.request import BisectRequest
from bench.experiments.bisect.strategy import Bisect
from bench.experiments.choose.plan import plan_choice
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.choose.rounds import Choose
from bench.experiments.compare.paired import Compare
from bench.experiments.compare.plan import plan_comparison
from bench.experiments.compare.request import CompareRequest
from bench.experiments.confirm.request import ConfirmRequest
from bench.experiments.confirm.reruns import Confirm, plan_confirmation
from bench.experiments.context import Context
from bench.experiments.strategy import Strategy
from storage.records import Experiment, Origin


@dataclass(frozen=True)
class Kind:
    # A dataclass whose `kind` is the name. It is the body of the API's route, and its docstring the route's text.
    request: type
    plan: Callable[[Any, Context, Origin], Experiment]  # checks a request
    strategy: Callable[[Experiment, Context], Strategy]


KINDS = {
    CompareRequest.kind: Kind(
        CompareRequest,
        plan_comparison,
        lambda each, context: BudgetedCompare(each, context) if each.origin == "rerun" else Compare(each),
    ),
    ChooseRequest.kind: Kind(ChooseRequest, plan_choice, lambda experiment, _context: Choose(experiment)),
    ConfirmRequest.kind: Kind(ConfirmRequest, plan_confirmation, Confirm),
    BisectRequest.kind: Kind(
        BisectRequest,
        plan_bisection,
        lambda each, context: BudgetedBisect(each, context) if each.origin == "rerun" else Bisect(each),
    ),
}
