"""Takes the place of vLLM's workers: where they would run the model, it sleeps and returns the stand-in's tokens."""

import os
import time
from concurrent.futures import Future
from itertools import accumulate

import numpy as np
import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import DraftTokenIds, LogprobsLists, LogprobsTensors, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes

from tests.support.servers.stand_in.answer import Answer, word_ids
from tests.support.servers.stand_in.controls import FOLDER_VARIABLE, Controls
from tests.support.servers.stand_in.generation import Generation

UNLIKELY = -40.0  # the log-probability of a token that is no candidate
CACHE_BYTES = 2 * 2**30  # never allocated: it only sets how many blocks the scheduler has


class StandInExecutor(Executor):
    def _init_executor(self):
        self._controls = Controls(os.environ[FOLDER_VARIABLE])
        self._tokenizer = cached_tokenizer_from_config(self.model_config)
        self._words = word_ids(self._tokenizer)
        self._open = {}  # generations by request id
        self._decoding = []  # the ids of those that got a token in the last step, and go on

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        """Answers the questions of start-up as a single worker would. Orders, such as to shut down, need no work."""
        answers = {
            "get_kv_cache_layer_configs": self._layers(),
            "get_supported_kv_cache_layouts": ["LBHNC"],
            "determine_available_memory": CACHE_BYTES,
            "compile_or_warm_up_model": CompilationTimes(0.0, 0.0),
            "get_supported_tasks": ("generate",),
        }
        return _returned([answers.get(method)], non_block)

    def execute_model(self, scheduler_output, non_block=False):
        return _returned(self._step(scheduler_output), non_block)

    def take_draft_token_ids(self):
        count = self.speculative_config.num_speculative_tokens
        return DraftTokenIds(self._decoding, [self._open[name].draft(count) for name in self._decoding])

    def _layers(self):
        model = self.model_config.hf_config
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=model.num_key_value_heads,
            head_size=model.head_dim,
            dtype=self.model_config.dtype,
        )
        layer = FullAttentionManager.layer_config(spec)
        return {f"layers.{index}": layer for index in range(model.num_hidden_layers)}

    def _step(self, plan):
        started, behaviour = time.monotonic(), self._controls.behaviour()
        for name in plan.finished_req_ids & self._open.keys():
            self._open[name].truth.finish = "abort"
            self._controls.record(self._open.pop(name).truth)
        if not plan.num_scheduled_tokens:
            return ModelRunnerOutput(req_ids=[])

        running = plan.scheduled_cached_reqs
        already_read = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
        for request in plan.scheduled_new_reqs:
            already_read[request.req_id] = request.num_computed_tokens
            if request.req_id not in self._open:  # one that was preempted arrives as new again
                self._admit(request, behaviour, started)

        choices, prefill_tokens = {}, 0
        for name, count in plan.num_scheduled_tokens.items():
            generation, draft = self._open[name], plan.scheduled_spec_decode_tokens.get(name, [])
            prefill_tokens += max(0, min(count, len(generation.truth.prompt_ids) - already_read[name]))
            read_whole = already_read[name] + count >= generation.known_tokens()
            choices[name] = generation.verify(draft) if read_whole else []
        output = ModelRunnerOutput(
            req_ids=list(choices),
            sampled_token_ids=[[choice.token for choice in each] for each in choices.values()],
            logprobs=self._logprobs(choices),
            prompt_logprobs_dict={name: self._prompt_logprobs(name, behaviour) for name in choices if choices[name]},
        )

        duration_ms = behaviour.step_ms + behaviour.prefill_ms_per_token * prefill_tokens
        time.sleep(max(0, started + duration_ms / 1000 - time.monotonic()))
        self._note(choices, time.monotonic())
        return output

    def _admit(self, request, behaviour, now):
        answer = Answer(request.prompt_token_ids, request.sampling_params, behaviour, self._tokenizer, self._words)
        self._open[request.req_id] = Generation(request, answer, behaviour.accepted_share, now)

    def _note(self, choices, now):
        for name, made in choices.items():
            self._open[name].extend(made, now)
            if self._open[name].truth.finish:
                self._controls.record(self._open.pop(name).truth)
        self._decoding = [name for name, made in choices.items() if made and name in self._open]

    def _prompt_logprobs(self, name, behaviour):
        """With a request's first token, a row for each later token of its prompt: that token, then the likeliest."""
        generation = self._open[name]
        params, prompt = generation.params, generation.truth.prompt_ids
        if params.prompt_logprobs is None or generation.known_tokens() > len(prompt):
            return None
        ids, values, ranks = [], [], []
        for index, token in enumerate(prompt[1:], 1):
            known = Answer(prompt[:index], params, behaviour, self._tokenizer, self._words)[0].logprobs
            ids.append([token, *list(known)[: params.prompt_logprobs]])
            values.append([known.get(each, UNLIKELY) for each in ids[-1]])
            ranks.append([*known, token].index(token) + 1)
        return LogprobsTensors(torch.tensor(ids), torch.tensor(values), torch.tensor(ranks))

    def _logprobs(self, choices):
        """A row for each token made: that token, then as many of the likeliest as any request asked for."""
        asked = [count for name in choices if (count := self._open[name].params.logprobs) is not None]
        made = [choice for each in choices.values() for choice in each]
        if not asked or not made:
            return None
        ids = [[choice.token, *list(choice.logprobs)[: max(asked)]] for choice in made]
        values = [[choice.logprobs[token] for token in row] for choice, row in zip(made, ids, strict=True)]
        ranks = [list(choice.logprobs).index(choice.token) + 1 for choice in made]
        first_rows = list(accumulate(map(len, choices.values()), initial=0))
        return LogprobsLists(np.array(ids, np.int32), np.array(values, np.float32), np.array(ranks), first_rows)


def _returned(value, as_future):
    if not as_future:
        return value
    future = Future()
    future.set_result(value)
    return future
