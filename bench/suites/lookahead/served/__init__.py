"""The arms that need no logits, on a server."""
