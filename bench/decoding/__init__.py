"""Decoders: tokens in, tokens out. They know nothing of clocks, text or storage."""
