"""Calls a chat model through the OpenAI-compatible `/chat/completions` protocol.

`grading` and `nightfuse ask` use this module. Servers accept different parameters. When one refuses an optional
parameter, the request is sent again without it, and so are all later requests. The user therefore needs no setting to
describe their server.
"""

from typing import Any, NamedTuple

from nightfuse.errors import TransientError
from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError

# These limit the reply's length unless the config sets `max_tokens`. A model's reasoning counts against the limit.
_DEFAULT_MAX_TOKENS = 1024
_SMALL_CONTEXT_MAX_TOKENS = 256
_REASONING_MAX_TOKENS = 16_384

# Each pattern matches the ways in which servers name that parameter when they refuse it.
_OPTIONAL_PARAMETERS = {
    "max_tokens": r"max_completion_tokens|(unsupported|param\W+)[^,]{0,30}max_tokens",
    "temperature": "temperature",
    "response_format": "response_format|json.?schema|json mode|structured output|grammar|guided",
}
_NO_ROOM_FOR_REPLY_PATTERN = rf"{_DEFAULT_MAX_TOKENS} in the completion|max_tokens"


class ChatReply(NamedTuple):
    """A chat model's reply.

    Attributes:
        text: The reply, without any reasoning in `<think>` tags.
        is_cut_off: Whether the model reached its token limit before it finished.
    """

    text: str
    is_cut_off: bool


def complete_chat(
    endpoint: Endpoint, instruction: str, message: str, schema: dict[str, Any] | None = None
) -> ChatReply:
    """Send one message to a chat model, and return its reply.

    Args:
        endpoint: The client for the model.
        instruction: The system prompt.
        message: The user's message.
        schema: A JSON Schema for the reply. Not all servers follow it, so the caller must accept plain text too.

    Raises:
        RequestRefusedError: The message is too long, was flagged by moderation, or was refused for an unknown reason.
        TransientError: The request failed, or the response is not a chat completion.
    """
    while True:
        request = _build_request(endpoint, instruction, message, schema)
        try:
            return _parse_reply(endpoint, endpoint.post("/chat/completions", request))
        except RequestRefusedError as refusal:
            has_learned = _learn_from_refusal(endpoint, request, refusal)
            if not has_learned:
                raise


def _build_request(endpoint: Endpoint, instruction: str, message: str, schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return a request that avoids everything that the server has refused so far."""
    configured_max_tokens = endpoint.settings.max_tokens
    request: dict[str, Any] = {
        "messages": [{"role": "system", "content": instruction}, {"role": "user", "content": message}],
        "temperature": 0,
        "max_tokens": configured_max_tokens or _DEFAULT_MAX_TOKENS,
    }
    if schema:
        request["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        }
    request = {name: value for name, value in request.items() if name not in endpoint.quirks.refused_parameters}

    if "max_tokens" not in request:
        # OpenAI's reasoning models refuse `max_tokens`, and take this parameter instead.
        request["max_completion_tokens"] = configured_max_tokens or _REASONING_MAX_TOKENS
    elif endpoint.quirks.has_small_context:
        request["max_tokens"] = _SMALL_CONTEXT_MAX_TOKENS
    return request


def _learn_from_refusal(endpoint: Endpoint, request: dict[str, Any], refusal: RequestRefusedError) -> bool:
    """Record the quirk that a refusal reveals, and return whether there was one, so that a new request may succeed."""
    used_default_limit = not endpoint.settings.max_tokens and request.get("max_tokens") == _DEFAULT_MAX_TOKENS
    if used_default_limit and refusal.is_too_long and refusal.mentions(_NO_ROOM_FOR_REPLY_PATTERN):
        endpoint.quirks.has_small_context = True
        return True
    if refusal.is_flagged or refusal.is_too_long:
        return False
    for name, pattern in _OPTIONAL_PARAMETERS.items():
        if name in request and refusal.mentions(pattern):
            endpoint.quirks.refused_parameters.add(name)
            return True
    return False


def _parse_reply(endpoint: Endpoint, response: Any) -> ChatReply:
    try:
        choice = response["choices"][0]
        finish_reason = choice.get("finish_reason")
        if finish_reason == "content_filter":
            # The word "flagged" makes the error's `is_flagged` true.
            raise RequestRefusedError("the endpoint's content filter stopped the reply", response_text="flagged")
        content = choice["message"]["content"] or ""
        after_reasoning = content.rpartition("</think>")[2]
        # A <think> tag that is never closed means that the model was cut off while it was reasoning.
        text, _, unfinished_reasoning = after_reasoning.partition("<think>")
    except (LookupError, TypeError, AttributeError):
        raise TransientError(f"{endpoint.settings.endpoint} did not answer with a chat completion.") from None
    return ChatReply(text.strip(), is_cut_off=bool(unfinished_reasoning) or finish_reason == "length")
