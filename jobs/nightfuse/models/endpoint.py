"""A model behind HTTP: chat completions, embeddings or /rerank. Calls time out, back off and honour Retry-After."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, Self

from nightfuse.config.models import Remote
from nightfuse.errors import NightfuseError, TransientError, needs_extra

with needs_extra("rag"):
    import httpx

ATTEMPTS = 4
_LONGEST_WAIT = 120
# These would meet every other request too.
_FATAL = {401: "refused the key", 402: "asks for payment", 403: "refused the key", 404: "knows no such path or model"}


class Endpoint:
    def __init__(self, settings: Remote, before_request: Callable[[], None] = lambda: None) -> None:
        """`before_request` is called for every request, retries too, and may refuse it by raising."""
        self.settings, self._before_request = settings, before_request
        # Only the variable that the config names is read, so an ambient key never goes to another endpoint.
        self._key = os.environ.get(settings.key_variable, "").strip() if settings.key_variable else ""
        if settings.key_variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise NightfuseError(
                f"Set the environment variable {settings.key_variable} to the key for {settings.endpoint}."
            )
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=settings.timeout_seconds)
        self._stopped, self._not_before, self._fatal = Event(), 0.0, ""
        self.has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON. A `TransientError` concerns this request alone; any other error concerns them all."""
        url = f"{self.settings.endpoint}".removesuffix(path) + path
        wait = 0.0
        for attempt in range(ATTEMPTS):
            if (pause := self._not_before - time.monotonic()) > _LONGEST_WAIT:
                raise TransientError(f"{url} asks for a pause of over {_LONGEST_WAIT} seconds.")
            if self._stopped.wait(max(wait, pause)):
                raise NightfuseError(self._fatal)
            self._before_request()
            wait = random.uniform(0.25, 0.5) * 2**attempt
            try:
                reply = self._client.post(url, json={"model": self.settings.model, **body})
            except httpx.HTTPError as error:
                trouble = "timed out" if isinstance(error, httpx.TimeoutException) else f"cannot be reached ({error})"
                continue
            if reply.status_code in _FATAL:
                where = "`key_variable`" if reply.status_code in (401, 403) else "`endpoint` and `model`"
                self._fatal = f"{url} {_FATAL[reply.status_code]} (HTTP {reply.status_code}). Check {where}."
                self._stopped.set()
                raise NightfuseError(self._fatal)
            self.has_answered = True
            if reply.is_success:
                with suppress(ValueError):
                    return reply.json()
                raise TransientError(f"{url} did not answer with JSON.")
            said = reply.text.replace(self._key, "***") if self._key else reply.text
            trouble = f"answered HTTP {reply.status_code}: {' '.join(said.split())[:200]}"
            asked = _seconds(reply.headers.get("Retry-After", ""))
            self._not_before = max(self._not_before, time.monotonic() + asked)  # for every thread
            if not (reply.status_code in (408, 429) or reply.is_server_error):
                break
        raise TransientError(f"{url} {trouble}")

    def chat(self, instruction: str, message: str) -> tuple[str, bool]:
        """The model's reply without its reasoning, and whether it was cut off."""
        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": message}]
        reply = self.post(
            "/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": self.settings.max_tokens}
        )
        try:
            choice = reply["choices"][0]
            text, _, unfinished = (choice["message"]["content"] or "").rpartition("</think>")[2].partition("<think>")
            return text.strip(), bool(unfinished) or choice.get("finish_reason") == "length"
        except (LookupError, TypeError, AttributeError):
            raise TransientError(f"{self.settings.endpoint} did not answer with a chat completion.") from None


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
