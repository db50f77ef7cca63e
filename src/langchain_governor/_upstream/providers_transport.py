"""Connection pools that every built model shares, whatever its settings or its key.

The provider packages make a pool for each async OpenAI client, each xAI client and each Gemini client.
Here each model has a thin client of its own, so cookies stay apart, over one transport.
"""

import asyncio
import copy
import os
import socket
import ssl
import threading
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2

from langchain_governor._io import ASYNC, BLOCKING, as_async, drive
from langchain_governor._upstream.credentials import Signer


@cache
def ssl_context() -> ssl.SSLContext:
    """Return the one TLS context, which is slow to make."""
    return httpx2.create_ssl_context()


class _Pools:
    """One pool for each proxy and event loop: a connection works only in the loop that opened it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._pools: dict[tuple[asyncio.AbstractEventLoop | None, str | None], Any] = {}

    def get(self, loop: asyncio.AbstractEventLoop | None, proxy: str | None) -> Any:
        if pool := self._pools.get((loop, proxy)):
            return pool
        with self._lock:
            pools = {key: pool for key, pool in self._pools.items() if not (key[0] and key[0].is_closed())}
            pool = (httpx2.AsyncHTTPTransport if loop else httpx2.HTTPTransport)(
                verify=ssl_context(),
                proxy=proxy,
                limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
                socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)],
            )
            self._pools = {(loop, proxy): pool, **pools}
            return self._pools[loop, proxy]


_pools = _Pools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.forget)


def _usual_proxy(scheme: str, address: bytes) -> str | None:
    proxies = {} if proxy_bypass(address.decode()) else getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


class SharedTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Sends one model's requests through the shared pools. Closing it leaves them open.

    It is both sync and async, because Gemini gives its two clients the same `client_args`.
    """

    def __init__(self, signer: Signer | None, proxy: str | None = None) -> None:
        ssl_context()  # Now, rather than on an event loop at the first request.
        self._signer, self._proxy = signer, proxy
        self._usual_proxies: dict[tuple[str, bytes], str | None] = {}  # Reading the environment is slow.

    def _pool(self, loop: asyncio.AbstractEventLoop | None, request: httpx2.Request) -> Any:
        origin = request.url.scheme, request.url.netloc
        if origin not in self._usual_proxies:
            self._usual_proxies[origin] = _usual_proxy(*origin)
        return _pools.get(loop, self._proxy or self._usual_proxies[origin])

    def handle_request(self, request: httpx2.Request) -> Any:
        """Send a request."""
        send = self._pool(None, request).handle_request
        return drive(self._signer.send(request, as_async(send), BLOCKING)) if self._signer else send(request)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        """Send a request from an event loop."""
        send = self._pool(asyncio.get_running_loop(), request).handle_async_request
        return await (self._signer.send(request, send, ASYNC) if self._signer else send(request))


def client_arguments(signer: Signer | None, proxy: str | None = None) -> dict[str, Any]:
    """Return the keywords of a thin client. One that signs follows no redirect, which would be signed too."""
    return {"transport": SharedTransport(signer, proxy), "follow_redirects": signer is None}


def clients(signer: Signer | None, proxy: str | None, sync: Any, asynchronous: Any) -> dict[str, Any]:
    """Return a model's two HTTP clients: the user's where given, and otherwise thin ones."""
    arguments = client_arguments(signer, proxy)
    return {
        "http_client": httpx2.Client(**arguments) if sync is None else _signing(sync, signer),
        "http_async_client": (
            httpx2.AsyncClient(**arguments) if asynchronous is None else _signing(asynchronous, signer)
        ),
    }


def _signing(client: Any, signer: Signer | None) -> Any:
    """Return a view of the user's httpx or httpx2 client that signs first. The client itself is unchanged."""
    if signer is None:
        return client

    def send(request: Any, **options: Any) -> Any:
        return drive(signer.send(request, as_async(lambda signed: client.send(signed, **options)), BLOCKING))

    async def asend(request: Any, **options: Any) -> Any:
        return await signer.send(request, lambda signed: client.send(signed, **options), ASYNC)

    view = copy.copy(client)
    view.send = asend if hasattr(client, "aclose") else send
    return view
