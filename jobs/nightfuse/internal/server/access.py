"""Who may ask the HTTP service, and how long each answer took."""

import re
import secrets
import time
from collections.abc import Callable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OPEN = {"/health", "/docs", "/openapi.json"}
_LOOPBACK = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class AccessControl:
    def __init__(self, app: ASGIApp, token: str | None, observe: Callable[[str, int, float], None]) -> None:
        self._app, self._token, self._observe = app, token and token.encode(), observe

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if not self._token:
            # A web page can point a name of its own at loopback, and would then be allowed to read the replies.
            if _LOOPBACK.fullmatch(headers.get(b"host", b"localhost")):
                return None
            return JSONResponse({"detail": "Under another name than localhost, it needs `serve.token_variable`."}, 403)
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scope["path"] in _OPEN or (scheme.lower() == b"bearer" and secrets.compare_digest(given, self._token)):
            return None
        return JSONResponse({"detail": "Send `Authorization: Bearer TOKEN`."}, 401, {"WWW-Authenticate": "Bearer"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await (self._refusal(scope) or self._app)(scope, receive, noting)
        finally:
            route = scope.get("route")
            name = f"{scope['method']} {route.path}" if route and status != 405 else "other"
            self._observe(name, status, time.perf_counter() - began)
