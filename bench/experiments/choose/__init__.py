"""Choosing among deployments: any number of options, each on every benchmark."""
