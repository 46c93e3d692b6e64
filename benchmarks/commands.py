"""The suite that times the commands other than `run`, on a small and on a large night."""

from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import Table
from benchmarks.measure import measure
from benchmarks.night import NIGHT, Shape, generate
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject

_SMALL_NIGHT = Shape(queries=100, files=4)
_MAX_JUDGED_QUERIES = 1000
_RELEVANT_PER_QUERY = 10


def time_commands(root: Path, shape: Shape) -> Table:
    """Time the commands that check, read, measure and change a published night, on a small and a large one."""
    small = _time_each_command(BenchProject(root / "small-night", _SMALL_NIGHT))
    large = _time_each_command(BenchProject(root / "night", shape))
    yield ["Seconds", f"{_SMALL_NIGHT.rows:,} rows", f"{shape.rows:,} rows"]
    for command in small:
        yield [f"`{command}`", f"{small[command]:.1f}", f"{large[command]:.1f}"]


def _time_each_command(project: BenchProject) -> dict[str, float]:
    """Publish the night twice, with different weights, and then run each command once."""
    project.reset(engine="local")
    project.measure_run()
    project.measure_run("--weight", "m0=2")
    qrels_path, query_id, doc_id = _write_judgements(project)
    arguments_by_command: dict[str, list[object]] = {
        "check": ["--night", NIGHT],
        "releases": [],
        "show": [query_id],
        "explain": [query_id],
        "diff": [],
        "evaluate": ["--qrels", qrels_path],
        "tune": ["--qrels", qrels_path],
        "verify": [],
        "block": [doc_id],
        "unblock": [doc_id],
        "rollback": ["--night", NIGHT],
        "vacuum": ["--keep-days", 0],
        "erase": ["--query", query_id, "--yes"],
    }
    return {
        command: measure(*NIGHTFUSE_COMMAND, command, *arguments, cwd=project.root).seconds
        for command, arguments in arguments_by_command.items()
    }


def _write_judgements(project: BenchProject) -> tuple[Path, str, str]:
    """Judge the top hits of one further model as relevant. Return the file, and its first query id and document id."""
    shape = project.shape
    with_judge = replace(shape, models=shape.models + 1, queries=min(shape.queries, _MAX_JUDGED_QUERIES), files=1)
    judge_folder = generate(with_judge, project.root / "judge")[with_judge.names[-1]]
    hits = pq.read_table(judge_folder, filters=[("rank", "<=", _RELEVANT_PER_QUERY)]).to_pylist()
    path = project.root / "qrels.txt"
    path.write_text("".join(f"{hit['query_id']} 0 {hit['doc_id']} 1\n" for hit in hits))
    return path, hits[0]["query_id"], hits[0]["doc_id"]
