"""`transformers serve`."""

import json
from typing import Any

from bench.engines.servers.backends.base import Backend
from bench.engines.servers.backends.site import Site, inside
from bench.engines.servers.generation import Generation, Options


class TransformersServe(Backend):
    """`transformers serve`."""

    kind = "transformers"

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return inside(await site.fields("/openapi.json"), "paths", "/load_model") is not None

    def common_fields(self, generation: Generation, options: Options) -> dict[str, Any]:
        """A temperature alone does not turn its sampling on."""
        settings: dict[str, object] = {} if options.keep_sampling else {"repetition_penalty": 1.0}
        if options.temperature:
            settings |= {"do_sample": True, "top_k": 0, "min_p": 0.0}
        own = {"generation_config": json.dumps(settings)} if settings else {}
        return super().common_fields(generation, options) | own
