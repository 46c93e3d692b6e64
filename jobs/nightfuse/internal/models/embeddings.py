"""Turns texts into vectors, with a local model or through the OpenAI-compatible `/embeddings` protocol.

`rag.search` uses this for dense retrieval. `open_embedder` calls a server if the retriever's `encoder` settings have an
`endpoint`, and otherwise loads a local model.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models import local_models

if TYPE_CHECKING:
    from nightfuse.internal.models.endpoint import Endpoint

log = logging.getLogger("nightfuse.retrieve")

# With texts of at most 8,192 tokens, this keeps a request within OpenAI's limit of 300,000 tokens.
_TEXTS_PER_REQUEST = 32
# A vector of zeros is divided by this length instead of by 0.
_MIN_VECTOR_LENGTH = 1e-30


class Embedder(Protocol):
    """An embedding model, whether local or remote."""

    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        """Return a vector for each text, or None for a text that was flagged by moderation or embedded as all zeros.

        Args:
            texts: The texts, without any prefix.
            are_queries: Whether the texts are queries or passages, since many models have a prefix for each.
        """

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        """Return a matrix of similarities, with a row for each query's vector and a column for each passage's."""


@contextmanager
def open_embedder(encoder: Encoder) -> Iterator[Embedder]:
    """Open an encoder's model. On leaving, warn about any texts that were cut or flagged."""
    if encoder.endpoint:
        from nightfuse.internal.models.endpoint import Endpoint

        with Endpoint(encoder) as endpoint:
            yield _RemoteEmbedder(encoder, endpoint)
        cut_texts = endpoint.text_counts["cut"]
        flagged_texts = endpoint.text_counts["flagged"]
    else:
        embedder = LocalEmbedder(encoder)
        yield embedder
        cut_texts = embedder.cut_passages
        flagged_texts = 0

    if cut_texts:
        log.warning(
            "%s embedded only the start of %d new texts, because they are too long for it. Lower --chunk-size.",
            encoder.model,
            cut_texts,
        )
    if flagged_texts:
        log.warning(
            "The content moderation of %s flagged %d texts, which it will not find.", encoder.model, flagged_texts
        )


class LocalEmbedder:
    """An `Embedder` for a sentence-transformers model.

    It uses the model's own similarity function, and the model's own prompts unless the config gives prefixes.

    Attributes:
        cut_passages: How many of the passages so far exceeded the token limit, so that the model saw only their start.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._model = local_models.load_model("SentenceTransformer", encoder.model)
        self.cut_passages = 0

    def is_within_token_limit(self, text: str) -> bool:
        """Return whether the model sees the whole of a passage, with the prefix in front of it."""
        token_ids = self._model.tokenizer(self._get_passage_prefix() + text, verbose=False)["input_ids"]
        limit = self._model.max_seq_length
        return not limit or len(token_ids) <= limit

    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        """Return a vector for each text, or None where the model gives all zeros."""
        if are_queries:
            encode = self._model.encode_query
            prefix = self._encoder.query_prefix
        else:
            encode = self._model.encode_document
            prefix = self._encoder.passage_prefix
            self.cut_passages += sum(not self.is_within_token_limit(text) for text in texts)
        # A prompt of None makes the model use its own.
        matrix = encode(texts, prompt=prefix or None, show_progress_bar=False)
        return _split_into_vectors(matrix, self._encoder, normalize=self._model.similarity_fn_name == "cosine")

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        """Return the similarity of each query to each passage, by the model's own similarity function."""
        return self._model.similarity(queries, passages).cpu().numpy()

    def _get_passage_prefix(self) -> str:
        """Return the configured prefix, or else the prompt that `encode_document` takes from the model."""
        if self._encoder.passage_prefix:
            return self._encoder.passage_prefix
        for name in ("document", "passage", "corpus"):
            if self._model.prompts.get(name):
                return self._model.prompts[name]
        return ""


class _RemoteEmbedder:
    """An `Embedder` for a model behind an endpoint. Its vectors have length 1, so their dot product is the cosine."""

    def __init__(self, encoder: Encoder, endpoint: Endpoint) -> None:
        self._encoder = encoder
        self._endpoint = endpoint

    def embed_texts(self, texts: list[str], are_queries: bool) -> list[np.ndarray | None]:
        from nightfuse.internal.models.batching import send_in_batches

        prefix = self._encoder.query_prefix if are_queries else self._encoder.passage_prefix
        # A server may refuse an empty input, so a space is sent in its place.
        inputs = [(prefix + text) or " " for text in texts]
        return send_in_batches(self._endpoint, self._request_vectors, inputs, _TEXTS_PER_REQUEST)

    def compute_similarities(self, queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
        return queries @ passages.T

    def _request_vectors(self, texts: list[str]) -> list[np.ndarray | None]:
        response = self._endpoint.post("/embeddings", {"input": texts})
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            if len(response["data"]) == len(texts):
                matrix = np.array(_order_embeddings(response["data"]), np.float32).reshape(len(texts), -1)
                return _split_into_vectors(matrix, self._encoder, normalize=True)
        raise TransientError(f"{self._encoder.endpoint} did not answer with one embedding for each text.")


def _order_embeddings(items: list[dict[str, Any]]) -> list[Any]:
    """Return a response's embeddings in the order of the request's texts."""
    # Some servers give no indexes at all, and Gemini leaves out an index of 0.
    if not any(item.get("index") for item in items):
        return [item["embedding"] for item in items]
    by_index = {item.get("index") or 0: item["embedding"] for item in items}
    return [by_index[index] for index in range(len(items))]


def _split_into_vectors(matrix: np.ndarray, encoder: Encoder, normalize: bool) -> list[np.ndarray | None]:
    """Check a model's output and return its rows, scaled to length 1 if `normalize` is set.

    A row of zeros becomes None. It is similar to no text, so it should neither find anything nor be found.
    """
    if not np.isfinite(matrix).all():
        raise NightfuseError(f"The model {encoder.model!r} gave a vector that is not finite.")
    if normalize:
        lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
        matrix = matrix / np.maximum(lengths, _MIN_VECTOR_LENGTH)
    return [vector if vector.any() else None for vector in matrix.astype(np.float32)]
