"""A provider that serves a real model through OpenAI's chat route, with the faults that a deployment can have."""

import torch

from tests.support.models import load, plain_logits
from tests.support.servers.imitations.base import Imitation, Refusal, content, envelope, listing


class ModelServer(Imitation):
    folder = None
    most_candidates = 0  # 0: it ignores logprobs, and gives only text
    gives_ids = False
    penalty = 0.0  # nats, on each token that has occurred
    preamble = ""  # that its template puts before the user's text
    rewrite = None  # or a function from the prompt and the reply's text to the text that is sent

    def __init__(self, **options):
        super().__init__(**options)
        self._model = load(self.folder)

    def pages(self):
        return {"/v1/models": listing({"id": self.model})}

    def accept(self, call):
        if 0 < self.most_candidates < call.body.get("top_logprobs", 0):
            raise Refusal(422, {"error": "too many alternatives"})

    def whole(self, call):
        with self.lock:
            return self._reply(call, self._model)

    def _reply(self, call, model):
        prompt, tokens, entries = model.prompt(self.preamble + call.prompt), [], []
        while len(tokens) < call.body["max_tokens"] and not model.end_tokens.intersection(tokens):
            logprobs = plain_logits(model, prompt + tokens).log_softmax(-1)
            seen = torch.zeros_like(logprobs).index_fill(0, torch.tensor(prompt + tokens), self.penalty)
            tokens.append(int((logprobs - seen).argmax()))
            ids = [tokens[-1], *logprobs.topk(call.body.get("top_logprobs", 0)).indices.tolist()]
            chosen, *top = ({"token": model.piece(id), "logprob": float(logprobs[id])} for id in ids)
            entries.append(chosen | {"top_logprobs": top})
        text = self.rewrite(call.prompt, model.text(tokens)) if self.rewrite else model.text(tokens)
        choice = content(call, text) | {"finish_reason": "stop" if tokens[-1] in model.end_tokens else "length"}
        choice |= {"logprobs": {"content": entries}} if self.most_candidates and call.body.get("logprobs") else {}
        choice |= {"token_ids": tokens} if self.gives_ids else {}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        return envelope(call, self.model, [choice], usage=usage)
