"""Inferwatch: everything but the pages and the database."""

__version__ = "0.1.0"
