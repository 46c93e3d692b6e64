"""Load sentence-transformers models for `embeddings` and the cross-encoder reranker, once for each process."""

from functools import cache
from typing import Any, Literal

from nightfuse.errors import NightfuseError, needs_extra

_MAX_CAUSE_CHARACTERS = 200


@cache
def load_model(kind: Literal["CrossEncoder", "SentenceTransformer"], name: str) -> Any:
    """Load a local model, or return the one that this process has already loaded.

    Args:
        kind: The class of sentence-transformers to load the model with.
        name: The model's name on the Hugging Face Hub, or its folder.

    Raises:
        NightfuseError: The `models` extra is not installed, or the model cannot be loaded.
    """
    with needs_extra("models"):
        import sentence_transformers
        from transformers.utils.logging import disable_progress_bar
    disable_progress_bar()
    try:
        return getattr(sentence_transformers, kind)(name)
    except (OSError, ValueError) as error:
        first_line = str(error).strip().partition("\n")[0]
        raise NightfuseError(f"The model {name!r} cannot be loaded: {first_line[:_MAX_CAUSE_CHARACTERS]}") from None
