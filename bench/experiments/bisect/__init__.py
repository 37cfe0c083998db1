"""Finds the commit, or the release, that made a benchmark worse."""
