"""The quick suites that compare one live query, `export` and `retrieve` with the programs in `small_peers`.

The two sides take turns, so that a busy moment on the machine slows both.
"""

import json
import random
import shutil
import statistics
import string
import sys
import timeit
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

import yaml

import nightfuse
from benchmarks import Table
from benchmarks.measure import ROUNDS, measure
from benchmarks.night import NIGHT, Shape
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject
from benchmarks.small_peers import fuse_in_plain_python

_PEER_COMMAND = (sys.executable, "-m", "benchmarks.small_peers")
_LIVE_TURNS = 25
_HITS_PER_LIVE_TURN = 20_000
_PASSAGES = 50_000
_QUESTIONS = 5000
_VOCABULARY_SIZE = 50_000


def time_live_query(_root: Path, _shape: Shape) -> Table:
    """Time `nightfuse.fuse` on one query against a few lines of plain Python, in a warm process."""
    yield ["One live query, to a top 10", "`nightfuse.fuse`, ms", "Plain Python, ms", "Times its speed"]
    rng = random.Random(0)
    for length in (100, 1000, 10_000):
        lists = {}
        for model in "abcd":
            numbers = rng.sample(range(3 * length), length)
            lists[model] = [(f"doc{number}", 1 - position / length) for position, number in enumerate(numbers)]
        calls = _HITS_PER_LIVE_TURN // length
        ours, theirs = _take_turns(
            partial(timeit.timeit, partial(nightfuse.fuse, lists, top_k=10), number=calls),
            partial(timeit.timeit, partial(fuse_in_plain_python, lists, top_k=10), number=calls),
            _LIVE_TURNS,
        )
        yield _format_row(f"4 lists of {length:,} hits", 1000 * ours / calls, 1000 * theirs / calls)


def time_export(root: Path, shape: Shape) -> Table:
    """Time `export` in each format against Polars."""
    project = BenchProject(root / "night", shape)
    project.reset(engine="local")
    project.measure_run()
    yield [f"{project.read_manifest().rows:,} rows", "`export`, seconds", "Polars, seconds", "Times its speed"]
    for ending in ("trec", "jsonl", "csv", "parquet"):
        output = root / f"export.{ending}"
        ours, theirs = _take_turns(
            partial(_time_writing, output, *NIGHTFUSE_COMMAND, "export", "-c", project.config_path, "-o", output),
            partial(_time_writing, output, *_PEER_COMMAND, "export", output, *project.list_published_files()),
        )
        yield _format_row(f"`{ending}`", ours, theirs)


def time_retrieve(root: Path, _shape: Shape) -> Table:
    """Time `retrieve` with BM25 against bm25s used directly."""
    folder = root / "retrieve"
    write_retrieval_project(folder)

    def time_nightfuse() -> float:
        shutil.rmtree(folder / "dumps", ignore_errors=True)
        return _time_command(*NIGHTFUSE_COMMAND, "retrieve", "--night", NIGHT, "-c", folder / "nightfuse.yaml")

    peer_files = [folder / name for name in ("peer.parquet", "corpus.jsonl", "queries.jsonl")]
    ours, theirs = _take_turns(time_nightfuse, partial(_time_command, *_PEER_COMMAND, "retrieve", *peer_files))
    yield ["BM25, top 100", "`retrieve`, seconds", "bm25s, seconds", "Times its speed"]
    yield _format_row(f"{_PASSAGES:,} passages, {_QUESTIONS:,} questions", ours, theirs)


def write_retrieval_project(folder: Path) -> None:
    """Write a config, a corpus and questions. The words are made up, and their frequencies follow Zipf's law."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    words = ["the", "of", "and", "to", "in", "is", "for", "that"]
    words += ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 10))) for _ in range(_VOCABULARY_SIZE)]
    frequencies = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for name, count, length in (("corpus", _PASSAGES, 80), ("queries", _QUESTIONS, 8)):
        with (folder / f"{name}.jsonl").open("w") as file:
            for number in range(count):
                text = " ".join(rng.choices(words, cum_weights=frequencies, k=length)).capitalize() + "."
                file.write(json.dumps({"_id": f"{name[0]}{number}", "text": text}) + "\n")
    config = {
        "store": "store",
        "models": {"bm25": {"path": "dumps/{night}", "encoder": {"model": "bm25"}}},
        "texts": {"corpus": "corpus.jsonl", "queries": "queries.jsonl"},
    }
    (folder / "nightfuse.yaml").write_text(yaml.safe_dump(config))


def _time_command(*command: object) -> float:
    return measure(*command).seconds


def _time_writing(output: Path, *command: object) -> float:
    """Time a command, and delete the file that it wrote, so that no run pays for replacing another's."""
    seconds = _time_command(*command)
    output.unlink()
    return seconds


def _take_turns(ours: Callable[[], float], theirs: Callable[[], float], turns: int = ROUNDS) -> tuple[float, float]:
    """Call two functions in turn, and return the median of the seconds that each one reports."""
    seconds = [(ours(), theirs()) for _ in range(turns)]
    our_seconds, their_seconds = zip(*seconds, strict=True)
    return statistics.median(our_seconds), statistics.median(their_seconds)


def _format_row(name: str, ours: float, theirs: float) -> list[str]:
    return [name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}"]
