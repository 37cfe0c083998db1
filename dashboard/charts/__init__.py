"""Altair charts, as pure functions of records."""
