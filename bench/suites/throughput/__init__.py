"""Time to first token, time per token and tokens per second."""
