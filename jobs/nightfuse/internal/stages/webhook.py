"""Post a message to a webhook over HTTP, with retries. The module `alert` decides what to send, and when."""

import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from nightfuse.errors import NightfuseError
from nightfuse.internal import connections
from nightfuse.internal.config.schema import Alerts
from nightfuse.internal.connection_sources import Connection

# The night's run waits for its alert, so these limits keep a slow or failing webhook from delaying it for long.
_TIMEOUT_SECONDS = 10
_RETRY_PAUSES_SECONDS = (1, 2, 4)
_LONGEST_PAUSE_SECONDS = 60

_SCHEMES = ("https://", "http://")
_RETRIED_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def find_address(alerts: Alerts) -> str:
    """Return the webhook's address, which is a secret. The settings must name a connection or a variable.

    Raises:
        NightfuseError: The connection or the variable holds no usable address.
    """
    if alerts.connection:
        return _read_address(connections.get(alerts.connection))
    address = os.environ.get(str(alerts.webhook_variable), "").strip()
    if not address.startswith(_SCHEMES):
        raise NightfuseError(f"the environment variable {alerts.webhook_variable} holds no http or https address")
    return address


def _read_address(connection: Connection) -> str:
    """Return the address in a connection's password, or else the one that Airflow's Slack or HTTP hook would use."""
    advice = "Put the webhook's whole address into the connection's password."
    password = connection.password.strip()
    if password.startswith(_SCHEMES):
        return password
    if connection.type == "slackwebhook" and password:
        host = connection.host or "hooks.slack.com/services"
        base = host if host.startswith(_SCHEMES) else f"{connection.schema or 'https'}://{host}"
        return f"{base.rstrip('/')}/{password.lstrip('/')}"

    connection.require_only_extras([], advice)
    if connection.login or password:
        raise connection.build_error(f"has a login or a password, which nightfuse does not send. {advice}")
    if not connection.host:
        raise connection.build_error(f"holds no address. {advice}")
    # The schema is the scheme, except in a connection that was given as a URI, where it is the path.
    if connection.schema in ("http", "https"):
        scheme, path = connection.schema, ""
    else:
        scheme = "https" if connection.type == "https" else "http"
        path = f"/{connection.schema}" if connection.schema else ""
    base = connection.host if connection.host.startswith(_SCHEMES) else f"{scheme}://{connection.host}"
    if connection.port:
        base = re.sub("//[^/]*", rf"\g<0>:{connection.port}", base, count=1)
    return base + path


def post_json(address: str, body: bytes) -> None:
    """Post a JSON body, and try again after a connection error, a timeout, a rate limit or a server error.

    The address is a secret and an error's message may contain it, so callers must not log that message.

    Raises:
        OSError: The last attempt failed, or the server refused the request. For a bad status, it is an `HTTPError`.
        HTTPException: The reply to the last attempt was not valid HTTP.
        ValueError: The address, or one that the server redirected to, is malformed.
    """
    for pause in _RETRY_PAUSES_SECONDS:
        try:
            _post_once(address, body)
            return
        except HTTPError as error:
            is_server_error = error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
            if not is_server_error and error.code not in _RETRIED_CLIENT_ERRORS:
                raise
            requested_pause = _parse_retry_after(error.headers.get("Retry-After", ""))
            time.sleep(min(max(pause, requested_pause), _LONGEST_PAUSE_SECONDS))
        except (OSError, HTTPException):
            time.sleep(pause)
    _post_once(address, body)


def _post_once(address: str, body: bytes) -> None:
    """Post a JSON body once, following redirects."""
    request = Request(address, body, {"Content-Type": "application/json"})
    build_opener(_RepostOnRedirect).open(request, timeout=_TIMEOUT_SECONDS).close()


def _parse_retry_after(header: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or a date, or 0 if it is neither."""
    with suppress(ValueError):
        return int(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


class _RepostOnRedirect(HTTPRedirectHandler):
    """Repeats a redirected POST with its body. By default, urllib turns it into an empty GET or refuses it."""

    def redirect_request(self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Request | None:
        """Return the request for the new address, or None if the redirect would give up HTTPS or leave HTTP."""
        if urlsplit(newurl).scheme not in ("https", req.type):
            return None
        return Request(newurl, req.data, req.headers)
