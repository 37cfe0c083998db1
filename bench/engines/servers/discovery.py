"""Finds out what a server is, without making it generate anything."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.engines.servers.connection import Connection, Response, Unreachable, clock
from bench.spec.errors import RunError, suggestion
from bench.spec.series import digest

POLL_SECONDS = 0.25
# Route → fact → field. Named one by one, since some of these pages also hold the server's API key.
_PAGES = {
    "/version": {"server_build": "version"},  # vLLM
    "/api/version": {"server_build": "version"},  # Ollama
    "/info": {"server_build": "version", "model_revision": "model_sha"},  # TGI
    "/get_server_info": {  # SGLang
        "server_build": "version",
        "model_path": "model_path",
        "model_revision": "revision",
        **{name: name for name in ("dtype", "quantization", "kv_cache_dtype", "disable_radix_cache", "tp_size")},
    },
}


@dataclass(frozen=True)
class Found:
    engine: str
    model: str
    prefix: str  # of the OpenAI routes
    context: int | None
    facts: dict[str, Any]
    is_listed: bool  # else the model's name is only what we were told

    def require_room(self, tokens: int) -> None:
        if self.context and tokens > self.context:
            raise RunError(
                f"The server gives a request at most {self.context} tokens, and these need {tokens}. "
                "Lower prompt_tokens or output_tokens, or give the server a longer context."
            )


async def wait_until_healthy(connection: Connection, on_wait: Callable[[str], None], seconds: float) -> None:
    """A server that is loading is waited for. One that does not answer at all is, only if we launched it."""
    deadline, announced = clock() + seconds, False
    while True:
        try:
            status = (await connection.ask("/health")).status
            status = (await connection.ask("/v1/models")).status if status == 404 else status
            if status not in (502, 503):
                return
        except Unreachable:
            if not connection.server.launch:
                raise
        if clock() >= deadline:
            raise RunError(
                f"{connection.server.name} was not healthy within {seconds:g} s. If it is still loading, "
                "try again or raise start_timeout_s."
            )
        if not announced:
            on_wait(f"Waiting for {connection.server.name} to become healthy")
            announced = True
        await asyncio.sleep(POLL_SECONDS)


async def discover(connection: Connection, engine: str, model: str | None) -> Found:
    """An empty `model` is the server's only one. With None, none is chosen."""
    prefix, listing = "/v1", await connection.ask("/v1/models")
    if listing.status == 404 and _entries((other := await connection.ask("/models")).fields.get("data")):
        prefix, listing = "", other
    props = await _optional(connection, "/props")
    entries = {str(entry["id"]): entry for entry in _entries(listing.fields.get("data")) if "id" in entry}
    is_llamacpp = "total_slots" in props.fields
    guarded = any(entry.get("owned_by") == "llamacpp" for entry in entries.values())  # it lists models to anyone
    for response in (listing, props) if guarded else (listing,):
        if response.status in (401, 403):
            raise connection.refusal(response.status)
    if engine == "llamacpp" and not is_llamacpp:
        raise RunError(f"{connection.server.name} does not have llama.cpp's routes. Set engine=openai.")
    if model is None and len(entries) > 1:
        model = connection.quote(" or ".join(entries))
    else:
        model = _choose_model(connection, entries, model or "", listing.status)
    entry = entries.get(model, {})
    facts = {
        "server_kind": entry.get("owned_by"),
        "model_path": entry.get("root"),
        "context": entry.get("max_model_len"),
    }
    facts |= _llamacpp_facts(props.fields, entry) if is_llamacpp else await _other_facts(connection, model)
    facts = {name: value for name, value in facts.items() if value is not None}
    context = facts.get("context")
    engine = engine if engine != "auto" else "llamacpp" if is_llamacpp else "openai"
    return Found(
        engine, model, prefix, context if isinstance(context, int) and context > 0 else None, facts, bool(entries)
    )


def _choose_model(connection: Connection, entries: dict[str, Any], wanted: str, status: int) -> str:
    """Some servers answer to any name, so a wrong one would label the results with a model that never ran."""
    name = connection.server.name
    if not entries:
        if wanted:
            return wanted
        raise RunError(f"{name} lists no models (HTTP {status} from /v1/models). Check url, or set model.")
    bases = [each for each, entry in entries.items() if not entry.get("parent")]  # the others are adapters
    if not wanted and len(bases) == 1:
        return bases[0]
    if found := next((each for each in (wanted, f"{wanted}:latest") if each in entries), None):
        return found
    problem = f"has no model {wanted!r}. {suggestion(wanted, entries)}" if wanted else "has several models. "
    raise RunError(f"{name} {problem}Set model to one of: {connection.quote(', '.join(entries))}")


def _llamacpp_facts(props: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    template = props.get("chat_template")
    return {
        "server_build": props.get("build_info"),
        "server_slots": props.get("total_slots"),
        "context": _inside(props, "default_generation_settings", "n_ctx"),
        "model_path": props.get("model_path"),
        "model_bytes": _inside(entry, "meta", "size"),
        "model_parameters": _inside(entry, "meta", "n_params"),
        "model_chat_template": digest(template) if template else None,
    }


async def _other_facts(connection: Connection, model: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for path, wanted in _PAGES.items():
        page = (await _optional(connection, path)).fields
        facts |= {fact: page[field] for fact, field in wanted.items() if page.get(field) is not None}
    for tag in _entries((await _optional(connection, "/api/tags")).fields.get("models")):  # Ollama
        if tag.get("name") == model:
            facts |= {"model_weights": tag.get("digest"), "quantization": _inside(tag, "details", "quantization_level")}
    return facts


async def _optional(connection: Connection, path: str) -> Response:
    try:
        return await connection.ask(path)
    except Unreachable:
        return Response(0, "")


def _entries(value: object) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _inside(fields: dict[str, Any], outer: str, inner: str) -> Any:
    return fields[outer].get(inner) if isinstance(fields.get(outer), dict) else None
