"""The same problems, sent to a server."""
