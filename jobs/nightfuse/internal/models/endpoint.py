"""A model behind HTTP. Calls time out, back off and honour Retry-After, and a refusal says what kind it is."""

import html
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event, Lock
from typing import Any, Self
from urllib.parse import unquote

from nightfuse.errors import NightfuseError, TransientError, needs_extra
from nightfuse.internal.config.endpoints import ModelEndpoint

with needs_extra("rag"):
    import httpx

ATTEMPTS = 4
# Seconds between attempts under a rate limit. Together they outlast one that is counted by the minute.
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_LONGEST_WAIT, _TELLING_CHARACTERS = 120, 5
# These would meet every other request too.
_FATAL = {401: "refused the key", 402: "asks for payment", 403: "refused the key", 404: "knows no such path or model"}
_AS_400 = {401: "api.key.(not.|in)valid", 404: "not a valid model"}  # as Gemini and OpenRouter say it
_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit")
_FLAGGED = re.compile(r"flagged|moderation|content[ _](filter|policy|management)|inappropriate", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|too (long|large)|max(imum)?[ _](model[ _]|input[ _]|sequence[ _])?len"
    r"|too many tokens|(less|more) than \d+ tokens|token limit|tokens per request|range of input length",
    re.IGNORECASE,
)


class RequestRefusedError(TransientError):
    """The request itself is at fault, so a changed one may pass."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status, self._said = status, said

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self._said, re.IGNORECASE) is not None

    @property
    def is_flagged(self) -> bool:
        return self.mentions(_FLAGGED.pattern)

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or self.mentions(_TOO_LONG.pattern)


class Endpoint:
    def __init__(self, settings: ModelEndpoint, before_request: Callable[[], None] = lambda: None) -> None:
        """`before_request` is called for every request, retries too, and may refuse it by raising."""
        self.settings, self._before_request = settings, before_request
        # Only the variable that the config names is read, so an ambient key never goes to another endpoint.
        self._key = os.environ.get(settings.key_variable, "").strip() if settings.key_variable else ""
        if settings.key_variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise NightfuseError(
                f"Set the environment variable {settings.key_variable} to the key for {settings.endpoint}."
                + " It holds characters that no key has, such as curly quotes or a line break." * bool(self._key)
            )
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=settings.timeout_seconds)
        self._stopped, self._not_before, self._fatal, self._lock = Event(), 0.0, "", Lock()
        self.has_scored = False
        self.server_quirks: dict[str, Any] = {}
        """What this server has turned out to need."""
        self.text_counts = Counter[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self.text_counts[what] += number

    def stop(self, reason: str) -> NightfuseError:
        """No thread sends anything more."""
        self._fatal = reason
        self._stopped.set()
        return NightfuseError(reason)

    def shown(self, said: str) -> str:
        """The start of what a server has said, unless some of the key is in it, however it is escaped."""
        plain = said[:10_000]
        for _ in range(3):
            plain = re.sub(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))?", _unescaped, unquote(html.unescape(plain)))
        key, size = self._key.replace("\\", ""), _TELLING_CHARACTERS
        parts = (key[start : start + size] for start in range(max(len(key) - size + 1, 1)))
        if key and any(part in plain or part in said for part in parts):
            return "(not shown, since it repeats the key)"
        return " ".join(said.split())[:200]

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON. A `TransientError` concerns this request alone; any other error concerns them all."""
        url, wait, failures, pauses = f"{self.settings.endpoint}".removesuffix(path) + path, 0.0, 0, iter(PAUSES)
        while failures < ATTEMPTS:
            self._await_turn(url, wait)
            wait, failures = random.uniform(0.25, 0.5) * 2**failures, failures + 1
            try:
                reply = self._client.post(url, json={"model": self.settings.model, **body})
            except httpx.HTTPError as error:
                is_late = isinstance(error, httpx.TimeoutException)
                trouble = "timed out" if is_late else f"cannot be reached ({self.shown(str(error))})"
                continue
            status, answer = _status_of(reply)
            if status < 300:
                if answer is None:
                    raise TransientError(f"{url} did not answer with JSON.")
                return answer
            trouble = f"answered HTTP {status}: {self.shown(reply.text)}"
            self._require_worth_retrying(url, RequestRefusedError(f"{url} {trouble}", status, reply.text))
            pause = _seconds(reply.headers.get("Retry-After", ""))
            if status == 429:
                wait, failures = 0, failures - 1
                pause = max(pause, next(pauses, 2 * _LONGEST_WAIT))
            self._not_before = max(self._not_before, time.monotonic() + pause)  # for every thread
        raise TransientError(f"{url} {trouble}")

    def _await_turn(self, url: str, wait: float) -> None:
        if (pause := self._not_before - time.monotonic()) > _LONGEST_WAIT:
            raise TransientError(f"{url} keeps to its rate limit, or asks for a pause of over {_LONGEST_WAIT} seconds.")
        if self._stopped.wait(max(wait, pause)):
            raise NightfuseError(self._fatal)
        self._before_request()

    def _require_worth_retrying(self, url: str, refusal: RequestRefusedError) -> None:
        status = refusal.status
        if refusal.mentions(_QUOTA.pattern):
            raise self.stop(f"{url} says that the account's quota is used up. Check its plan and billing.")
        status = next((means for means, words in _AS_400.items() if status == 400 and refusal.mentions(words)), status)
        if status in _FATAL and not (status == 403 and refusal.is_flagged):
            where = "`key_variable`" if status in (401, 403) else "`endpoint` and `model`"
            raise self.stop(f"{url} {_FATAL[status]} (HTTP {refusal.status}). Check {where}.")
        # llama.cpp answers 500 to what others answer 400.
        is_server_fault = status >= 500 and not (refusal.is_too_long or refusal.mentions("response_format"))
        if not (status in (408, 429) or is_server_fault):
            raise refusal


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or escape[2], 16)) if escape[1] or escape[2] else ""


def _status_of(reply: httpx.Response) -> tuple[int, Any]:
    """OpenRouter can put an error inside a 200."""
    try:
        answer = reply.json()
    except ValueError:
        return reply.status_code, None
    if reply.is_success and isinstance(answer, dict) and answer.get("error"):
        code = str(answer["error"].get("code") if isinstance(answer["error"], dict) else "")
        return int(code) if re.fullmatch(r"[45]\d\d", code) else 502, None
    return reply.status_code, answer


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
