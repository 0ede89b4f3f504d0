"""Sockets for pynetdicom that report their errors, which pynetdicom itself discards."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

type ErrorHandler = Callable[[OSError, str], None]
"""Receives the error and the peer's address, which is empty on an outgoing connection."""


class _ReportingSocket(socket.socket):
    on_error: Callable[[OSError], None] | None = None

    def connect(self, address: Any) -> None:
        with self._report_errors():
            super().connect(address)

    def recv(self, *args: Any) -> bytes:
        with self._report_errors():
            return super().recv(*args)

    def send(self, *args: Any) -> int:
        with self._report_errors():
            return super().send(*args)

    def shutdown(self, how: int) -> None:
        # pynetdicom does not close a socket whose shutdown fails, as after a reset.
        with suppress(OSError):
            super().shutdown(how)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.on_error:
                self.on_error(error)
            raise


class _ReportingTlsSocket(_ReportingSocket, ssl.SSLSocket):
    pass


@dataclass(frozen=True)
class SocketFactory:
    """Takes the role of an `ssl.SSLContext` in pynetdicom, for connections with or without TLS."""

    tls_context: ssl.SSLContext | None
    timeout_seconds: float
    on_error: ErrorHandler

    def wrap_socket(
        self, connection: socket.socket, server_side: bool, server_hostname: str | None = None
    ) -> socket.socket:
        peer = connection.getpeername()[0] if server_side else ""
        # Nagle's algorithm would delay the end of each message by about 40 ms.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wrapped: Any
        if self.tls_context:
            self.tls_context.sslsocket_class = _ReportingTlsSocket
            # A server's handshake is deferred to the first read, in the connection's own thread.
            # In the accepting thread, one unresponsive peer would block all the others.
            wrapped = self.tls_context.wrap_socket(
                connection,
                server_side,
                do_handshake_on_connect=not server_side,
                server_hostname=server_hostname,
            )
        else:
            wrapped = _ReportingSocket(fileno=connection.detach())
        wrapped.settimeout(self.timeout_seconds)
        wrapped.on_error = lambda error: self.on_error(error, peer)
        return wrapped  # type: ignore[no-any-return]


def describe_socket_error(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its TLS certificate failed verification: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        reason = str(error.reason or error.strerror).lower().replace("_", " ")
        if "alert" in reason:
            return f"it rejected this node's TLS certificate or handshake: {reason}"
        if "certificate" in reason:
            return f"the TLS handshake failed: {reason}"
        return f"TLS failed ({reason}); check that the peer uses TLS"
    return error.strerror or str(error)
