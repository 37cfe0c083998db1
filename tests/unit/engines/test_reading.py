"""The fast way of reading a response gives the same reply as the plain one, which parses every event."""

import asyncio
import gzip
import json
import random
from ctypes import c_double
from dataclasses import replace
from itertools import pairwise

import aiohttp
import pytest
from aiohttp.client_proto import ResponseHandler

from bench.engines.servers import patterns
from bench.engines.servers.backends import BACKENDS
from bench.engines.servers.backends.llamacpp import LlamaCppNative
from bench.engines.servers.backends.openai import PlainOpenAi
from bench.engines.servers.counters import DRAFTED
from bench.engines.servers.reading import Reader, Request
from bench.engines.servers.reply import OVERRUN, Reply
from bench.engines.servers.sse import Parser
from tests.support.streams import delta, usage

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
TEXTS = [" a", " word", "é", "日本", "😀", '"', "\\", "\n\n", "\r\n", '"content":"x"', "[DONE]", "\x01", "", "<BAD>"]
CALL = {"index": 0, "id": "call_1", "function": {"name": "f", "arguments": "{"}}
# Each makes a server's chunk from its text and its number.
STYLES = {
    "chat": lambda text, n: {"id": "chat-1", "created": 1700000000 + n // 9} | delta(content=text),
    "running counts": lambda text, n: delta(content=text) | usage(n, total_tokens=n + 9),
    "zero counts": lambda text, n: delta(content=text) | usage(0, prompt=n // 7),
    "completions": lambda text, n: {"choices": [{"text": text}], "obfuscation": "x" * (n % 5)},
    "reasoning": lambda text, n: delta(reasoning_content=text),
    "reasoning twice": lambda text, n: delta(reasoning=text, reasoning_content=text if n % 8 else "other"),
    "reasoning and answer": lambda text, n: delta(reasoning=text, content=text),
    "tool calls": lambda text, n: delta(content=text, tool_calls=[CALL]),
    "two choices": lambda text, n: {"choices": [{"delta": {"content": "a"}}, {"delta": {"content": text}}]},
    "drafts": lambda text, n: delta(content=text) | {"timings": {"draft_n": n // 6, "draft_n_accepted": 1}},
    "fingerprints": lambda text, n: delta(role="assistant", content=text) | {"system_fingerprint": f"f{n // 6}"},
    "native": lambda text, n: {"content": text, "tokens": [n % 4], "stop": False, "tokens_predicted": n},
    "native without counts": lambda text, n: {"content": text, "tokens": [n], "stop": False},
}
ODD_EVENTS = [": ping", "event: ping\ndata: 1", "event: error", "data: {", "id: 7", "data: [DONE]"]
ODD_EVENTS += ['data: {"system_fingerprint": "odd", "timings": {"draft_n": 99}, "usage": {"prompt_tokens": 77}}']
ODD_EVENTS += ['data: {"error": {"message": "no memory"}}', 'data: {"choices":\ndata: []}']


def random_body(rng):
    """A backend's reader, and the events of a reply."""
    style, ending = rng.choice(list(STYLES)), rng.choice(["\n", "\n", "\r\n", "\r"])
    read = LlamaCppNative.read_chunk if "native" in style else rng.choice(BACKENDS).read_chunk
    dumps = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([(",", ":"), (", ", ": ")])}
    events = []
    for n in range(1, rng.randrange(2, 40)):
        style = rng.choice(list(STYLES)) if rng.random() < 0.04 else style
        chunk = STYLES[style](rng.choice(TEXTS), n) if rng.random() < 0.98 else delta("stop", content="x")
        events.append(f"data: {json.dumps(chunk, **dumps)}\n\n")
        if rng.random() < 0.04:
            events.append(rng.choice(ODD_EVENTS) + rng.choice(["\n", "\n\n"]))
    if rng.random() < 0.7:
        last = {"stop": True, "stop_type": "limit"} if "native" in style else delta("length")
        events += [f"data: {json.dumps(last)}\n\n", "data: [DONE]\n\n"][: rng.randint(1, 2)]
    return read, [event.replace("\n", ending).encode().replace(b"<BAD>", b"\xe6\xff") for event in events]


def cut(rng, parts):
    """The same bytes, with a few of the parts joined and a few cut at any byte."""
    whole, ends = b"".join(parts), [sum(map(len, parts[: n + 1])) for n in range(len(parts))]
    share = rng.choice([0, 0.1, 0.1, 1])
    cuts = {end for end in ends if rng.random() >= share}
    cuts |= {rng.randrange(len(whole)) for _ in range(rng.choice([0, 0, 3, 30]))}
    return [whole[start:stop] for start, stop in pairwise(sorted(cuts | {0, len(whole)}))]


def framed(parts, form=b"%x"):
    return [(form + b"\r\n%s\r\n") % (len(part), part) for part in parts]


def random_response(rng, events):
    """A header, and the packets that follow the headers."""
    if (kind := rng.random()) < 0.1:
        return b"Connection: close", cut(rng, events)
    if kind < 0.2:
        return b"Content-Length: %d" % sum(map(len, events)), cut(rng, events)
    chunks = framed(cut(rng, events), rng.choice([b"%x", b"%x", b"%x", b"%X", b"%04x", b"%x;a=b"]))
    return b"Transfer-Encoding: chunked", cut(rng, chunks + [b"0\r\n\r\n"] * (rng.random() < 0.9))


async def read_plainly(request, header, packets):
    """With aiohttp's own protocol. A packet's time is its number, and the connection ends after the last."""
    protocol = ResponseHandler(asyncio.get_running_loop())
    protocol.set_response_params(read_until_eof=True)
    protocol.data_received(HEAD + header + b"\r\n\r\n")
    content, reply, parser = (await protocol.read())[1], Reply(0, 0, status=200), Parser()
    highest = last_output = 0
    for at, packet in enumerate([*packets, b""], 1):
        protocol.data_received(packet) if packet else protocol.connection_lost(None)
        if content.exception():
            reply.fail("cut", at)
            break
        known = len(reply.chunks)
        for event in parser.feed(content.read_nowait()) + (parser.close() if content.is_eof() else []):
            reply.take(event, at, request.read)
        for chunk in reply.chunks[known:]:
            if chunk.text or (chunk.running_count or 0) > highest:
                last_output, highest = at, chunk.running_count or 0
        if reply.done or content.is_eof():
            reply.close(at)
            break
    return replace(reply, done=True), last_output


async def read_quickly(request, header, packets, head=HEAD):
    reply, last_output = Reply(0, 0), c_double()
    reader = Reader(request, reply, last_output)
    for at, packet in enumerate([head + header + b"\r\n\r\n", *packets, b""]):
        reader.receive(packet, at)
    reader.catch_up()
    try:
        await reader.finished
    except aiohttp.ClientError:
        reply.fail("cut", at)
    return reply, last_output.value


@pytest.fixture(autouse=True)
def patterns_come_soon(monkeypatch):
    monkeypatch.setattr(patterns, "COMMON_SIGHTINGS", 2)


@pytest.mark.parametrize("seed", range(4))
def test_any_response_gives_the_reply_of_the_plain_way(seed):
    rng = random.Random(seed)
    with asyncio.Runner() as runner:
        for _ in range(150):
            read, events = random_body(rng)
            given = Request("/", b"", read, 100), *random_response(rng, events)
            assert runner.run(read_quickly(*given)) == runner.run(read_plainly(*given)), given


def read_fast(read, chunks, tokens=100):
    packets = framed(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks)
    return asyncio.run(read_quickly(Request("/", b"", read, tokens), b"Transfer-Encoding: chunked", packets))[0]


@pytest.mark.parametrize("style", ["chat", "running counts", "completions", "reasoning", "native"])
def test_only_a_few_events_of_a_usual_reply_are_parsed(style):
    parsed, backend = [], LlamaCppNative if style == "native" else PlainOpenAi

    def read(reply, chunk, at):
        parsed.append(chunk)
        backend.read_chunk(reply, chunk, at)

    reply = read_fast(read, [STYLES[style](f" é{n}\n", n) for n in range(1, 101)])
    assert [(chunk.at, chunk.text) for chunk in reply.chunks] == [(n, f" é{n}\n") for n in range(1, 101)]
    assert len(parsed) <= 4


def test_a_skimmed_reply_is_left_as_soon_as_it_is_too_long():
    reply = read_fast(PlainOpenAi.read_chunk, [delta(content=" word")] * 99, tokens=10)
    assert (reply.error, len(reply.chunks)) == (OVERRUN, 53)


def read_both_ways(packets):
    given = Request("/", b"", PlainOpenAi.read_chunk, 100), b"Transfer-Encoding: chunked", packets
    return [asyncio.run(way(*given)) for way in (read_quickly, read_plainly)]


def test_what_only_looks_like_an_http_chunk_is_not_skimmed():
    word = f"data: {json.dumps(delta(content=' a'))}\n\n".encode()
    (inner,) = framed([word])
    (outer,) = framed([word + inner])
    packets = [*framed([word] * 3), outer.removesuffix(inner + b"\r\n"), inner, b"\r\n", inner, b"0\r\n\r\n"]
    fast, plain = read_both_ways(packets)
    assert fast == plain


def test_a_skimmed_event_replaces_an_earlier_report_on_drafts():
    word = delta(content=" a") | {"timings": {"draft_n": 1}}
    reply = read_fast(PlainOpenAi.read_chunk, [word] * 3 + [{"timings": {"draft_n": 9}}, word])
    assert reply.drafting[DRAFTED] == 1


WHOLE = f"data: {json.dumps(delta('stop', content='a'))}\n\n".encode()


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        (b"100 Continue\r\n\r\nHTTP/1.1 200 OK", WHOLE, (200, None, "")),
        (b"200 OK\r\nContent-Encoding: gzip", gzip.compress(WHOLE), (200, None, "")),
        (b"200 OK\r\nContent-Length: 0", b"", (200, "the stream stopped before its end", "")),
        (b"200 OK\r\nContent-Type: Application/JSON; charset=utf-8", b"{}", (200, "the reply was not streamed", "{}")),
        (b"302 Found\r\nLocation: /other\r\nContent-Length: 0", b"", (302, "HTTP 302", "")),
        (b"204 No Content", b"", (204, "HTTP 204", "")),
        (b"429 Too Many Requests", b'{"error": "later"}', (429, "HTTP 429", "later")),
        (b"not a status", b"", (None, "cut", "")),
    ],
    ids=["interim", "compressed", "empty", "whole", "redirect", "no content", "refusal", "malformed"],
)
def test_the_head_decides_how_the_body_is_read(head, body, expected):
    packets = [bytes([byte]) for byte in body]
    reply, _ = asyncio.run(read_quickly(Request("/", b"", PlainOpenAi.read_chunk, 9), head, packets, b"HTTP/1.1 "))
    assert (reply.status, reply.error, reply.complaint) == expected


def test_a_stream_is_read_with_an_aiohttp_that_asks_whether_reading_is_paused(monkeypatch):
    def as_before_3_14(content, read=aiohttp.StreamReader.read_nowait):
        return b"" if content._protocol._reading_paused else read(content)

    monkeypatch.setattr(aiohttp.StreamReader, "read_nowait", as_before_3_14)
    assert read_fast(PlainOpenAi.read_chunk, [delta("stop", content="a")]).text == "a"


def test_a_compressed_packet_that_is_larger_than_the_parsers_buffer_is_read_whole():
    packets = framed([gzip.compress(b": keep-alive\n\n" * 50_000 + WHOLE), b""])
    head = b"Transfer-Encoding: chunked\r\nContent-Encoding: gzip"
    reply, _ = asyncio.run(read_quickly(Request("/", b"", PlainOpenAi.read_chunk, 9), head, packets))
    assert (reply.text, reply.error) == ("a", None)
