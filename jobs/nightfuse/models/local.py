"""sentence-transformers models, loaded once in a process."""

import os
from functools import cache
from typing import Any, Literal

from nightfuse.errors import NightfuseError, needs_extra


@cache
def load(kind: Literal["CrossEncoder", "SentenceTransformer"], name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with needs_extra("models"):
        import sentence_transformers
    try:
        return getattr(sentence_transformers, kind)(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise NightfuseError(f"The model {name!r} cannot be loaded: {cause}") from None
