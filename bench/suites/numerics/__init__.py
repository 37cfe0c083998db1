"""How the next-token distribution depends on the tokens per call."""
