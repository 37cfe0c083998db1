"""Ollama."""

from typing import Any

from bench.engines.servers.backends.base import Backend
from bench.engines.servers.backends.site import Site, inside, objects_in, picked


class Ollama(Backend):
    """Ollama.

    It applies the chat template on `/v1/completions` too, so its runs are always stored as `api=chat`. Its OpenAI
    routes have no field for `top_k` or the repetition penalty, so the model's own values apply. The fact
    `model_defaults` records them.
    """

    kind = "ollama"
    has_raw_completions = False

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return "version" in await site.fields("/api/version")  # other servers imitate its /api/tags

    async def facts(self) -> dict[str, Any]:
        tags = objects_in((await self.site.fields("/api/tags")).get("models"))
        tag = next((each for each in tags if each.get("name") == self.model), {})
        parameters = (await self.site.read("/api/show", {"model": self.model})).fields.get("parameters")
        lines = (" ".join(line.split()) for line in str(parameters or "").splitlines())
        return picked(await self.site.fields("/api/version"), server_build="version") | {
            "model_weights": tag.get("digest"),
            "quantization": inside(tag, "details", "quantization_level"),
            "model_defaults": ", ".join(sorted(line for line in lines if not line.startswith("stop "))) or None,
        }

    def facts_in(self, fingerprint: str | None) -> dict[str, Any]:
        return {}  # it is a constant
