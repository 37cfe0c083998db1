"""What someone asks for when they ask for a run."""

from dataclasses import dataclass, field
from typing import Any

from bench.spec.errors import InputError
from bench.spec.events import BUILD, DETACHED, UNCOMMITTED
from bench.spec.needs import parse_needs
from storage.records import MAX_LABEL, Run

MAX_LABELS = 50


@dataclass(frozen=True)
class RunRequest:
    """A benchmark of the config, with `settings` on top of its own; or a suite, which `benchmark` then names."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 - as the body of an API request

    suite: str | None = None
    benchmark: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    branch: str | None = None
    worker: str | None = None  # None: any
    needs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.labels) > MAX_LABELS:
            raise InputError(f"a run has at most {MAX_LABELS} labels.")
        parse_needs(self.needs)
        named = [
            text for text in (self.suite, self.benchmark, self.commit, self.branch, self.worker) if text is not None
        ]
        for text in (*named, *self.labels, *self.labels.values()):
            if not isinstance(text, str) or not text.isprintable() or len(text) > MAX_LABEL:
                raise InputError(f"names and labels are one line of at most {MAX_LABEL} characters; got {text!r:.80}.")

    @classmethod
    def repeating(cls, run: Run) -> "RunRequest":
        """The request for the same work. A checkout says for itself which commit and branch it is at by then,
        unless the run built a revision that was not checked out.
        """
        commit, branch = (None, None) if "checkout_branch" in run.facts else (run.commit, run.branch)
        if BUILD in run.facts and run.facts.get("checkout_branch") == DETACHED and UNCOMMITTED not in run.facts:
            commit = run.commit
        return cls(run.suite, run.benchmark, run.settings, run.labels, commit, branch, needs=run.needs)
