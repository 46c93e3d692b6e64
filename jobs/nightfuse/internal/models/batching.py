"""Send texts in batches that a server takes, whatever its limits, and lose no text to another one's refusal."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError

T = TypeVar("T")
_SHORTEST = 64
_TOO_MANY = (
    r"batch|too many (inputs|documents|texts)|(inputs|documents|texts)\W[^.]{0,40}(at most|exceed|maximum|larger)"
)


def send_in_batches(
    endpoint: Endpoint, send: Callable[[list[str]], list[T]], texts: Sequence[str], most: int
) -> list[T | None]:
    """Each text's answer, or None if the server has flagged it. A text that is too long is cut."""
    answers: list[T | None] = []
    while len(answers) < len(texts):
        size = min(most, endpoint.server_quirks.get("batch", most))
        answers += _sent(endpoint, send, list(texts[len(answers) : len(answers) + size]))
    return answers


def _sent(endpoint: Endpoint, send: Callable[[list[str]], list[T]], texts: list[str]) -> list[T | None]:
    try:
        return [*send(texts)]
    except RequestRefusedError as refusal:
        is_too_many = refusal.mentions(_TOO_MANY) and not refusal.mentions("token|physical")
        if len(texts) > 1 and (is_too_many or refusal.is_too_long or refusal.is_flagged):
            half = len(texts) // 2
            if is_too_many:
                endpoint.server_quirks["batch"] = half
            return [
                *send_in_batches(endpoint, send, texts[:half], half),
                *send_in_batches(endpoint, send, texts[half:], len(texts)),
            ]
        return [shortened(endpoint, lambda text: send([text])[0], texts[0], refusal)]


def shortened(endpoint: Endpoint, send: Callable[[str], T], text: str, refusal: RequestRefusedError) -> T | None:
    """After one text was refused."""
    while refusal.is_too_long and not refusal.is_flagged and len(text) > _SHORTEST:
        text = text[: len(text) * 2 // 3]
        try:
            answer = send(text)
        except RequestRefusedError as again:
            refusal = again
        else:
            endpoint.count("cut")
            return answer
    if not refusal.is_flagged:
        raise refusal
    endpoint.count("flagged")
    return None
