"""sentence-transformers models, loaded once in a process."""

from functools import cache
from typing import Any, Literal

from nightfuse.errors import NightfuseError, needs_extra


@cache
def load_model(kind: Literal["CrossEncoder", "SentenceTransformer"], name: str) -> Any:
    with needs_extra("models"):
        import sentence_transformers
        from transformers.utils.logging import disable_progress_bar
    disable_progress_bar()
    try:
        return getattr(sentence_transformers, kind)(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise NightfuseError(f"The model {name!r} cannot be loaded: {cause}") from None
