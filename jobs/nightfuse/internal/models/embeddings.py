"""Texts as vectors, from an endpoint or from a local model with its own prompts and similarity."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models import local_models

log = logging.getLogger("nightfuse.retrieve")
# With texts of at most 8,192 tokens, this keeps a call within OpenAI's 300,000.
_TEXTS_PER_CALL = 32


class Embedder(Protocol):
    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        """None for a text that the model will not take."""

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray: ...


def _checked(vectors: np.ndarray, encoder: Encoder, to_length_one: bool) -> list[np.ndarray | None]:
    """A vector of zeros is like no text, so it finds nothing and is not found."""
    if not np.isfinite(vectors).all():
        raise NightfuseError(f"The model {encoder.model!r} gave a vector that is not finite.")
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30) if to_length_one else 1
    return [vector if vector.any() else None for vector in (vectors / lengths).astype(np.float32)]


class LocalEmbedder:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._model = encoder, local_models.load_model("SentenceTransformer", encoder.model)
        self.cut = 0

    def is_within_token_limit(self, text: str) -> bool:
        """Whether a passage is within the model's token limit."""
        model = self._model
        own = next((model.prompts[name] for name in ("document", "passage", "corpus") if model.prompts.get(name)), "")
        tokens = model.tokenizer((self._encoder.passage_prefix or own) + text, verbose=False)["input_ids"]
        return len(tokens) <= (model.max_seq_length or len(tokens))

    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        encoder, model = self._encoder, self._model
        self.cut += 0 if are_queries else sum(not self.is_within_token_limit(text) for text in texts)
        encode, prefix = (
            (model.encode_query, encoder.query_prefix)
            if are_queries
            else (model.encode_document, encoder.passage_prefix)
        )
        found = encode(texts, prompt=prefix or None, show_progress_bar=False)
        return _checked(found, encoder, model.similarity_fn_name == "cosine")

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        return self._model.similarity(queries, passages).cpu().numpy()


class _Remote:
    def __init__(self, encoder: Encoder, endpoint: Any) -> None:
        self._encoder, self._endpoint = encoder, endpoint

    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        from nightfuse.internal.models.batching import send_in_batches

        prefix = self._encoder.query_prefix if are_queries else self._encoder.passage_prefix
        return send_in_batches(self._endpoint, self._send, [prefix + text or " " for text in texts], _TEXTS_PER_CALL)

    def _send(self, texts: list[str]) -> list[np.ndarray | None]:
        reply = self._endpoint.post("/embeddings", {"input": texts})
        try:
            items = reply["data"]
            # Gemini leaves out an index of 0, and some servers give none at all.
            has_indexes = any(item.get("index") for item in items)
            by_index = {
                (item.get("index") or 0) if has_indexes else n: item["embedding"] for n, item in enumerate(items)
            }
            if len(items) == len(texts):
                vectors = np.array([by_index[index] for index in range(len(texts))], np.float32)
                return _checked(vectors.reshape(len(texts), -1), self._encoder, True)
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        raise TransientError(f"{self._encoder.endpoint} did not answer with one embedding for each text.")

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        return queries @ passages.T


@contextmanager
def open_embedder(encoder: Encoder) -> Iterator[Embedder]:
    if encoder.endpoint:
        from nightfuse.internal.models.endpoint import Endpoint

        with Endpoint(encoder) as endpoint:
            yield _Remote(encoder, endpoint)
        cut, flagged = endpoint.text_counts["cut"], endpoint.text_counts["flagged"]
    else:
        yield (model := LocalEmbedder(encoder))
        cut, flagged = model.cut, 0
    if cut:
        log.warning(
            "new texts that were too long for %s, so that only their start counts: %d. Lower --chunk-size.",
            encoder.model,
            cut,
        )
    if flagged:
        log.warning("texts that %s has flagged, and that it will not find: %d", encoder.model, flagged)
