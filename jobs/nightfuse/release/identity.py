"""Ids that follow from all that decides a release's rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from nightfuse.config.ranking import Reading
from nightfuse.dumps import READER_VERSION
from nightfuse.dumps.listing import DumpFile
from nightfuse.fusion import KERNEL_VERSION
from nightfuse.rerank.scoring import RERANK_VERSION
from nightfuse.store.lists import DumpVersion
from nightfuse.store.records import digest
from nightfuse.store.runs import Run
from nightfuse.texts import text_files

# The value that an id leaves unsaid. These are not the defaults, and never change: if a default does, ids show it.
# A new setting gets the value here at which it has no effect, so that it changes no id of the past.
_UNSAID: dict[str, Any] = {
    **{"weight": 1.0, "depth": None, "normalize": None},
    **{"method": "rrf", "negatives": "shift", "k": 60.0, "top_k": 100, "score_details": False},
    **{"format": None, "columns": {}, "scores": None, "order": "rank", "filler": "-1"},
    **{"max_bad_rows": 0, "require_scores": False},
}


@dataclass(frozen=True)
class Identity:
    release_id: str
    lineage: str
    """Unmoved by new texts or by a change of the files' permissions. A rollback holds for it."""


def resolved(settings: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in settings.model_dump().items() if value != _UNSAID.get(name, ...)}


def fingerprint(dump: list[DumpFile]) -> str:
    return digest([(file.name, file.size, file.modified_ns, file.changed_ns) for file in dump])


def lists_id(dump: list[DumpFile], reading: Reading) -> str:
    return digest([fingerprint(dump), resolved(reading), READER_VERSION])


def identify(run: Run, dumps: Mapping[str, DumpVersion]) -> Identity:
    """`dumps` are those of the voting models that have one."""
    settings = [
        run.night,
        {name: [resolved(model.vote), resolved(model.reading)] for name, model in run.models.items() if model.weight},
        resolved(run.fusion),
        run.rerank and run.rerank.model_dump(include={"method", "model", "endpoint", "top_n", "keep"}),
    ]
    exact: list[object] = [{name: dump.id for name, dump in dumps.items()}, KERNEL_VERSION]
    if run.rerank:
        texts = [fingerprint(text_files.files_of(path)) for _, path in run.texts]
        exact += [run.rerank.identity, texts, RERANK_VERSION]
    as_written = {name: dump.inputs.as_written for name, dump in dumps.items()}
    return Identity(digest([settings, exact]), digest([settings, as_written]))
