"""Refusing the requests that a browser makes for another site's page.

A browser names the page in `Origin`, on every POST and WebSocket. A site can also point its own
name at this machine (DNS rebinding). Its `Origin` then looks right, and only `Host` gives it away.
"""

import ipaddress
import re
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

# No site can own these. By the last two, a container reaches the machine that it runs on.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


class OwnSiteOnly:
    """ASGI middleware that answers such requests with status 403, before their body is read.

    `host` is where the user asked the server to listen, and `address` is what that came to.
    """

    def __init__(
        self,
        app: ASGIApp,
        host: str,
        address: str,
        error_reply: Callable[[Request, HTTPException], Response],
    ) -> None:
        self._app = app
        self._error_reply = error_reply
        self._own_name = host.lower()
        self._is_private = ipaddress.ip_address(address).is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] != "lifespan" and (reason := self._why_refused(Headers(scope=scope))):
            if scope["type"] == "websocket":
                handler = WebSocketClose()
            else:
                handler = self._error_reply(Request(scope), HTTPException(403, reason))
        await handler(scope, receive, send)

    def _why_refused(self, headers: Headers) -> str | None:
        # On a network, the server cannot know all the names that lead to it.
        name = _name(headers.get("host", "localhost"))
        if self._is_private and name != self._own_name and not _is_beyond_dns(name):
            return (
                f"This server listens on loopback, and does not answer to the name {name:.80}. "
                "Call it localhost. A proxy must send the server's own address as Host."
            )
        if not _is_same_origin(headers):
            return f"A page on another site ({headers['origin']:.80}) may not use this server."
        return None


def _is_same_origin(headers: Headers) -> bool:
    """Whether the request comes from the server's own page, or from no page at all.

    A proxy changes `Host`, so two other headers count too. No page can set `Sec-Fetch-Site`, and
    another site's could set `X-Forwarded-Host` only if a preflight request allowed it.
    """
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return True
    _, _, page = headers["origin"].lower().partition("://")
    hosts = [headers.get("host", ""), *headers.get("x-forwarded-host", "").split(",")]
    return bool(page) and page in (host.strip().lower() for host in hosts)


def _name(host: str) -> str:
    """A `Host` header without its port."""
    return re.sub(r":\d*$", "", host).lower().removesuffix(".")


def _is_beyond_dns(name: str) -> bool:
    """Whether a name is an address, or is reserved for this machine."""
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name in _LOCAL_NAMES or name.endswith(".localhost")
    return True
