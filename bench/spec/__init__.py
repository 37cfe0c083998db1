"""How suites are declared, and the protocol between the service and a run."""
