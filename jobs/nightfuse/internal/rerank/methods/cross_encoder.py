"""A local cross-encoder, by name or folder. sentence-transformers picks a GPU where there is one."""

from collections.abc import Sequence

from nightfuse.internal.models.local_models import load_model


def score(name: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
    return load_model("CrossEncoder", name).predict(list(pairs), batch_size=16, show_progress_bar=False).tolist()
