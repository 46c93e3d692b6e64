"""The options that several commands share, and the functions that turn their values into something usable.

Each option is a type alias that carries the option's name and help. A command takes it by annotating a parameter, as
in `config: options.ConfigFile = None`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from nightfuse.cli import output
from nightfuse.errors import NightfuseError
from nightfuse.internal.fusion.methods import METHODS

if TYPE_CHECKING:
    from nightfuse.project import Project

SKIP_AUDIT = "--skip-audit"

ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        "-c",
        metavar="FILE",
        help="The config file. The default is the file that `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Release = Annotated[
    str | None,
    Option(
        "--night",
        metavar="YYYY-MM-DD",
        help="The night to use, or the id of a release. The default is the live night, which is the newest one.",
    ),
]
Qrels = Annotated[
    str | None,
    Option(
        "--qrels",
        metavar="FILE",
        help="A file of relevance judgements, in TREC's or BEIR's format or as CSV. For a published night, the default "
        "is the config's `evaluation.qrels`.",
    ),
]

# These options say where rows are written.

Format = Annotated[
    Literal["trec", "jsonl", "csv", "parquet"] | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="The output format: `trec`, `jsonl`, `csv` or `parquet`. The default is the one that the file's ending "
        "names, or else `trec`.",
    ),
]
OutputFile = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The file to write, which may be in an object store. The default is standard output.",
    ),
]

# These options say how lists are fused.

Weights = Annotated[
    list[str] | None,
    Option("--weight", metavar="NAME=W", help="Give a model a weight, as in `e5=2`. Repeat this for other models."),
]
K = Annotated[
    float | None,
    Option(
        "--k",
        metavar="K",
        help="The constant of Reciprocal Rank Fusion (RRF), in which a hit scores weight / (k + rank).",
    ),
]
TopK = Annotated[int | None, Option("--top-k", metavar="N", help="The number of hits to keep for each query.")]
Depth = Annotated[
    list[str] | None,
    Option(
        "--depth",
        metavar="N",
        help="Use only the ranks up to N of each list. Write `NAME=N` to limit one model. This can be repeated.",
    ),
]
Method = Annotated[
    str | None, Option("--method", metavar="METHOD", help=f"The fusion method, which is one of {', '.join(METHODS)}.")
]
Phi = Annotated[
    float | None,
    Option(
        "--phi",
        metavar="PHI",
        help="For the method `rbc`, how much each rank counts compared with the one above it. It is between 0 and 1, "
        "and the default is 0.9.",
    ),
]
Normalize = Annotated[
    str | None,
    Option(
        "--normalize",
        metavar="HOW",
        help="For a method that fuses by score, how each list's scores are scaled: `minmax` (the default), `zscore`, "
        "`dbsf`, `sigmoid` or `none`.",
    ),
]
Negatives = Annotated[
    str | None,
    Option(
        "--negatives",
        metavar="HOW",
        help="For a method that fuses by score, what to do with negative scores: `shift` (the default) raises a "
        "list's scores until none is below 0, and `keep` leaves them.",
    ),
]
Document = Annotated[
    str | None,
    Option(
        "--document",
        metavar="REGEX",
        help="If the hits are chunks, a regular expression that finds the document's id in a chunk's id. For example, "
        "`^[^#]+` finds `faq` in `faq#3`.",
    ),
]
MaxChunks = Annotated[
    int | None,
    Option("--max-chunks", metavar="N", help="Keep at most N chunks of each document. This needs `--document`."),
]
MergeChunks = Annotated[
    bool,
    Option(
        "--merge-chunks",
        help="Rank documents instead of chunks, each by its best chunk in every list. This needs `--document`.",
    ),
]


def load_project(config: Path | None) -> "Project":
    """Return the project that the `--config` option names."""
    from nightfuse.project import Project

    return Project(config)


@contextmanager
def load_project_with_progress(config: Path | None, activity: str) -> Iterator["Project"]:
    """Yield the project that `--config` names, and show its progress as `activity` until the `with` block ends."""
    from nightfuse.project import Project

    with output.show_progress(activity) as on_progress:
        yield Project(config, on_progress=on_progress)


def parse_pairs(arguments: list[str] | None, option: str) -> dict[str, Any]:
    """Turn the values of a repeated `NAME=VALUE` option into a dict.

    Args:
        arguments: The option's values, or None if it was not given.
        option: The option's name, for error messages.

    Returns:
        The values by name. They stay text, because the settings that receive them convert and validate them.

    Raises:
        NightfuseError: A value has no `=`, or a name is given two different values.
    """
    value_by_name: dict[str, str] = {}
    for argument in arguments or []:
        if "=" not in argument:
            raise NightfuseError(f"{option} takes NAME=VALUE, not {argument!r}.")
        name, value = map(str.strip, argument.split("=", 1))
        if name in value_by_name and value_by_name[name] != value:
            raise NightfuseError(f"{option} gives {name!r} two values.")
        value_by_name[name] = value
    return value_by_name


def drop_unset(**settings: Any) -> dict[str, Any]:
    """Return the settings without the options that were not given, whose value is None or, for a flag, False."""
    return {name: value for name, value in settings.items() if value is not None and value is not False}


def complete_skip_audit(arguments: list[str]) -> list[str]:
    """Give a bare `--skip-audit` an empty reason, because Typer has no options whose value may be left out.

    Example:
        >>> complete_skip_audit(["--skip-audit", "--json"]), complete_skip_audit(["--skip-audit", "new e5"])
        (['--skip-audit=', '--json'], ['--skip-audit', 'new e5'])
    """
    completed = list(arguments)
    for position, argument in enumerate(arguments):
        following = arguments[position + 1 : position + 2]
        if argument == SKIP_AUDIT and (not following or following[0].startswith("-")):
            completed[position] = f"{SKIP_AUDIT}="
    return completed


def parse_skip_audit(reason: str | None) -> bool | str:
    """Return the value of `--skip-audit` as the argument `skip_audit` of `Project.run`."""
    if reason is None:
        return False
    return reason or True
