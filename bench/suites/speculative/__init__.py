"""Speculative against plain decoding."""
