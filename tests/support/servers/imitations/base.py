"""What the imitations share: HTTP, the pace of tokens, drafting, and the records that tests read."""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.servers.imitations import model

CREATED = 1_790_000_000
DONE = "[DONE]"
TEMPLATE_TOKENS = 5


class Refusal(Exception):
    """Ends a request with this reply. Inside a stream, which has sent its status, it cuts the connection."""

    def __init__(self, status, body="", headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


class EngineFailure(Exception):
    """Generation broke off, as `fail_after` asks. Each server reports that in its own way."""


@dataclass
class Call:
    """One request: what was asked, how the server understood it, and what it has generated so far."""

    chat: bool
    body: dict  # without its null fields
    sampling: dict = field(default_factory=dict)
    limit: int | None = None
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    is_templated: bool = False
    tokens: list = field(default_factory=list)
    rounds: list = field(default_factory=list)  # how many drafted tokens each round accepted
    finish_reason: str | None = None  # "stop" or "length", from the last step on

    @property
    def prompt(self):
        if self.chat:
            return " ".join(message["content"] for message in self.body["messages"])
        prompt = self.body["prompt"]
        return prompt if isinstance(prompt, str) else " ".join(map(str, prompt))

    @property
    def has_token_ids(self):
        return not self.chat and any(isinstance(part, int) for part in self.body["prompt"])

    @property
    def prompt_tokens(self):
        return len(self.prompt.split()) + (TEMPLATE_TOKENS if self.is_templated else 0)

    @property
    def is_streamed(self):
        return bool(self.body.get("stream"))

    def stream_option(self, name, default=False):
        return self.body.get("stream_options", {}).get(name, default)

    def given(self, *names):
        return {name: self.body[name] for name in names if name in self.body}

    def text(self, tokens):
        """The end token never has text, and other special tokens have it only on request."""
        hidden = (model.END, model.SPECIAL) if self.skip_special_tokens else (model.END,)
        return "".join(token.text for token in tokens if token.text not in hidden)

    def logprobs(self, tokens):
        if self.chat:
            return model.chat_logprobs(tokens, self.body.get("top_logprobs", 0)) if self.body.get("logprobs") else None
        return model.completion_logprobs(tokens, self.body["logprobs"]) if "logprobs" in self.body else None

    def usage(self):
        prompt, output = self.prompt_tokens, len(self.tokens)
        return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}


class Imitation(ThreadingHTTPServer):
    """A kind of server supplies `pages`, `accept`, `whole` and `stream`."""

    request_queue_size = 128
    prefix = "/v1"
    not_found = ""  # the body of a 404
    unauthorized = ""  # the body of a 401

    model = "acme/tiny"
    key = None
    context = 4096
    model_defaults = None  # such as {"repetition_penalty": 1.1, "top_k": 20}
    has_template = True
    answer_tokens = 24  # before the end token
    answer = None  # or a function from a Call to the text that the model writes
    special_at = ()  # the positions of special tokens, which have no text by default
    first_token_s = 0.002
    step_s = 0.002  # a step is one token, or one round of drafting
    overloaded = 0  # how many of the next requests are turned away
    most_running = None  # requests beyond these are turned away
    fail_after = None  # the number of tokens after which generation breaks off

    def __init__(self, **options):
        if unknown := [name for name in options if not hasattr(type(self), name)]:
            raise TypeError(f"{type(self).__name__} has no option {', '.join(unknown)}")
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.admitted = set()  # the threads whose requests have a place
        self.paths = []  # of all requests
        self.bodies = []  # of all POST requests, refused ones too
        self.sampling = []  # of each request that generated, with all defaults applied
        self.finished = []  # the Calls that ran to their end
        self.running = self.health_tokens = 0
        vars(self).update(options)

    def pages(self):
        """Path → body, or a function that gives the body."""
        raise NotImplementedError

    def accept(self, call):
        """Fills in how the server understands the request, or raises a Refusal."""
        raise NotImplementedError

    def whole(self, call):
        raise NotImplementedError

    def stream(self, call):
        """Yields the data of each event."""
        raise NotImplementedError

    def needs_key(self, path):
        return True

    def accepted_per_round(self):
        """How many drafted tokens each round accepts, over and over. Without a drafter there are no rounds."""
        return ()

    def get(self, path):
        pages = self.pages()
        if path not in pages:
            raise Refusal(404, self.not_found)
        return pages[path]() if callable(pages[path]) else pages[path]

    def post(self, path, body):
        if path not in (f"{self.prefix}/chat/completions", f"{self.prefix}/completions"):
            raise Refusal(404, self.not_found)
        chat = path.endswith("/chat/completions")
        call = Call(chat, {name: value for name, value in body.items() if value is not None}, is_templated=chat)
        self.accept(call)
        return self.stream(call) if call.is_streamed else self.whole(call)

    def is_overloaded(self):
        with self.lock:
            if self.overloaded > 0:
                self.overloaded -= 1
                return True
            if self.most_running is not None and len(self.admitted) >= self.most_running:
                return True
            self.admitted.add(threading.get_ident())  # at once, or all requests of a burst would get in
            return False

    def generate_for_health(self):
        with self.lock:
            self.health_tokens += 1
        return ""

    def steps(self, call):
        """Yields the tokens of each step when they are due."""
        sampling = model.NEUTRAL | call.sampling
        tokens = model.write(call.prompt, sampling, self.script(call))
        limit = call.limit or max(1, self.context - call.prompt_tokens)
        acceptance = itertools.cycle(self.accepted_per_round())
        with self.lock:
            self.sampling.append(sampling)
            self.running += 1
        try:
            due = time.monotonic() + self.first_token_s
            while not call.finish_reason:
                if self.fail_after is not None and len(call.tokens) >= self.fail_after:
                    raise EngineFailure
                accepted = next(acceptance, None) if call.tokens else None  # the prefill gives the first token
                step = list(itertools.islice(tokens, min(1 + (accepted or 0), limit - len(call.tokens))))
                time.sleep(max(0, due - time.monotonic()))
                due += self.step_s
                call.tokens += step
                if accepted is not None:
                    call.rounds.append(len(step) - 1)
                if step[-1].text == model.END or len(call.tokens) == limit:
                    call.finish_reason = "stop" if step[-1].text == model.END else "length"
                    self.finished.append(call)
                yield step
        finally:
            with self.lock:
                self.running -= 1
                self.admitted.discard(threading.get_ident())

    def generate(self, call):
        """All tokens at once, when the last is due."""
        return [token for step in self.steps(call) for token in step]

    def script(self, call):
        """The text at each position, or None where the model chooses."""
        words = [f" {word}" for word in self.answer(call).split()] if self.answer else [None] * self.answer_tokens
        upcoming = itertools.chain(words, itertools.repeat(None) if call.ignore_eos else [model.END])
        for position, word in enumerate(upcoming):
            yield model.SPECIAL if position in self.special_at and word != model.END else word


def envelope(call, name, choices, **more):
    """The fields around the choices of a reply or a chunk."""
    chat_kind = "chat.completion.chunk" if call.is_streamed else "chat.completion"
    kind = chat_kind if call.chat else "text_completion"
    choices = [{"index": 0} | choice for choice in choices]
    return {"id": "reply-1", "object": kind, "created": CREATED, "model": name, "choices": choices} | more


def content(call, text):
    """Where the choice of a whole reply has its text."""
    return {"message": {"role": "assistant", "content": text}} if call.chat else {"text": text}


def listing(*entries):
    return {"object": "list", "data": [{"object": "model"} | entry for entry in entries]}


def metric(name, value, **labels):
    """One line of a Prometheus page."""
    pairs = ",".join(f'{label}="{text}"' for label, text in sorted(labels.items()))
    return f"{name}{{{pairs}}} {float(value)}\n" if labels else f"{name} {value}\n"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may leave at any time
            super().handle()

    def do_GET(self):
        self.respond(self.server.get)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        try:
            self.respond(lambda path: self.server.post(path, body))
        finally:
            self.server.admitted.discard(threading.get_ident())

    def respond(self, reply_to):
        server, path = self.server, urlsplit(self.path).path
        server.paths.append(self.path)
        try:
            if server.key and server.needs_key(path) and self.headers["Authorization"] != f"Bearer {server.key}":
                raise Refusal(401, server.unauthorized)
            reply = reply_to(path)
        except Refusal as refusal:
            self.send_whole(refusal.status, refusal.body, refusal.headers)
            return
        if isinstance(reply, Iterator):
            self.send_events(reply)
        else:
            self.send_whole(200, reply, {})

    def send_whole(self, status, body, headers):
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        kind = "text/plain; charset=utf-8" if is_text else "application/json"
        self.send_headers(status, {"Content-Type": kind, "Content-Length": len(data)} | headers)
        self.wfile.write(data)

    def send_events(self, events):
        self.send_headers(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        try:
            for event in events:
                data = f"data: {event if event == DONE else json.dumps(event)}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")
        except Refusal:
            self.close_connection = True
        finally:
            events.close()

    def send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
