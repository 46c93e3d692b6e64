"""Parse and read dumps that are named on the command line, as `fuse`, `check`, `evaluate` and `tune` allow.

A dump is one model's files of hits. In `nightfuse fuse bm25.trec e5=dumps/e5 --set e5.order=score`, there are two
models, `bm25` and `e5`. Options such as `--set` and `--weight` refer to them by those names, and replace the config's
`models` section.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
    from nightfuse.internal.engine.scratch_store import ScratchDumps

PATHS_METAVAR = "[NAME=]PATH..."
PATHS_HELP = (
    "A file, folder or glob for each model. A model is named after the last part of its path that is not a date, "
    "unless you write `NAME=PATH`."
)

Scores = Annotated[
    list[str] | None,
    Option(
        "--scores",
        metavar="NAME=KIND",
        help="Say whether a dump's scores are a `distance`, where the lowest is best, or a `similarity`, as in "
        "`e5=distance`. This can be repeated.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="SETTING=VALUE",
        help="Say how the dumps are read, with a model's setting from the config, such as `order`, `format`, "
        "`columns.doc_id` or `where.model`. To set it for one dump, put the model's name in front, as in "
        "`e5.order=score`. This can be repeated.",
    ),
]

# This matches `order`, `columns.doc_id` and `where.model`, each with or without a model's name and a dot in front.
# A model's name may have dots in it too, so the shortest name that leaves a valid setting is taken.
_SETTING_KEY = re.compile(r"(?:(?P<model>.+?)\.)??(?:(?P<section>columns|where)\.(?P<entry>.+)|(?P<setting>\w+))")
# This matches a date at the end of a path, such as /2026-01-31, /20260131.csv, /night=2026-01-31 or /2026/01/31.
_DATE_AT_END = re.compile(r"/(\w+=)?20\d\d[-_/]?(\w+=)?[01]\d[-_/]?(\w+=)?[0-3]\d(\.[^/]*)?$")


def parse_paths(arguments: list[str]) -> dict[str, str]:
    """Return the absolute location of each model's dump, by the model's name.

    A model without an explicit name is named after its file or folder. If two would get the same name, they are named
    by their paths instead.

    Raises:
        NightfuseError: A name or a dump is given twice.

    Example:
        >>> list(parse_paths(["bm25.trec.gz", "e5=dumps/dense", "a/run.csv", "b/run.csv"]))
        ['bm25', 'e5', 'a/run.csv', 'b/run.csv']
    """
    from nightfuse.internal.config.loading import absolute_location

    names_and_paths = [_split_name_and_path(argument) for argument in arguments]
    uses_by_name = Counter(name or _derive_name(path) for name, path in names_and_paths)
    location_by_model: dict[str, str] = {}
    for explicit_name, path in names_and_paths:
        name = explicit_name or _derive_name(path)
        if not explicit_name and (not name or uses_by_name[name] > 1):
            name = path
        location = absolute_location(path)
        # One file may hold several models' hits, so it may be repeated under explicit names.
        repeats_a_dump = not explicit_name and location in location_by_model.values()
        if name in location_by_model or repeats_a_dump:
            raise NightfuseError(f"{name} is given twice, and would count twice. To make it count more, use --weight.")
        location_by_model[name] = location
    return location_by_model


def _split_name_and_path(argument: str) -> tuple[str | None, str]:
    """Split `NAME=PATH`. An argument that exists as a path, such as the folder `model=e5`, is left whole."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", argument)
    if match and not os.path.exists(argument):
        return match[1], match[2]
    return None, argument


def _derive_name(path: str) -> str:
    """Return the last part of the path that has no wildcard and is not a date, up to its first dot."""
    plain_parts = [part for part in PurePosixPath(path).parts if not re.search(r"[*?]", part)]
    without_date = _DATE_AT_END.sub("", "/".join(plain_parts))
    return PurePosixPath(without_date).name.partition(".")[0]


def parse_dumps(
    location_by_model: Mapping[str, str], scores: list[str] | None, settings: list[str] | None
) -> dict[str, tuple[str, "ReadOptions"]]:
    """Return each model's location together with its read options.

    Args:
        location_by_model: The result of `parse_paths`.
        scores: The values of `--scores`.
        settings: The values of `--set`.

    Raises:
        NightfuseError: A model or a setting is unknown, or a value is invalid.
    """
    from nightfuse.internal.config.ranking import ReadOptions, require_known_models

    value_by_key = options.parse_pairs(settings, "--set")
    direction_by_model = options.parse_pairs(scores, "--scores")
    require_known_models(direction_by_model, location_by_model, "--scores")

    options_by_model: dict[str, dict[str, Any]] = {name: {"columns": {}, "where": {}} for name in location_by_model}
    # Shorter keys are applied first, so that `e5.order` overrides `order`.
    for key in sorted(value_by_key, key=len):
        value = value_by_key[key]
        match = _SETTING_KEY.fullmatch(key)
        if not match or match["setting"] in ("columns", "where"):
            raise NightfuseError(f"--set takes NAME.SETTING=VALUE, such as e5.columns.doc_id=docno, not {key!r}.")
        models = [match["model"]] if match["model"] else list(location_by_model)
        require_known_models(dict.fromkeys(models), location_by_model, "--set")
        for name in models:
            if match["section"]:
                options_by_model[name][match["section"]][match["entry"]] = value
            else:
                options_by_model[name][match["setting"]] = None if value in ("", "null") else value
    for name, direction in direction_by_model.items():
        options_by_model[name]["scores"] = direction
    return {
        name: (location, ReadOptions.parse(options_by_model[name], name))
        for name, location in location_by_model.items()
    }


def parse_depths(arguments: list[str] | None, models: Iterable[str]) -> dict[str, Any]:
    """Return the depths by model, from the values of `--depth`. A bare number applies to all of `models`.

    Example:
        >>> parse_depths(["50", "e5=10"], ["bm25", "e5"])
        {'bm25': '50', 'e5': '10'}
    """
    bare_numbers = [argument for argument in arguments or [] if "=" not in argument]
    pairs = [argument for argument in arguments or [] if "=" in argument]
    defaults = dict.fromkeys(models, bare_numbers[-1]) if bare_numbers else {}
    return defaults | options.parse_pairs(pairs, "--depth")


def parse_weightings(
    location_by_model: Mapping[str, str], weights: list[str] | None, depths: list[str] | None
) -> dict[str, "Weighting"]:
    """Return each model's weighting, from the values of `--weight` and `--depth`."""
    from nightfuse.internal.config.ranking import build_weightings

    weight_by_model = options.parse_pairs(weights, "--weight")
    return build_weightings(location_by_model, weight_by_model, parse_depths(depths, location_by_model))


@contextmanager
def read_dumps(
    dumps: Mapping[str, tuple[str, "ReadOptions"]], weightings: Mapping[str, "Weighting"], fusion: "Fusion"
) -> Iterator["ScratchDumps"]:
    """Check the dumps and rewrite (compact) them into a temporary store, and print how many rows each has.

    Args:
        dumps: The result of `parse_dumps`.
        weightings: Each model's weighting.
        fusion: The settings that the dumps will be fused with, which may need scores.

    Yields:
        The checked hits, which are deleted when the `with` block ends.

    Raises:
        NightfuseError: Some dumps cannot be used. The message names each of them.
    """
    from nightfuse.internal.engine.scratch_store import compact_to_scratch

    to_read = {
        name: (location, read_options.with_score_requirement(fusion))
        for name, (location, read_options) in dumps.items()
    }
    with ExitStack() as stack:
        # The progress bar ends with the reading, while the temporary store has to outlive it.
        with output.show_progress("Reading") as on_progress:
            scratch = stack.enter_context(compact_to_scratch(to_read, on_progress))
        errors = scratch.find_unusable_dumps(weightings, fusion)
        if errors:
            messages = [f"{name}: {output.format_error(error, name)}" for name, error in errors.items()]
            raise NightfuseError("\n".join(messages))
        _print_row_counts(scratch)
        yield scratch


def _print_row_counts(scratch: "ScratchDumps") -> None:
    """Print each dump's row counts, and copy any bad rows to a file that outlives the temporary store."""
    for name, lists_record in scratch.lists.items():
        output.print_message(f"{name}: {lists_record.summary.row_counts_text}")
        if lists_record.bad_rows:
            with NamedTemporaryFile(prefix="nightfuse-bad-rows-", suffix=".jsonl", delete=False) as file:
                file.write(scratch.store.read(lists_record.bad_rows))
            output.print_message(f"{name}: The bad rows are listed in {file.name}")
