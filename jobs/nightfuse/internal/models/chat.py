"""Chat completions. What a server refuses of a request is left out of it, from then on."""

from typing import Any

from nightfuse.errors import TransientError
from nightfuse.internal.models.endpoint import Endpoint, RequestRefusedError

_TOKENS, _TOKENS_IN_A_SMALL_CONTEXT, _TOKENS_FOR_REASONING = 1024, 256, 16_384
# How a refusal names each part that can be done without.
_OPTIONAL = {
    "max_tokens": r"max_completion_tokens|(unsupported|param\W+)[^,]{0,30}max_tokens",
    "temperature": "temperature",
    "response_format": "response_format|json.?schema|json mode|structured output|grammar|guided",
}


def complete_chat(
    endpoint: Endpoint, instruction: str, message: str, schema: dict[str, Any] | None = None
) -> tuple[str, bool]:
    """The model's reply without its reasoning, and whether it was cut off. Not all servers follow `schema`."""
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": message}]
    limit = endpoint.settings.max_tokens
    body: dict[str, Any] = {"messages": messages, "temperature": 0, "max_tokens": limit or _TOKENS}
    if schema:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        }
    while True:
        sent = {name: value for name, value in body.items() if name not in endpoint.server_quirks}
        if "max_tokens" not in sent:  # a reasoning model, whose thoughts count too
            sent["max_completion_tokens"] = limit or _TOKENS_FOR_REASONING
        elif "small_context" in endpoint.server_quirks:
            sent["max_tokens"] = _TOKENS_IN_A_SMALL_CONTEXT
        try:
            return _content(endpoint, endpoint.post("/chat/completions", sent))
        except RequestRefusedError as refusal:
            is_default = not limit and sent.get("max_tokens") == _TOKENS
            if is_default and refusal.is_too_long and refusal.mentions(rf"{_TOKENS} in the completion|max_tokens"):
                endpoint.server_quirks["small_context"] = True
                continue
            unwanted = [name for name, words in _OPTIONAL.items() if name in sent and refusal.mentions(words)]
            if not unwanted or refusal.is_flagged or refusal.is_too_long:
                raise
            endpoint.server_quirks[unwanted[0]] = "unwanted"


def _content(endpoint: Endpoint, reply: Any) -> tuple[str, bool]:
    try:
        choice = reply["choices"][0]
        if choice.get("finish_reason") == "content_filter":
            raise RequestRefusedError("the endpoint's content filter stopped the reply", said="flagged")
        text, _, unfinished = (choice["message"]["content"] or "").rpartition("</think>")[2].partition("<think>")
        return text.strip(), bool(unfinished) or choice.get("finish_reason") == "length"
    except (LookupError, TypeError, AttributeError):
        raise TransientError(f"{endpoint.settings.endpoint} did not answer with a chat completion.") from None
