"""Who may read the page, and what a browser may do with it."""

import hmac
from base64 import b64decode
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from vacate.config.settings import Web
from vacate.errors import VacateError

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "vacate",
}


def is_loopback(address: str) -> bool:
    """Any name but localhost is foreign, whatever it resolves to now."""
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _offered_token(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return b64decode(credentials).partition(b":")[2]
        return credentials.encode() if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""


def guard(settings: Web) -> Middleware:
    local = is_loopback(settings.listen)
    if not local and settings.token is None:
        raise VacateError(f"web.listen: {settings.listen} is not loopback, so web.token must be set")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A site that points its own name at 127.0.0.1 could otherwise read the page through a visitor.
        if local and not is_loopback(request.headers.get("Host", "")):
            raise web.HTTPMisdirectedRequest(
                text="This page answers only to localhost or a loopback address.\n"
            )
        offered = _offered_token(request.headers.get("Authorization", ""))
        if settings.token and not hmac.compare_digest(offered, settings.token.get_secret_value().encode()):
            raise web.HTTPUnauthorized(
                headers={"WWW-Authenticate": 'Basic realm="vacate", charset="UTF-8"'},
                text="Give web.token as the password, with any user name, or as a bearer token.\n",
            )
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
