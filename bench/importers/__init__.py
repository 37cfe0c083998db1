"""Readers for the files that users hand us."""
