"""What servers have in common: OpenAI's routes, and the ways in which they refuse a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from bench.engines.servers.backends import openai_format
from bench.engines.servers.backends.site import Site
from bench.engines.servers.counters import Counters, MetricsPage
from bench.engines.servers.generation import Completion, Generation, Options, Output, Prompt, Refusal, as_messages
from bench.engines.servers.reply import EMPTY, OVERRUN, Reply, failed_ending
from bench.spec.engines import ENGINES, Ability
from bench.spec.errors import RunError
from bench.spec.transcripts import Step, Transcript

MOST_PROBE_TOKENS = 4096
_ESSENTIAL = ("model", "prompt", "messages", "stream", "max_tokens", "max_completion_tokens", "n_predict")
_NOT_TAKEN = re.compile(r"unsupported|not support|only the default|deprecated")
_TOO_LONG = re.compile(
    r"context[ _]length|maximum model length|available context size|context window|max_seq_len|max_num_tokens"
    r"|`inputs` (tokens \+|must have less than)"
)


class Reports(NamedTuple):
    """Whether a kind of server reports each thing, or the flag that makes it, for docs/reference/servers.md."""

    draft_counts: str = "No"
    others_load: str = "No"
    cached_tokens: str = "No"


@dataclass(frozen=True)
class Backend:
    """One model on one server. A subclass says how its kind of server differs.

    A subclass's docstring is its entry in docs/reference/servers.md: its name, and then what users must know.
    """

    site: Site
    model: str

    kind: ClassVar[str]  # stored as the fact server_kind
    reports: ClassVar[Reports] = Reports()
    engine: ClassVar[str] = "openai"  # the setting's value, which is part of the series key
    owner: ClassVar[str] = ""  # of its models, if its list of them tells its kind
    health_path: ClassVar[str] = "/health"
    metrics_path: ClassVar[str] = "/metrics"
    # If not, a name that it does not list may be right, and a run tests that.
    lists_every_model: ClassVar[bool] = True
    has_raw_completions: ClassVar[bool] = True  # to which it applies no template
    # Fields that turn off what a server takes from its own defaults, or from the model's generation_config.json.
    neutral_sampling: ClassVar[Mapping[str, object]] = {}
    has_running_counts: ClassVar[bool] = False  # it can send its count of tokens with each chunk
    can_show_special_tokens: ClassVar[bool] = False  # it takes skip_special_tokens
    id_fields: ClassVar[Mapping[str, object]] = {}  # that make it send the ids of a reply's tokens
    can_score: ClassVar[bool] = False  # it has `chat_tokens`, `tokenize`, `detokenize` and `score`

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return bool(cls.owner) and site.is_owned_by(cls.owner)

    @property
    def entry(self) -> dict[str, Any]:
        """The model's, in the server's list."""
        return self.site.models.get(self.model, {})

    async def facts(self) -> dict[str, Any]:
        """What the server reveals of itself now. None where it does not."""
        return {"model_path": self.entry.get("root"), "context": self.entry.get("max_model_len")}

    def identified_by(self, fingerprint: str | None) -> "Backend":
        """The backend to go on with, once a reply has given this system_fingerprint."""
        return self

    def facts_in(self, fingerprint: str | None) -> dict[str, Any]:
        return {"system_fingerprint": fingerprint}

    async def about_model(self, path: str) -> str:
        """The address at which that page tells of this model."""
        return path

    async def metrics(self) -> MetricsPage:
        response = await self.site.read(await self.about_model(self.metrics_path))
        return MetricsPage(response.text if response.status == 200 else "")

    async def counters(self) -> Counters:
        return self.counters_in(await self.metrics())

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        return Counters()

    @property
    def takes_token_ids(self) -> bool:
        return Ability.TOKEN_IDS in ENGINES[self.engine]

    async def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        """Of a backend that takes token ids, or can score."""
        raise NotImplementedError

    async def detokenize(self, tokens: Sequence[int]) -> str:
        """With the names of special tokens."""
        raise NotImplementedError

    async def chat_tokens(self, text: str, template_options: Mapping[str, object]) -> list[int]:
        """The ids of a user's turn, up to where the answer begins."""
        raise NotImplementedError

    async def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[Step]:
        """The model's candidates before each of the tokens, and after the last. Its sampling settings play no part."""
        raise NotImplementedError

    async def _field(self, path: str, body: dict[str, Any], field: str) -> Any:
        """One field of the answer to an untimed request about this model."""
        response = await self.site.connection.ask(path, body | {"model": self.model}, patient=True)
        if field not in response.fields:  # without the server's words, which may quote the prompt
            raise RunError(f"{self.site.connection.server.name} gave HTTP {response.status} from {path}. See its log.")
        return response.fields[field]

    def in_one_slot(self, *, use_cache: bool) -> dict[str, Any]:
        """Fields that send requests to the same slot, with or without its cached prompt, if the server has slots."""
        return {}

    def with_cache_salt(self, salt: str) -> dict[str, Any]:
        """Fields by which a request shares the prefix cache only with those of the same salt, if the server has any."""
        return {}

    async def prompt_for(self, text: str, options: Options) -> Prompt:
        """What to send for a user's turn."""
        return text

    async def request(self, generation: Generation, options: Options) -> tuple[str, dict[str, Any]]:
        """The route and the body."""
        path, ours = await self.route_and_fields(generation, options)
        kept = {name: value for name, value in ours.items() if name not in options.left_out}
        return path, {name: value for name, value in (kept | options.extra_body).items() if value is not None}

    async def route_and_fields(self, generation: Generation, options: Options) -> tuple[str, dict[str, Any]]:
        body = self.common_fields(generation, options) | {options.limit_field: generation.limit}
        if options.chat:
            body["messages"] = list(as_messages(generation.prompt))
        else:
            body["prompt"] = generation.prompt
        if generation.stream:
            counts = self.has_running_counts and "continuous_usage_stats" not in options.left_out
            body["stream_options"] = {"include_usage": True} | ({"continuous_usage_stats": True} if counts else {})
        if generation.logprobs and "logprobs" not in options.left_out:
            top = options.top_logprobs
            body |= {"logprobs": True, "top_logprobs": top} if options.chat else {"logprobs": top}
        return self.site.prefix + ("/chat/completions" if options.chat else "/completions"), body

    def common_fields(self, generation: Generation, options: Options) -> dict[str, Any]:
        body = {"model": self.model, "stream": generation.stream, "temperature": options.temperature, "top_p": 1}
        if options.ignore_eos:
            body["ignore_eos"] = True
        if options.show_special_tokens and self.can_show_special_tokens:
            body["skip_special_tokens"] = False
        neutral = self.neutral_sampling.items()
        sampling = {name: value for name, value in neutral if value is None or not options.keep_sampling}
        return {**body, **sampling, **generation.fields}

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        openai_format.read_chunk(reply, chunk, at)

    def read_failure(self, reply: dict[str, Any]) -> str | None:
        """What went wrong, if a whole reply with status 200 is not the model's answer."""
        return failed_ending(openai_format.finish_reason(reply))

    def read_completion(self, reply: dict[str, Any]) -> Completion:
        return openai_format.read_completion(reply)

    def read_transcript(self, prompt: str, reply: dict[str, Any]) -> Transcript:
        return openai_format.read_transcript(prompt, reply)

    def read_output(self, reply: dict[str, Any]) -> Output:
        return openai_format.read_output(reply)

    def unsendable_output(self, refusal: Refusal) -> str | None:
        """What the model wrote, as far as that is known, if the request failed only because of what it wrote."""
        return None

    def is_busy(self, refusal: Refusal) -> bool:
        """Whether the same request may succeed after a wait."""
        is_out_of_credit = refusal.retry_after is None and "exceeded your current quota" in refusal.complaint
        return refusal.status in (429, 503) and not is_out_of_credit

    def is_too_long(self, refusal: Refusal) -> bool:
        """Whether the request alone exceeds the model's context. A cache that others have filled is another thing."""
        return refusal.status in (200, 400, 413, 422) and bool(_TOO_LONG.search(refusal.complaint.lower()))

    def adapt(self, options: Options, refusal: Refusal, body: Mapping[str, Any]) -> Options | None:
        """Options without what this body was refused for. None if it was for nothing that we can change."""
        complaint = refusal.complaint.lower()
        if options.chat and options.may_drop_chat and _lacks_chat(refusal) and self.has_raw_completions:
            return replace(options, chat=False)
        if refusal.status not in (200, 400, 422, 501):
            return None
        if "max_completion_tokens" in complaint and "max_tokens" in body:
            return replace(options, limit_field="max_completion_tokens")
        # A reasoning model refuses a request whose limit it reaches while it reasons.
        if _ran_out_while_reasoning(refusal) and options.fewest_tokens < MOST_PROBE_TOKENS:
            return replace(options, fewest_tokens=16 * options.fewest_tokens)
        optional = [name for name in body if name not in _ESSENTIAL and name not in options.extra_body]
        if "stream_options" in optional and "continuous_usage_stats" in body["stream_options"]:
            optional.append("continuous_usage_stats")
        if not _NOT_TAKEN.search(complaint) and "temperature" in optional:  # a value out of range is the user's
            optional.remove("temperature")
        # The first that is named, since a complaint may go on to repeat the whole request.
        named = [(found.start(), name) for name in optional if (found := re.search(rf"\b{name}\b", complaint))]
        if not named and "logprobs" in optional and "logprob" in complaint:
            named = [(0, "logprobs")]
        if not named:  # some servers have a minimum for the limit
            is_first_try = options.fewest_tokens == 1 and refusal.status != 200
            return replace(options, fewest_tokens=16) if is_first_try else None
        name = "logprobs" if min(named)[1] == "top_logprobs" else min(named)[1]
        if name == "stream_options" and "continuous_usage_stats" in optional:
            name = "continuous_usage_stats"
        changed = replace(options, left_out=options.left_out | {name})
        if name == "temperature":
            return replace(changed, temperature=1.0)  # OpenAI's default
        return replace(changed, ignore_eos=False) if name == "ignore_eos" else changed

    def advice(self, options: Options, refusal: Refusal) -> str:
        """What the user can change, if the refusal tells."""
        complaint = refusal.complaint.lower()
        if refusal.error == OVERRUN:
            return "If it takes the limit in another field than max_tokens, set that in extra_body."
        if _ran_out_while_reasoning(refusal) or refusal.error == EMPTY:
            return "If the model reasons before it answers, raise output_tokens."
        if "context" in complaint or "max_new_tokens" in complaint:
            return "Use shorter prompts or lower output_tokens, or give it a longer context."
        if _lacks_model(refusal):
            return "Set model to the name that the server takes."
        if options.chat and _lacks_chat(refusal):
            return "Try api=completions."
        if options.ignore_eos and refusal.status in (200, 500) and (refusal.complaint or refusal.status == 500):
            return "If the server cannot go past the end token, set ignore_eos=false."
        return ""


def _lacks_model(refusal: Refusal) -> bool:
    found = re.search(r"(model|deployment).*(not exist|not found)", refusal.complaint.lower())
    return refusal.status == 404 and bool(found)


def _lacks_chat(refusal: Refusal) -> bool:
    return (refusal.status in (404, 405) and not _lacks_model(refusal)) or "template" in refusal.complaint.lower()


def _ran_out_while_reasoning(refusal: Refusal) -> bool:
    return "output limit was reached" in refusal.complaint
