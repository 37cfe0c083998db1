"""Sends one request on a connection of its own, and hands over each packet of the response with its time.

It works on a bare socket. asyncio's transports cannot tell when a packet arrived, and with aiohttp's client on top of
them, one request costs as much CPU as a hundred chunks.
"""

import asyncio
import errno
import os
import socket
import ssl
from collections import deque
from functools import cache
from typing import Protocol

from aiohappyeyeballs import AddrInfoType, start_connection

from bench.engines.servers.event_loop import PACKET_BYTES, Source, StreamLoop, clock, note_arrivals, read_each

ADDRESS_SECONDS = 10.0  # for which the addresses of a name are kept
NEXT_ADDRESS_SECONDS = 0.25  # after which another address is tried as well, as in RFC 8305


class Receiver(Protocol):
    @property
    def finished(self) -> asyncio.Future[None]: ...

    def begin(self, at: float) -> None:
        """The request is written at this time."""

    def receive(self, packet: bytes, at: float) -> None:
        """An empty packet is the end of the connection."""

    def fail(self, error: Exception) -> None: ...


class Host:
    """Where a server listens. Connections go to the addresses of its name in turn."""

    def __init__(self, name: str, port: int, *, has_tls: bool) -> None:
        self._name, self._port = name, port
        self._context = tls_context() if has_tls else None
        self._addresses = deque[AddrInfoType]()
        self._expires, self._looking_up = 0.0, asyncio.Lock()

    async def exchange(self, request: bytes, receiver: Receiver) -> None:
        """Returns when the receiver has finished. It has no time limit of its own."""
        with await self._connect() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            note_arrivals(connection)
            wire = _Wire(connection, receiver)
            try:
                if self._context:
                    _Tls(self._context, self._name.rstrip("."), wire, request, receiver)
                else:
                    receiver.begin(clock())
                    wire.write(request)
                await receiver.finished
            finally:
                wire.stop()

    async def _connect(self) -> socket.socket:
        if clock() > self._expires:
            await self._look_up()
        try:
            if len(addresses := self._addresses) == 1:
                return await _connected(addresses[0])
            in_turn = list(addresses)
            addresses.rotate(-1)
            connection = await start_connection(in_turn, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS)
        except OSError:
            self._expires = 0.0
            raise
        if len(working := deque(each for each in addresses if each[0] == connection.family)) < len(addresses):
            self._addresses = working  # localhost has an IPv6 address too, on which most servers do not listen
        return connection

    async def _look_up(self) -> None:
        async with self._looking_up:
            if clock() > self._expires:
                found = await asyncio.get_running_loop().getaddrinfo(self._name, self._port, type=socket.SOCK_STREAM)
                self._addresses, self._expires = deque(found), clock() + ADDRESS_SECONDS


@cache
def tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


async def _connected(address: AddrInfoType) -> socket.socket:
    """Within one machine, a connection is ready at once, and the event loop is not needed."""
    connection = socket.socket(*address[:3])
    try:
        connection.setblocking(False)
        error = connection.connect_ex(address[4])
        if error == errno.EINPROGRESS:
            try:
                connection.getpeername()
            except OSError:
                await _writable(connection.fileno())
            error = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            raise OSError(error, os.strerror(error))
    except BaseException:
        connection.close()
        raise
    return connection


async def _writable(file: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(file, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(file)


class _Wire:
    """Reads and writes a connection at once, since a server may refuse a request before it has read all of it."""

    def __init__(self, connection: socket.socket, receiver: Receiver) -> None:
        self._connection, self._file, self._unsent = connection, connection.fileno(), memoryview(b"")
        self._loop = loop = asyncio.get_running_loop()
        self._direct = loop.sources if isinstance(loop, StreamLoop) else {}
        self.source = self._direct[self._file] = Source(connection.recvmsg, receiver.receive, receiver.fail, clock())
        loop.add_reader(self._file, read_each, (self.source,))

    def write(self, data: bytes) -> None:
        was_waiting = bool(self._unsent)
        self._unsent = memoryview(bytes(self._unsent) + data)
        if not was_waiting and self._send():
            del self._direct[self._file]
            self._loop.add_writer(self._file, self._resume)

    def _resume(self) -> None:
        if not self._send():
            self._loop.remove_writer(self._file)
            self._direct[self._file] = self.source

    def _send(self) -> bool:
        """Gives whether anything is left."""
        try:
            self._unsent = self._unsent[self._connection.send(self._unsent) :] or memoryview(b"")
        except BlockingIOError:
            pass
        except OSError:  # the server has hung up, and reading finds its response if it gave one
            self._unsent = memoryview(b"")
        return bool(self._unsent)

    def stop(self) -> None:
        if not self._direct.pop(self._file, None):
            self._loop.remove_writer(self._file)
        self._loop.remove_reader(self._file)
        del self.source  # with TLS it refers back to this wire, and cycles are not collected during a load


class _Tls:
    """It stands between a wire and its receiver, and writes the request once the handshake is done."""

    def __init__(self, context: ssl.SSLContext, name: str, wire: _Wire, request: bytes, receiver: Receiver) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        self._wire, self._request, self._receiver = wire, request, receiver
        wire.source.receive = self._receive
        self._advance(clock())

    def _receive(self, packet: bytes, at: float) -> None:
        if packet:
            self._incoming.write(packet)
            self._advance(at)
        else:  # many servers close without TLS's own notice, and HTTP tells whether the response is whole
            self._receiver.receive(b"", at)

    def _advance(self, at: float) -> None:
        try:
            if self._request:
                self._tls.do_handshake()
                self._tls.write(self._request)
                self._request = b""
                self._receiver.begin(clock())
            while self._incoming.pending or self._tls.pending():
                self._receiver.receive(part := self._tls.read(PACKET_BYTES), at)
                if not part:
                    break
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._receiver.fail(error)
        if self._outgoing.pending:
            self._wire.write(self._outgoing.read())
