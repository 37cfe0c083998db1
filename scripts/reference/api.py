"""api.md: the routes, and the Prometheus metrics."""

from collections.abc import Iterator

from fastapi.routing import APIRoute

from bench.service.api.guard import HEALTH
from bench.service.api.prometheus import GAUGES
from bench.service.api.routes import router
from bench.service.api.routing import ROLE

from .markup import table, title

INTRODUCTION = """
The API is JSON, on the dashboard's port. If the service [requires tokens](../security.md), send one as below.
`GET /api/openapi.json` describes every body and reply. From Python, [`import inferwatch`](python.md) is simpler.

```sh
curl -H "Authorization: Bearer $INFERWATCH_TOKEN" localhost:8501/api/runs \\
    -d '{"suite": "numerics", "settings": {"dtype": "bfloat16"}, "needs": {"gpu": "H100"}}'
```

## Routes

`ID` is an id or a name. The token is the least that the route needs.
"""
STATUSES = {
    "400": "Wrong input",
    "401, 403": "The token is missing or wrong, or does not allow this",
    "404": "There is no such thing",
    "409": "Someone else has decided about the incident since your `revision`",
    "413": "The body is [too large](limits.md#the-api-and-the-dashboard)",
    "429": "The queue is [full](limits.md#runs)",
    "500": "Nothing could be stored",
}


def blocks() -> Iterator[str]:
    yield from (title("The API", "its routes"), INTRODUCTION)
    routes = (
        (
            f"`{min(each.methods or ())} /api{each.path.format(id='ID')}`",
            "none" if f"/api{each.path}" == HEALTH else (each.openapi_extra or {})[ROLE],
            " ".join(each.description.split()),
        )
        for each in router.routes
        if isinstance(each, APIRoute) and each.include_in_schema
    )
    yield table(("Route", "Token", "Does"), routes)
    yield from ("## Errors", 'An error\'s body is `{"error": TEXT}`.', table(("Status", "Meaning"), STATUSES.items()))
    yield from ("## Metrics", "`GET /metrics` is for Prometheus. Give it the viewer token as its `authorization`.")
    gauges = ((f"`inferwatch_{name}`", ", ".join(labels), help) for name, (help, labels) in GAUGES.items())
    yield table(("Gauge", "Labels", "Meaning"), gauges)
