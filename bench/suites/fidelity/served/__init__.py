"""The fidelity suite on a server."""
