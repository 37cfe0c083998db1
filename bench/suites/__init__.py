"""A package per suite: spec.py declares and summarises it without torch, run.py measures."""
