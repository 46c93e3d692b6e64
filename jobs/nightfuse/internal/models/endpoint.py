"""The HTTP client for a remote model, with timeouts, retries and rate limits.

Every call to an embedding, chat or reranking server goes through it. A failed request ends in one of three kinds of
error, and callers treat each differently:

- A `RequestRefusedError` means that the server rejected this request's content. A changed request may succeed.
- Any other `TransientError` means that this request failed, for example on every retry. Other requests may succeed.
- A plain `NightfuseError` means that no request can succeed, as with a wrong key. The client sends nothing more.

Providers have no common error codes, so this module tells their errors apart by the words in the response.
"""

import html
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext
from threading import Event, Lock
from typing import Any, Literal, Self
from urllib.parse import unquote, urlsplit

from nightfuse.errors import NightfuseError, TransientError, needs_extra
from nightfuse.internal import connections
from nightfuse.internal.config.endpoints import ModelEndpoint

with needs_extra("rag"):
    import httpx

_MAX_ATTEMPTS = 4
# These are the seconds to wait after each HTTP 429. Together they outlast a rate limit that is counted by the minute.
RATE_LIMIT_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_MAX_PAUSE_SECONDS = 120

# Every other request would get these statuses too, so they stop the client.
_FATAL_STATUSES = {
    401: "refused the key",
    402: "asks for payment",
    403: "refused the key",
    404: "does not know this path or model",
}
# Gemini answers 400 to a wrong key, and OpenRouter answers 400 to an unknown model. These patterns find their words.
_STATUSES_REPORTED_AS_400 = {401: "api.key.(not.|in)valid", 404: "not a valid model"}
_QUOTA_PATTERN = r"insufficient_quota|billing_hard_limit"
_FLAGGED_PATTERN = r"flagged|moderation|content[ _](filter|policy|management)|inappropriate"
_TOO_LONG_PATTERN = (
    r"context[ _](length|size|window)|too (long|large)|max(imum)?[ _](model[ _]|input[ _]|sequence[ _])?len"
    r"|too many tokens|(less|more) than \d+ tokens|token limit|tokens per request|range of input length"
)

_MAX_QUOTED_CHARACTERS = 200
# A server's text is withheld if it has this many consecutive characters of the key.
_KEY_FRAGMENT_LENGTH = 5
# Only the start of a text is ever quoted, so only the start has to be unescaped.
_MAX_UNESCAPED_CHARACTERS = 10_000
# A proxy that wraps another server's error escapes the text again.
_ESCAPE_LAYERS = 3
_BACKSLASH_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))?")


class RequestRefusedError(TransientError):
    """The server rejected the content of a request, so a changed request may succeed.

    Args:
        message: The message for the user, which never holds the key.
        status: The HTTP status, or 0 if the refusal came inside a successful response.
        response_text: The server's whole response. It may repeat the key, so it is searched but never shown.
    """

    def __init__(self, message: str, status: int = 0, response_text: str = "") -> None:
        super().__init__(message)
        self.status = status
        self._response_text = response_text

    def mentions(self, pattern: str) -> bool:
        """Return whether the server's response matches a regular expression anywhere, ignoring case."""
        return re.search(pattern, self._response_text, re.IGNORECASE) is not None

    @property
    def is_flagged(self) -> bool:
        """Whether the provider's content moderation rejected a text."""
        return self.mentions(_FLAGGED_PATTERN)

    @property
    def is_too_long(self) -> bool:
        """Whether the request was too large for the server or for the model's context."""
        return self.status == 413 or self.mentions(_TOO_LONG_PATTERN)


@dataclass
class ServerQuirks:
    """What a server's refusals have revealed about it, so that later requests are not refused for the same reason.

    Attributes:
        max_batch_size: The most texts to send in one request, or None if no batch was refused for its size.
        refused_parameters: The optional parameters of a chat request that the server does not accept.
        has_small_context: Whether the model's context has no room for a reply of the default length.
        documents_field: The name under which a `/rerank` request lists its documents.
    """

    max_batch_size: int | None = None
    refused_parameters: set[str] = field(default_factory=set)
    has_small_context: bool = False
    documents_field: str = "documents"


class Endpoint:
    """A client for one remote model, which several threads may share. Use it as a context manager.

    Args:
        settings: The server's address, the model's name, the timeout and the variable that holds the key.
        before_request: A function that is called before every request, including retries. It may raise to prevent the
            request, which is how `max_requests` is enforced.

    Attributes:
        quirks: What the server has turned out to need.
        text_counts: How many texts were `"cut"` to fit the model, and how many were `"flagged"` by moderation.
        has_scored: Whether a reranker has had a score from this server yet, which shows that the settings work.

    Raises:
        NightfuseError: The configured variable or connection does not hold a usable key.
    """

    def __init__(self, settings: ModelEndpoint, before_request: Callable[[], None] = lambda: None) -> None:
        self.settings = settings
        self.quirks = ServerQuirks()
        self.text_counts = Counter[str]()
        self.has_scored = False
        self._before_request = before_request
        self._key = _read_key(settings)
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=settings.timeout_seconds, verify=_load_certificates())
        self._counts_lock = Lock()
        self._stopped = Event()
        self._stop_reason = ""
        self._paused_until = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Send a JSON request, and retry it after a timeout, a server error or a rate limit.

        Args:
            path: The protocol's path, such as `/embeddings`. The configured address may already end in it.
            body: The request, to which the model's name is added.

        Returns:
            The response's parsed JSON.

        Raises:
            RequestRefusedError: The server rejected the request's content.
            TransientError: This request failed, but others may succeed.
            NightfuseError: No request can succeed, and the client has stopped.
        """
        url = str(self.settings.endpoint).removesuffix(path) + path
        rate_limit_pauses = iter(RATE_LIMIT_PAUSES)
        backoff = 0.0
        failures = 0
        while failures < _MAX_ATTEMPTS:
            self._wait_before_request(url, backoff)
            backoff = _choose_backoff_seconds(failures)
            try:
                response = self._client.post(url, json={"model": self.settings.model, **body})
            except httpx.HTTPError as error:
                problem = self._describe_connection_error(error)
                failures += 1
                continue

            status, content = _parse_response(response)
            if status < 300:
                if content is None:
                    raise TransientError(f"{url} did not answer with JSON. Check `endpoint`.")
                return content

            problem = f"answered HTTP {status}: {self.quote_safely(response.text)}"
            refusal = RequestRefusedError(f"{url} {problem}", status, response.text)
            self._stop_if_fatal(url, refusal)
            if not _is_worth_retrying(refusal):
                raise refusal

            pause = _parse_retry_after(response.headers.get("Retry-After", ""))
            if status == 429:
                # A rate limit does not use up an attempt. Once `RATE_LIMIT_PAUSES` is exhausted, the pause exceeds
                # `_MAX_PAUSE_SECONDS`, which makes `_wait_before_request` raise in every thread.
                backoff = 0.0
                pause = max(pause, next(rate_limit_pauses, 2 * _MAX_PAUSE_SECONDS))
            else:
                failures += 1
            # The pause applies to every thread, whereas the backoff only delays this request.
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        raise TransientError(f"{url} {problem}")

    def stop(self, reason: str) -> None:
        """Make every waiting and future request, in any thread, raise a `NightfuseError` with this message."""
        self._stop_reason = reason
        self._stopped.set()

    def count_text(self, outcome: Literal["cut", "flagged"]) -> None:
        """Add one text to `text_counts`."""
        with self._counts_lock:
            self.text_counts[outcome] += 1

    def quote_safely(self, server_text: str) -> str:
        """Return the start of a server's text for use in a message, or a placeholder if it repeats part of the key."""
        if _reveals_key(server_text, self._key):
            return "(not shown, since it repeats the key)"
        return " ".join(server_text.split())[:_MAX_QUOTED_CHARACTERS]

    def _wait_before_request(self, url: str, backoff: float) -> None:
        """Wait out this request's backoff and the pause that all threads share, and then call `before_request`."""
        pause = self._paused_until - time.monotonic()
        if pause > _MAX_PAUSE_SECONDS:
            raise TransientError(
                f"{url} has not lifted its rate limit, or asks for a pause of over {_MAX_PAUSE_SECONDS} seconds. "
                "Try again later."
            )
        is_stopped = self._stopped.wait(max(backoff, pause))
        if is_stopped:
            raise NightfuseError(self._stop_reason)
        self._before_request()

    def _describe_connection_error(self, error: httpx.HTTPError) -> str:
        if isinstance(error, httpx.TimeoutException):
            return "timed out"
        return f"cannot be reached ({self.quote_safely(str(error))})"

    def _stop_if_fatal(self, url: str, refusal: RequestRefusedError) -> None:
        """Stop the client and raise, if every other request would be refused in the same way."""
        problem = _describe_fatal_refusal(refusal)
        if problem:
            message = f"{url} {problem}"
            self.stop(message)
            raise NightfuseError(message)


@cache
def _load_certificates() -> SSLContext:
    """Return httpx's default TLS settings. Loading them takes longer than all the rest of a live search."""
    return httpx.create_ssl_context()


def _read_key(settings: ModelEndpoint) -> str:
    """Return the API key, or an empty string if the config names no variable or connection for it.

    No other variable is read, so a key such as `OPENAI_API_KEY` is never sent to an endpoint that it was not meant for.
    """
    if settings.connection:
        connection = connections.get(settings.connection)
        host = connection.host if "://" in connection.host else f"//{connection.host}"
        if connection.host and urlsplit(host).hostname != urlsplit(str(settings.endpoint)).hostname:
            raise connection.build_error(f"is for another host than {settings.endpoint}. Fix its host, or `endpoint`.")
        key = connection.password.strip()
        advice = f"Set the password of {connection} to the key for {settings.endpoint}."
    elif settings.key_variable:
        key = os.environ.get(settings.key_variable, "").strip()
        advice = f"Set the environment variable {settings.key_variable} to the key for {settings.endpoint}."
    else:
        return ""
    if not key:
        raise NightfuseError(advice)
    if not (key.isascii() and key.isprintable()):
        raise NightfuseError(
            f"{advice} Its value has characters that no key has, such as curly quotes or a line break."
        )
    return key


def _choose_backoff_seconds(earlier_failures: int) -> float:
    """Return a delay that doubles with each failure. It is random so that threads do not all retry together."""
    return random.uniform(0.25, 0.5) * 2**earlier_failures


def _parse_response(response: httpx.Response) -> tuple[int, Any]:
    """Return a response's effective status, and its parsed JSON or None.

    OpenRouter can put an error inside an HTTP 200. The status is then the error's own code, or 502 if it has none.
    """
    try:
        content = response.json()
    except ValueError:
        return response.status_code, None
    if response.is_success and isinstance(content, dict) and content.get("error"):
        error = content["error"]
        code = str(error.get("code")) if isinstance(error, dict) else ""
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
        return status, None
    return response.status_code, content


def _parse_retry_after(header: str) -> float:
    """Return the seconds that a `Retry-After` header asks for, as a number or as a date, or 0 if it is neither."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def _describe_fatal_refusal(refusal: RequestRefusedError) -> str | None:
    """Return the problem and the advice if a refusal would apply to every request, and otherwise None."""
    if refusal.mentions(_QUOTA_PATTERN):
        return "says that the account's quota is used up. Check its plan and billing."

    status = refusal.status
    if status == 400:
        for intended_status, pattern in _STATUSES_REPORTED_AS_400.items():
            if refusal.mentions(pattern):
                status = intended_status
                break
    # Moderation can answer 403 too, but that concerns only one text.
    if status not in _FATAL_STATUSES or (status == 403 and refusal.is_flagged):
        return None
    settings_to_check = "`key_variable` or `connection`" if status in (401, 403) else "`endpoint` and `model`"
    return f"{_FATAL_STATUSES[status]} (HTTP {refusal.status}). Check {settings_to_check}."


def _is_worth_retrying(refusal: RequestRefusedError) -> bool:
    """Return whether the same request may succeed later, as after a timeout, a rate limit or a server error."""
    if refusal.status >= 500:
        # For these two mistakes in a request, llama.cpp answers 500 where other servers answer 400.
        return not (refusal.is_too_long or refusal.mentions("response_format"))
    return refusal.status in (408, 429)


def _reveals_key(text: str, key: str) -> bool:
    """Return whether a text has a fragment of the key, either plainly or under HTML, URL or backslash escapes."""
    # Unescaping drops the text's backslashes, so the key is compared without its own.
    key = key.replace("\\", "")
    if not key:
        return False
    unescaped = text[:_MAX_UNESCAPED_CHARACTERS]
    for _ in range(_ESCAPE_LAYERS):
        unescaped = _BACKSLASH_ESCAPE.sub(_decode_backslash_escape, unquote(html.unescape(unescaped)))
    last_start = max(len(key) - _KEY_FRAGMENT_LENGTH, 0)
    fragments = (key[start : start + _KEY_FRAGMENT_LENGTH] for start in range(last_start + 1))
    return any(fragment in unescaped or fragment in text for fragment in fragments)


def _decode_backslash_escape(escape: re.Match[str]) -> str:
    """Return the character that a hexadecimal escape encodes, or an empty string for bare backslashes."""
    hex_digits = escape[1] or escape[2]
    return chr(int(hex_digits, 16)) if hex_digits else ""
