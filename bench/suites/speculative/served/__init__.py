"""The speculative suite on two servers."""
