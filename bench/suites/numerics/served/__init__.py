"""The numerics suite on a server."""
