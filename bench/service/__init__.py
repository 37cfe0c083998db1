"""Configuration, scheduler, queue, executor, alerting and the HTTP API."""
