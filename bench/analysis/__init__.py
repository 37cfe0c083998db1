"""Change points, on plain arrays."""

from bench.analysis.changes import Change, find_changes

__all__ = ["Change", "find_changes"]
