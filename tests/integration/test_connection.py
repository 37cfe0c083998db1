"""A stream over a real connection, with and without TLS, that ends in each way once its events are being skimmed."""

import asyncio
import gc
import ipaddress
import json
import socket
import ssl
import struct
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bench.engines.servers import patterns, wire
from bench.engines.servers.backends.openai import PlainOpenAi
from bench.engines.servers.connection import Request, clock, connect
from bench.engines.servers.event_loop import StreamLoop
from bench.engines.servers.reading import Reader
from bench.spec.servers import Server
from tests.support.streams import delta

REQUEST = Request("/", b"{}", PlainOpenAi.read_chunk, 20)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    signed, pem = builder.add_extension(address, critical=False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path_factory.mktemp("tls") / "test.pem").write_bytes(signed.public_bytes(pem) + secret)
    return path


def server_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture(params=["http", "https"])
def tls(request, certificate, monkeypatch):
    """The server's context, which the client trusts."""
    monkeypatch.setattr(patterns, "COMMON_SIGHTINGS", 1)
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(certificate)
    monkeypatch.setattr(wire, "tls_context", lambda: trusting)
    return server_context(certificate) if request.param == "https" else None


def event(data):
    text = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(text), text)


def streamed(tls, ending, request_seconds=20):
    """The reply, from a server that sends ten words and that ending, and then waits for the client to hang up."""

    async def main():
        sent, hung_up = asyncio.Event(), asyncio.Event()

        async def answer(reader, writer):
            await reader.readuntil(b"{}")
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for n in range(10):
                await asyncio.sleep(0.002)
                writer.write(event(delta(content=f" {n}")))
            await asyncio.sleep(0.002)
            sent.set()
            if ending == "reset":
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                writer.transport.abort()
            elif ending != "close":
                writer.write(b"" if ending == "cancel" else ending)
                await asyncio.gather(reader.read(), return_exceptions=True)
            writer.close()
            hung_up.set()

        async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
            url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with connect(Server(name="test", url=url), request_seconds, 60) as connection:
                task = asyncio.create_task(connection.stream(REQUEST))
                if ending == "cancel":
                    await sent.wait()
                    task.cancel()
                (reply,) = await asyncio.gather(task, return_exceptions=True)
                if ending == "cancel" or reply.status:
                    await asyncio.wait_for(hung_up.wait(), 60)
                return reply

    with asyncio.Runner(loop_factory=StreamLoop) as runner:
        return runner.run(main())


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (event(delta("stop")) + b"0\r\n\r\n", None),
        (event("[DONE]"), None),
        (event({"error": "no memory"}), "the stream reported an error"),
        (b"0\r\n\r\n", "the stream stopped before its end"),
        (b"no size\r\n", "the stream was cut"),
        ("close", "the stream was cut"),
        ("reset", "the stream was cut"),
    ],
    ids=["finished", "done", "error", "early", "malformed", "closed", "reset"],
)
def test_a_stream_keeps_its_text_however_it_ends(tls, ending, error):
    reply = streamed(tls, ending)
    assert (reply.text, reply.error) == (" 0 1 2 3 4 5 6 7 8 9", error)


@pytest.mark.parametrize("tls", ["https"], indirect=True)
def test_a_requests_time_starts_after_the_handshake(tls):
    handshakes = []
    tls.sni_callback = lambda *_: handshakes.append(clock())
    reply = streamed(tls, event("[DONE]"))
    assert reply.due < handshakes[0] < reply.sent < reply.chunks[0].at


def test_a_cancelled_request_hangs_up(tls):
    assert isinstance(streamed(tls, "cancel"), asyncio.CancelledError)


def test_a_stream_that_stalls_is_given_up():
    assert streamed(None, b"", request_seconds=0.2).error == "it took longer than request_timeout_s"


def test_an_unknown_certificate_is_refused(certificate):
    reply = streamed(server_context(certificate), b"")
    assert reply.error == "the connection failed"
    assert "certificate" in reply.complaint.lower()


HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nSet-Cookie: replica=2\r\n\r\n"
WHOLE = HEAD + event(delta("stop", content="a")) + b"0\r\n\r\n"


@asynccontextmanager
async def answering(tls=None, response=WHOLE, reads_body=True, host="127.0.0.1", **settings):
    """A connection to a server with one response, and the lines and the body of each request that it has read."""

    async def answer(reader, writer):
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
        length = next(int(line.split()[1]) for line in lines if line.startswith("Content-Length"))
        requests.append((set(lines), await reader.readexactly(length * reads_body)))
        writer.write(response)
        if not reads_body:
            await ended.wait()
        writer.close()

    requests, ended = [], asyncio.Event()
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        url = f"{'https' if tls else 'http'}://{host}:{server.sockets[0].getsockname()[1]}/café"
        async with connect(Server(name="test", url=url, **settings)) as connection:
            yield connection, requests
        ended.set()


def exchanged(*given, request=REQUEST, times=1, loop_factory=StreamLoop, **options):
    async def main():
        async with answering(*given, **options) as (connection, requests):
            return [await connection.stream(request) for _ in range(times)], requests

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(main())


def test_a_stream_is_asked_for_as_aiohttp_would_ask(monkeypatch):
    async def main():
        async with answering(host="localhost", api_key_env="TEST_KEY") as (connection, requests):
            await connection.stream(REQUEST)  # which gets a cookie
            await connection.stream(REQUEST)
            await connection.ask(REQUEST.path, {})
            return requests

    monkeypatch.setenv("TEST_KEY", "key")
    _, ours, theirs = asyncio.run(main())
    assert ours == theirs
    assert {"POST /caf%C3%A9/ HTTP/1.1", "Authorization: Bearer key", "Cookie: replica=2"} <= ours[0]


@pytest.mark.parametrize("loop_factory", [StreamLoop, asyncio.SelectorEventLoop])
def test_a_request_larger_than_the_sockets_buffers_is_sent_whole(tls, loop_factory):
    body = bytes(range(256)) * 40_000
    (reply,), requests = exchanged(tls, request=replace(REQUEST, body=body), loop_factory=loop_factory)
    assert (reply.text, requests[0][1] == body) == ("a", True)


def test_a_refusal_is_read_while_the_request_is_still_being_written(tls):
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig"
    (reply,), _ = exchanged(tls, refusal, reads_body=False, request=replace(REQUEST, body=bytes(10_000_000)))
    assert (reply.error, reply.complaint) == ("HTTP 413", "big")


def test_a_request_without_a_response_fails_and_is_not_sent_again(tls):
    (reply,), requests = exchanged(tls, b"")
    assert (reply.error, len(requests)) == ("the connection failed", 1)


def test_a_response_may_end_with_its_connection(tls):
    (reply,), _ = exchanged(tls, b"HTTP/1.0 200 OK\r\n\r\ndata: " + json.dumps(delta("stop", content="a")).encode())
    assert (reply.text, reply.error) == ("a", None)


@pytest.mark.parametrize("tls", ["https"], indirect=True)
def test_a_trusted_certificate_for_another_name_is_refused(tls):
    names = []
    tls.sni_callback = lambda _socket, name, _context: names.append(name)
    (reply,), requests = exchanged(tls, host="localhost")
    assert (names, requests, "mismatch" in reply.complaint) == (["localhost"], [], True)


def test_a_refused_connection_is_a_failure_of_the_request():
    async def main(url):
        async with connect(Server(name="test", url=url)) as connection:
            return await connection.stream(REQUEST)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        reply = asyncio.run(main(f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (reply.error, "refused" in reply.complaint) == ("the connection failed", True)


def test_connections_go_to_a_names_working_addresses_in_turn(monkeypatch):
    async def answer(reader, writer):
        await reader.readuntil(b"{}")
        reached.append(writer.get_extra_info("sockname"))
        writer.write(WHOLE)
        writer.close()

    async def main():
        one, other = [await asyncio.start_server(answer, "127.0.0.1", 0) for _ in range(2)]
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", each.sockets[0].getsockname()) for each in (one, other)]
        found.append((socket.AF_INET, socket.SOCK_STREAM, 0, "", deaf.getsockname()))
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        async with one, other, connect(Server(name="test", url="http://localhost")) as connection:
            return [(await connection.stream(REQUEST)).error for _ in range(3)]

    reached = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert asyncio.run(main()) == [None] * 3
    assert reached[0] == reached[2] != reached[1]


def test_a_finished_request_leaves_nothing_for_the_garbage_collector(tls):
    def readers():
        return sum(type(each) is Reader for each in gc.get_objects())

    gc.disable()  # as old objects are during a load
    try:
        before = readers()
        exchanged(tls, times=2)
        assert readers() == before
    finally:
        gc.enable()
