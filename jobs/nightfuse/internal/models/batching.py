"""Sends texts to a server whose limits are not known in advance.

`embeddings` and the `api` reranker send their texts to a remote model through this module. A server refuses a whole
batch if the batch is too large, if one text is too long, or if its content moderation flags one text. A refused batch
is halved until the cause is isolated, so that one bad text does not fail its neighbours.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError

Answer = TypeVar("Answer")

# If a text of this many characters is still refused as too long, its length cannot be the real cause.
_MIN_TEXT_LENGTH = 64
_TOO_MANY_TEXTS_PATTERN = (
    r"batch|too many (inputs|documents|texts)|(inputs|documents|texts)\W[^.]{0,40}(at most|exceed|maximum|larger)"
)
# A refusal with these words limits tokens and not texts, even if it says "batch", as in "physical batch size".
_TOKEN_LIMIT_PATTERN = "token|physical"


def send_in_batches(
    endpoint: Endpoint, send: Callable[[list[str]], list[Answer]], texts: Sequence[str], max_batch_size: int
) -> list[Answer | None]:
    """Get an answer for each text, in batches that the server accepts. A text that is too long is cut to fit.

    Args:
        endpoint: The client, which remembers the server's batch limit and counts cut and flagged texts.
        send: A function that sends one batch, and returns an answer for each of its texts.
        texts: The texts to send.
        max_batch_size: The most texts in one request, unless the server turns out to accept fewer.

    Returns:
        The answers in the order of `texts`, with None for each text that moderation flagged.

    Raises:
        RequestRefusedError: The server refused a batch for a reason that splitting and cutting do not cure.
    """
    answers: list[Answer | None] = []
    while len(answers) < len(texts):
        batch_size = min(max_batch_size, endpoint.quirks.max_batch_size or max_batch_size)
        start = len(answers)
        answers += _send_or_split(endpoint, send, list(texts[start : start + batch_size]))
    return answers


def _send_or_split(
    endpoint: Endpoint, send: Callable[[list[str]], list[Answer]], batch: list[str]
) -> list[Answer | None]:
    """Send one batch. If it is refused, send its halves, or deal with its only text."""
    try:
        return list(send(batch))
    except RequestRefusedError as refusal:
        if len(batch) == 1:
            return [retry_refused_text(endpoint, lambda text: send([text])[0], batch[0], refusal)]
        has_too_many_texts = refusal.mentions(_TOO_MANY_TEXTS_PATTERN) and not refusal.mentions(_TOKEN_LIMIT_PATTERN)
        if not (has_too_many_texts or refusal.is_too_long or refusal.is_flagged):
            raise
        half = len(batch) // 2
        if has_too_many_texts:
            endpoint.quirks.max_batch_size = half
        first_answers = send_in_batches(endpoint, send, batch[:half], max_batch_size=half)
        return first_answers + send_in_batches(endpoint, send, batch[half:], max_batch_size=len(batch))


def retry_refused_text(
    endpoint: Endpoint, send: Callable[[str], Answer], text: str, refusal: RequestRefusedError
) -> Answer | None:
    """Cut a third off a refused text and send it again, for as long as the server finds it too long.

    Args:
        endpoint: The client, which counts cut and flagged texts.
        send: A function that sends one text and returns its answer.
        text: The text that was refused.
        refusal: The error that sending the text raised.

    Returns:
        The answer for the shortened text, or None if moderation flagged the text.

    Raises:
        RequestRefusedError: The text was refused for another reason, or is too short to cut further.
    """
    while refusal.is_too_long and not refusal.is_flagged and len(text) > _MIN_TEXT_LENGTH:
        text = text[: len(text) * 2 // 3]
        try:
            answer = send(text)
        except RequestRefusedError as next_refusal:
            refusal = next_refusal
        else:
            endpoint.count_text("cut")
            return answer
    if not refusal.is_flagged:
        raise refusal
    endpoint.count_text("flagged")
    return None
