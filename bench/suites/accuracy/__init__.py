"""Greedy accuracy on problems with checkable answers."""
