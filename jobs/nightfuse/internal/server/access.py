"""Decide which requests the HTTP server answers.

A server with a token requires it for everything but the health check and the API's description. A server without one
listens only on loopback, and also requires the `Host` header to name loopback. That stops DNS rebinding, in which a
web page points its own domain at 127.0.0.1 so that the browser lets it read the replies.
"""

import re
import secrets

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_PATHS_WITHOUT_TOKEN = {"/health", "/docs", "/openapi.json"}
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class AccessControl:
    """ASGI middleware that refuses a request with 401 for a wrong token, or with 403 for a wrong host.

    Args:
        app: The application that answers the requests that are allowed.
        token: The bearer token that clients must send, or None to check the `Host` header instead.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send a refusal, or pass the request on to the application."""
        refusal = self._check_request(scope) if scope["type"] == "http" else None
        respond = refusal or self._app
        await respond(scope, receive, send)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        """Return the reply that refuses a request, or None if the request is allowed."""
        headers = dict(scope["headers"])
        if self._token is None:
            if _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"localhost")):
                return None
            detail = "This server answers only as localhost. To reach it by another name, set `serve.token_variable`."
            return JSONResponse({"detail": detail}, status_code=403)

        if scope["path"] in _PATHS_WITHOUT_TOKEN:
            return None
        scheme, _, sent_token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and secrets.compare_digest(sent_token, self._token):
            return None
        detail = "The token is missing or wrong. Send it in the header `Authorization: Bearer TOKEN`."
        return JSONResponse({"detail": detail}, status_code=401, headers={"WWW-Authenticate": "Bearer"})
