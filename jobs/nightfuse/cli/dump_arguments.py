"""Dumps that are named on the command line: their models' names, their settings, and reading them."""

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

PATHS = "[NAME=]PATH..."
Scores = Annotated[
    list[str] | None, Option("--scores", metavar="NAME=distance", help="Which way scores run: distance or similarity.")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME.SETTING=VALUE",
        help="A dump's setting, as in the config: order, format, columns.doc_id, where.model and so on. "
        "Without NAME, for all.",
    ),
]
Depth = Annotated[
    list[str] | None, Option("--depth", metavar="N", help="Count ranks up to N only. NAME=N for one model.")
]


def named(arguments: list[str]) -> dict[str, str]:
    """Each model's path. A name defaults to the file's name up to the first dot, or the path where those collide."""
    from nightfuse.internal.config.loading import absolute_location

    explicit = [None if os.path.exists(text) else re.fullmatch(r"([\w.-]+)=(.+)", text) for text in arguments]
    paths = [match[2] if match else text for match, text in zip(explicit, arguments, strict=True)]
    names = [match[1] if match else _stem(path) for match, path in zip(explicit, paths, strict=True)]
    uses = Counter(names)
    found: dict[str, str] = {}
    for match, name, path in zip(explicit, names, paths, strict=True):
        location = absolute_location(path)
        key = name if match or (name and uses[name] == 1) else path
        if key in found or (not match and location in found.values()):
            raise NightfuseError(f"{key} is given twice, and would vote twice. To count it more, use --weight.")
        found[key] = location
    return found


def _stem(path: str) -> str:
    plain = [part for part in PurePosixPath(path).parts if not re.search(r"[*?]", part)]
    return plain[-1].partition(".")[0] if plain else ""


def read_options_by_model(
    models: Mapping[str, str], scores: list[str] | None, settings: list[str] | None
) -> dict[str, "ReadOptions"]:
    from nightfuse.internal.config.ranking import ReadOptions, require_known_models

    wanted = options.pairs(settings, "--set")
    directions = options.pairs(scores, "--scores")
    require_known_models(directions, models, "--scores")
    given: dict[str, dict[str, Any]] = {name: {"columns": {}, "where": {}} for name in models}
    for key, value in sorted(wanted.items(), key=lambda item: len(item[0])):
        parts = re.fullmatch(r"(?:(.+?)\.)??(?:((?:columns|where)\..+)|(\w+))", key)
        if not parts or parts[3] in ("columns", "where"):
            raise NightfuseError(f"--set takes NAME.SETTING=VALUE, such as e5.columns.doc_id=docno, not {key!r}.")
        require_known_models({parts[1]: value} if parts[1] else {}, models, "--set")
        for name in [parts[1]] if parts[1] else models:
            if parts[2]:
                section, _, column = parts[2].partition(".")
                given[name][section][column] = value
            else:
                given[name][parts[3]] = None if value in ("", "null") else value
    for name, direction in directions.items():
        given[name]["scores"] = direction
    return {name: ReadOptions.parse(given[name], name) for name in models}


def depths(models: Iterable[str], depth: list[str] | None) -> dict[str, str]:
    for_all = [text for text in depth or [] if "=" not in text]
    found = dict.fromkeys(models if for_all else [], "".join(for_all[-1:]))
    return found | options.pairs([text for text in depth or [] if "=" in text], "--depth")


def weightings(models: Mapping[str, str], weights: list[str] | None, depth: list[str] | None) -> dict[str, "Weighting"]:
    from nightfuse.internal.config.ranking import build_weightings

    return build_weightings(models, options.pairs(weights, "--weight"), depths(models, depth))


@contextmanager
def read_each(dumps: Mapping[str, tuple[str, "ReadOptions"]]) -> Iterator["ScratchDumps"]:
    from nightfuse.internal.engine import scratch_store

    with ExitStack() as stack:
        with output.progress("reading") as advance:
            results = stack.enter_context(scratch_store.compact_to_scratch(dumps, advance))
        yield results


@contextmanager
def read_all(
    paths: Mapping[str, str],
    read_options_by_model: Mapping[str, "ReadOptions"],
    weightings: Mapping[str, "Weighting"],
    fusion: "Fusion",
) -> Iterator["ScratchDumps"]:
    """Every dump's lists, or an error that names each dump that was refused."""
    with read_each(
        {name: (path, read_options_by_model[name].for_fusion(fusion)) for name, path in paths.items()}
    ) as dumps:
        if refusals := dumps.find_unusable_dumps(weightings, fusion):
            raise NightfuseError(
                "\n".join(f"{name}: {options.spelled(error, name)}" for name, error in refusals.items())
            )
        for name, lists in dumps.lists.items():
            output.say(f"{name}: {lists.summary.row_counts_text}")
            if lists.bad_rows:
                with NamedTemporaryFile(prefix="nightfuse-bad-rows-", suffix=".jsonl", delete=False) as file:
                    file.write(dumps.store.read(lists.bad_rows))
                output.say(f"{name}: the bad rows are in {file.name}")
        yield dumps
