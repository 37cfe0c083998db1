"""llama.cpp's server, with one model or as a router, through OpenAI's routes or its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlencode

from bench.engines.servers.accounting import Chunk, Usage
from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.openai_format import read_step
from bench.engines.servers.backends.site import Site, inside
from bench.engines.servers.counters import ACCEPTED, DRAFTED, Counters, MetricsPage, spec_decode_counts
from bench.engines.servers.generation import (
    Completion,
    Generation,
    Options,
    Output,
    Prompt,
    Refusal,
    Refused,
    as_messages,
)
from bench.engines.servers.reply import Reply, count_in
from bench.spec.errors import RunError
from bench.spec.series import digest
from bench.spec.transcripts import Step, Token, Transcript

TOP_ASKED = 20  # more than are kept, so that a candidate which falls out of the top is still found
TOP_SCORED = 40
# Its two wordings for an output that is no UTF-8. Only the first quotes the output.
_UNSENDABLE = re.compile(
    r"Failed to parse input at pos \d+: ?(.*)|The model produced output that does not match the expected", re.DOTALL
)


class LlamaCpp(Backend):
    """llama.cpp's `llama-server`.

    `engine=auto` uses its own routes, which take token ids; `engine=openai` uses `/v1`. It can be the reference of a
    `fidelity` run. In router mode it needs `model`: a run makes it load that model, and `doctor` does not.
    """

    kind = owner = "llamacpp"
    reports = Reports("Yes", "`--metrics`", "Yes")
    neutral_sampling: ClassVar[Mapping[str, object]] = {
        "top_k": 0,
        "min_p": 0,
        "repeat_penalty": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        props = await site.page("/props")
        if props.status in (401, 403) and site.is_owned_by("llamacpp"):  # it lists its models to anyone
            raise site.connection.refusal(props.status)
        return "total_slots" in props.fields or props.fields.get("role") == "router"

    async def facts(self) -> dict[str, Any]:
        own = await self.site.fields("/props")
        props, entry = own, self.entry
        if own.get("role") == "router":  # it tells of a model only once that is loaded
            props = (await self.site.read(await self.about_model("/props"))).fields
            entry = (await Site.visit(self.site.connection)).models.get(self.model, {})
        template = props.get("chat_template")
        return {
            "server_build": props.get("build_info") or own.get("build_info"),
            "server_slots": props.get("total_slots"),
            "context": inside(props, "default_generation_settings", "n_ctx"),
            "model_path": props.get("model_path"),
            "model_bytes": inside(entry, "meta", "size"),
            "model_parameters": inside(entry, "meta", "n_params"),
            "model_chat_template": digest(template) if template else None,
        }

    async def about_model(self, path: str) -> str:
        """A router would load the model for this, and might unload another that someone is using."""
        is_router = (await self.site.fields("/props")).get("role") == "router"
        return f"{path}?{urlencode({'model': self.model, 'autoload': 'false'})}" if is_router else path

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        return Counters(
            page.total("llamacpp:tokens_predicted_total"),
            page.total("llamacpp:prompt_tokens_total"),
            page.total("llamacpp:requests_processing"),
            spec_decode_counts(page, "llamacpp"),
        )

    def common_fields(self, generation: Generation, options: Options) -> dict[str, Any]:
        body = super().common_fields(generation, options)
        if not options.temperature and not options.keep_sampling:
            del body["top_k"], body["min_p"]  # it would sort the whole vocabulary for each token, to the same effect
        return body

    def facts_in(self, fingerprint: str | None) -> dict[str, Any]:
        return {}  # it repeats the build

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        super().read_chunk(reply, chunk, at)
        _read_drafting(reply, chunk)

    def unsendable_output(self, refusal: Refusal) -> str | None:
        found = _UNSENDABLE.match(refusal.complaint) if refusal.status in (200, 500) else None
        return (found[1] or "") if found else None

    def advice(self, options: Options, refusal: Refusal) -> str:
        if self.unsendable_output(refusal) is not None:
            return "The model's answer is no UTF-8, or was cut inside a character. Change output_tokens or the prompts."
        return super().advice(options, refusal)


class LlamaCppNative(LlamaCpp):
    """Through its own routes, which take token ids and give control of its slots and its prompt cache."""

    engine = "llamacpp"
    can_score = True

    async def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        return list(await self._ask("/tokenize", {"content": text, "add_special": add_special}, "tokens"))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return str(await self._field("/detokenize", {"tokens": list(tokens)}, "content"))

    async def chat_tokens(self, text: str, template_options: Mapping[str, object]) -> list[int]:
        return await self.tokenize(await self._templated(text, chat_template_kwargs=template_options), add_special=True)

    async def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[Step]:
        """It gives no log-probabilities of a prompt, so each step is a request that adds a token to its cache.

        It leaves out the candidates if the token that it picks ends inside a character, so it is made to pick a letter.
        """
        letter, steps = (await self.tokenize("a"))[-1], list[Step]()
        body = {"n_predict": 1, "n_probs": TOP_SCORED, "temperature": 0, "logit_bias": [[letter, 1000]]}
        for count in range(len(tokens) + 1):
            asked = body | self.in_one_slot(use_cache=count > 0) | {"prompt": [*prompt, *tokens[:count]]}
            steps.append(read_step((await self._field("/completion", asked, "completion_probabilities"))[0]))
        return steps

    def in_one_slot(self, *, use_cache: bool) -> dict[str, Any]:
        return {"id_slot": 0, "cache_prompt": use_cache}

    async def prompt_for(self, text: str, options: Options) -> Prompt:
        """The ids of a user's turn with thinking off, as in process."""
        if options.chat:
            return await self.chat_tokens(text, {"enable_thinking": False})
        return await self.tokenize(text, add_special=True)

    async def route_and_fields(self, generation: Generation, options: Options) -> tuple[str, dict[str, Any]]:
        prompt = generation.prompt
        if isinstance(prompt, tuple):  # only the chat route takes tools, and it needs no request for the template
            path, fields = await super().route_and_fields(generation, options)
            return path, fields | {"cache_prompt": options.use_cache}
        if options.chat and isinstance(prompt, str):
            prompt = await self._templated(prompt)
        body: dict[str, Any] = {"prompt": prompt, "n_predict": generation.limit, "cache_prompt": options.use_cache}
        body |= self.common_fields(generation, options)
        if generation.logprobs:
            body |= {"n_probs": TOP_ASKED, "return_tokens": True}
            body |= {} if options.keep_sampling else {"top_k": 1, "samplers": ["top_k"]}
        return "/completion", body

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        """A special token has an id and no text."""
        if "choices" in chunk:  # from the chat route
            super().read_chunk(reply, chunk, at)
            return
        made = count_in(chunk.get("tokens_predicted")) or None
        if chunk.get("content") or (chunk.get("tokens") and not chunk.get("stop")):
            before = (reply.chunks[-1].running_count or 0) if reply.chunks else 0
            reply.add(Chunk(at, "" + chunk["content"], made or before + max(1, len(chunk.get("tokens") or ()))))
        if chunk.get("stop"):
            reply.finish(chunk.get("stop_type"), at)
            cached = count_in((chunk.get("timings") or {}).get("cache_n"))  # tokens_cached is another thing
            reply.usage = Usage(made, count_in(chunk.get("tokens_evaluated")), cached=cached)
            _read_drafting(reply, chunk)
            reply.done = True

    def read_failure(self, reply: dict[str, Any]) -> str | None:
        return None

    def read_completion(self, reply: dict[str, Any]) -> Completion:
        return Completion("" + reply["content"], reply.get("stop_type") == "limit", count_in(reply["tokens_predicted"]))

    def read_transcript(self, prompt: str, reply: dict[str, Any]) -> Transcript:
        steps = _for_each_token(
            reply.get("tokens") or [], [*map(read_step, reply.get("completion_probabilities") or [])]
        )
        reason = "stop" if reply.get("stop_type") in ("eos", "word") else "length"
        found = Transcript(prompt, steps, reason, dict(reply.get("timings") or {}))
        return found if steps else replace(found, steps=[Step(Token(reply["content"]))]).in_words()

    def read_output(self, reply: dict[str, Any]) -> Output:
        found, ids = self.read_transcript("", reply), [int(each) for each in reply.get("tokens") or ()]
        has_ended, prompt_tokens = reply.get("stop_type") == "eos", count_in(reply.get("tokens_evaluated"))
        return Output(
            "" + reply["content"], has_ended, ids or None, found.steps if found.has_tokens else [], prompt_tokens
        )

    async def _templated(self, text: str, **more: object) -> str:
        asked = {"messages": list(as_messages(text)), **more}
        return str(await self._ask("/apply-template", asked, "prompt"))

    async def _ask(self, path: str, body: dict[str, Any], field: str) -> Any:
        """Patiently, since a router may have to load the model first."""
        response = await self.site.connection.ask(path, body | {"model": self.model}, patient=True)
        if field in response.fields:
            return response.fields[field]
        if "not loaded" in response.text:
            raise RunError(f"The router has not loaded {self.model}, and loads none by itself. Load it first.")
        error = f"HTTP {response.status} from {path}"
        # Without the server's words, which may quote the prompt.
        is_template = path == "/apply-template" and response.status in (400, 500)
        refusal = Refusal(response.status, error, "the template failed" if is_template else "", response.retry_after)
        raise Refused(f"A request failed: {error}. Try api=completions, or engine=openai.", refusal)


def _read_drafting(reply: Reply, chunk: dict[str, Any]) -> None:
    timings = chunk.get("timings") or {}
    if drafted := count_in(timings.get("draft_n")):
        reply.drafting = {DRAFTED: drafted, ACCEPTED: count_in(timings.get("draft_n_accepted")) or 0}


def _for_each_token(ids: list[int], steps: list[Step]) -> list[Step]:
    """A token that ends inside a character has no entry of its own, and the next one has its text."""
    if not ids:
        return steps
    entries = iter(steps)
    waiting, found = next(entries, None), []
    for id in ids:
        if waiting and waiting.chosen.id == id:
            found.append(waiting)
            waiting = next(entries, None)
        else:
            found.append(Step(Token("", None, id)))
    return found
