"""Options that several commands share."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.fusion.methods import METHODS

if TYPE_CHECKING:
    from nightfuse.internal.store.store import Store

ConfigFile = Annotated[
    Path | None, Option("--config", "-c", help="The config. Default: $NIGHTFUSE_CONFIG, then ./nightfuse.yaml.")
]
Night = Annotated[str | None, Option("--night", metavar="YYYY-MM-DD", help="Default: the live night, the newest.")]
Release = Annotated[
    str | None, Option("--night", metavar="YYYY-MM-DD", help="A night, or a release's id. Default: the live night.")
]
Method = Annotated[str | None, Option("--method", help=f"One of {', '.join(METHODS)}. Default: rrf.")]
Normalize = Annotated[
    str | None, Option("--normalize", help="By score: minmax (the default), zscore, dbsf, sigmoid or none.")
]
Negatives = Annotated[
    str | None, Option("--negatives", help="By score: shift a list until none is below 0 (the default), or keep them.")
]
Document = Annotated[
    str | None, Option("--document", metavar="REGEX", help="Its match in a chunk's id is the document, as in '^[^#]+'.")
]
MaxChunks = Annotated[int | None, Option("--max-chunks", help="Keep at most so many chunks of one document.")]
MergeChunks = Annotated[bool, Option("--merge-chunks", help="Fuse documents, each at the place of its best chunk.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Weights = Annotated[list[str] | None, Option("--weight", metavar="NAME=W", help="A model's weight. Repeatable.")]
K = Annotated[float | None, Option("--k", help="RRF's constant: a hit scores weight / (k + rank).")]
Phi = Annotated[float | None, Option("--phi", help="RBC's patience, between 0 and 1. Default: 0.9.")]
TopK = Annotated[int | None, Option("--top-k", help="Hits to keep for each query.")]
Format = Annotated[
    Literal["trec", "jsonl", "csv", "parquet"] | None,
    Option("--format", help="Default: by the file's ending, else trec."),
]
OutputFile = Annotated[
    str | None, Option("--output", "-o", help="A file, also in an object store. Default: standard output.")
]


def store_of(config: Path | None) -> "Store":
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.store import table_name

    return table_name.open_store(load_config(config))


def spelled(error: Exception, model: str | None = None) -> str:
    """A message with its remedies as arguments. `model` is given where the command line names the dumps."""

    def spell(remedy: Remedy) -> str:
        if remedy.value is True:
            return f"--{remedy.setting.replace('_', '-')}"
        if remedy.setting == "engine":
            return f"--engine {remedy.value}, or {remedy} in the config"
        value = remedy.value or "VALUE"
        if model is None:
            return str(remedy)
        if remedy.setting == "scores":
            return f"--scores {shlex.quote(f'{model}={remedy.value}')}"
        return f"--set {shlex.quote(f'{model}.{remedy.setting}={value}')}"

    return error.format_message(spell) if isinstance(error, NightfuseError) else str(error)


def pairs(given: list[str] | None, option: str) -> dict[str, str]:
    """`NAME=VALUE` arguments as a mapping."""
    found: dict[str, str] = {}
    for pair in given or []:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise NightfuseError(f"{option} takes NAME=VALUE, not {pair!r}.")
        if found.setdefault(name, value) != value:
            raise NightfuseError(f"{option} gives {name!r} two values.")
    return found


def given(**settings: object) -> dict[str, object]:
    return {name: value for name, value in settings.items() if value is not None}
