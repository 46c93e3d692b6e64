"""The `cross-encoder` reranker, a local model that sentence-transformers runs on a GPU if there is one."""

from collections.abc import Sequence

from nightfuse.internal.models.local_models import load_model

_PAIRS_PER_BATCH = 16


def score(model: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Return the cross-encoder's score for each pair.

    Args:
        model: The model's name on the Hugging Face Hub, or its folder.
        pairs: The pairs of a question and a document's text.
    """
    cross_encoder = load_model("CrossEncoder", model)
    return cross_encoder.predict(list(pairs), batch_size=_PAIRS_PER_BATCH, show_progress_bar=False).tolist()
