"""How pages find the service: Streamlit runs them as scripts, so nothing can be passed in."""

from bench.service.service import Service

_service: Service | None = None


def bind(service: Service) -> None:
    global _service
    _service = service


def service() -> Service:
    if _service is None:
        raise RuntimeError("The pages are part of the service. Start it with `inferwatch serve`.")
    return _service
