"""Checks each request's host, origin, token and size before the application sees it."""

import hmac
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 2**20
MAX_CONCURRENT_REQUESTS = 256
_RESPONSE_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _parse_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


@dataclass
class AccessMiddleware:
    """ASGI middleware.

    Attributes:
      app: the application.
      token: if set, a request under /api/ needs it as a bearer token, and any IP address is accepted as the host.
      allowed_hosts: the host names that are accepted beside the loopback ones, in lower case.
    """

    app: ASGIApp
    token: str | None
    allowed_hosts: Collection[str]
    _request_count: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_BYTES:
                raise HTTPException(413, f"A request body has at most {MAX_BODY_BYTES:,} bytes.")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = self._find_refusal(Headers(scope=scope), scope["path"].startswith("/api/"))
        app = self.app if refusal is None else JSONResponse({"detail": refusal[1]}, refusal[0])
        self._request_count += 1
        try:
            await app(scope, receive_within_limit, send_with_headers)
        finally:
            self._request_count -= 1

    def _find_refusal(self, headers: Headers, is_api: bool) -> tuple[int, str] | None:
        """Returns the status and the message with which to refuse a request, or None."""
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return 400, "The Host header names another server. If it is this one, add it to the server's allowed hosts."
        origin = headers.get("origin", f"http://{host}").lower()
        is_cross_site = is_api and headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if is_cross_site or origin not in (f"http://{host}", f"https://{host}"):
            return 403, "Requests from the pages of another origin are refused."
        authorisation = headers.get("authorization", "").encode()
        if is_api and self.token and not hmac.compare_digest(authorisation, f"Bearer {self.token}".encode()):
            return 401, "This server needs its token, in the header Authorization: Bearer TOKEN."
        if self._request_count >= MAX_CONCURRENT_REQUESTS:
            return 503, f"{MAX_CONCURRENT_REQUESTS} requests are in progress. Try again."
        return None

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in self.allowed_hosts or bool(self.token and _parse_address(name))


def _parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
