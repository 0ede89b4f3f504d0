"""A Dask preload module that keeps one closed TLS connection from breaking the others.

CPython leaves a failed write's error in the OpenSSL error queue of the thread (CPython issue
148594). The next non-blocking read of any other connection then raises that error, and Dask drops
a healthy worker. This module imports only the standard library, so it can be sent by value.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any


def dask_setup(server: object = None) -> None:
    """Clear the error queue before every TLS read and write of this process."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def wrap_method(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call_with_empty_queue(*arguments: Any, **options: Any) -> Any:
            # `ssl` does not expose ERR_clear_error, but calls it when it rejects a cipher list.
            with suppress(ssl.SSLError):
                context.set_ciphers("")
            return method(*arguments, **options)

        return call_with_empty_queue

    for name in ("read", "send"):
        method = getattr(ssl.SSLSocket, name)
        setattr(ssl.SSLSocket, name, wrap_method(getattr(method, "__wrapped__", method)))
