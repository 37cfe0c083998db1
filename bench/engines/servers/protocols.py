"""The request that each engine takes for a generation."""

import json
from dataclasses import dataclass
from typing import Any

from bench.engines.servers.connection import Connection, Request
from bench.engines.servers.discovery import Found
from bench.engines.servers.reply import read_llamacpp, read_openai
from bench.spec.errors import RunError

Prompt = str | list[int]


@dataclass(frozen=True)
class Endpoint:
    connection: Connection
    found: Found
    chat: bool
    temperature: float
    ignore_eos: bool
    use_cache: bool  # only llama.cpp's own routes can be told
    extra_body: str
    limit_field: str = "max_tokens"  # some OpenAI models take max_completion_tokens only, and Ollama never does

    async def request(self, prompt: Prompt, output_tokens: int) -> Request:
        path, body = await self.body(prompt, output_tokens, {})
        read = read_llamacpp if self.found.engine == "llamacpp" else read_openai
        return Request(path, json.dumps(body).encode(), read, output_tokens)

    async def body(self, prompt: Prompt, output_tokens: int, more: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The route, and the fields. None removes one."""
        # Sampling is always stated, since servers have defaults of their own, and take more from the model.
        body: dict[str, Any] = {"model": self.found.model, "stream": True, "temperature": self.temperature, "top_p": 1}
        body |= {"ignore_eos": True} if self.ignore_eos else {}
        turn = [{"role": "user", "content": prompt}]
        if self.found.engine == "llamacpp":
            if self.chat and isinstance(prompt, str):
                prompt = await self._ask("/apply-template", {"messages": turn}, "prompt")
            path = "/completion"
            body |= {"prompt": prompt, "n_predict": output_tokens, "cache_prompt": self.use_cache}
        else:
            path = self.found.prefix + ("/chat/completions" if self.chat else "/completions")
            body |= {"messages": turn} if self.chat else {"prompt": prompt}
            body |= {self.limit_field: output_tokens, "stream_options": {"include_usage": True}}
        body |= more | json.loads(self.extra_body or "{}")
        return path, {name: value for name, value in body.items() if value is not None}

    async def prompt_for(self, text: str) -> Prompt:
        """On llama.cpp, the ids of a user's turn with thinking off, as in process. Elsewhere the server decides."""
        if self.found.engine != "llamacpp":
            return text
        if self.chat:
            asked = {
                "messages": [{"role": "user", "content": text}],
                "chat_template_kwargs": {"enable_thinking": False},
            }
            text = await self._ask("/apply-template", asked, "prompt")
        return await self.tokenize(text, add_special=True)

    async def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        """Needs an engine that takes token ids."""
        return list(await self._ask("/tokenize", {"content": text, "add_special": add_special}, "tokens"))

    async def _ask(self, path: str, body: dict[str, Any], field: str) -> Any:
        response = await self.connection.ask(path, body)
        if field not in response.fields:
            # Without the server's words, which may quote the prompt.
            raise RunError(f"{path} failed with HTTP {response.status}. Try api=completions, or engine=openai.")
        return response.fields[field]
