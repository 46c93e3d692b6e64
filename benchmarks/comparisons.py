"""The suites that compare nightfuse with its peers, which are the programs in `benchmarks.peers`.

Each program is timed as a whole process, from the raw dumps to a written result. A fast wrong answer must not count,
so the benchmark stops if a peer's scores differ from nightfuse's.
"""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks import Table
from benchmarks.measure import ROUNDS, Measurement, measure, pick_median
from benchmarks.night import NIGHT, Shape
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject

_TIME_AND_MEMORY_HEADINGS = ["Seconds", "Without Spark's start", "Peak GB"]
# These public runs are not part of the repository. Their row is left out if the folder does not exist.
_TREC_RUNS_FOLDER = Path(__file__).parents[2] / "shared/data/trec-dl-2019/runs"
# Peers add up a document's scores in any order, so their last digits can differ from nightfuse's.
_SCORE_TOLERANCE = 1e-12


def compare_whole_night(root: Path, shape: Shape) -> Table:
    """Time one night with nightfuse, PySpark, DuckDB and Polars."""
    project = BenchProject(root / "night", shape)
    rounds = [_measure_each_program(project) for _ in range(ROUNDS)]
    medians = {label: pick_median([results[label] for results in rounds]) for label in rounds[0]}
    textbook_seconds = medians["textbook PySpark"].seconds
    tuned_seconds = medians["tuned PySpark"].seconds
    fastest_library_seconds = min(medians["DuckDB"].seconds, medians["Polars"].seconds)

    speed_headings = ["Times the textbook's speed", "Times the tuned job's", "Times that of Polars or DuckDB"]
    yield [f"{shape.rows:,} rows", *_TIME_AND_MEMORY_HEADINGS, *speed_headings]
    for label, median in medians.items():
        yield [
            label,
            *_format_time_and_memory(median),
            f"{textbook_seconds / median.seconds:.2f}",
            f"{tuned_seconds / median.seconds:.2f}",
            f"{fastest_library_seconds / median.seconds:.2f}",
        ]


def _measure_each_program(project: BenchProject) -> dict[str, Measurement]:
    """Fuse the night once in every way, and return the measurements by the label of their row."""
    results = {}

    project.reset()
    results["`nightfuse run --engine local`"] = project.measure_run("--engine", "local")
    results["The same again, with new weights"] = project.measure_run("--engine", "local", "--weight", "m0=2")

    # An empty cache folder hides the archive of Spark's classes that `nightfuse warm` made. The peers have none either.
    project.reset()
    with TemporaryDirectory() as empty_cache:
        command = ["env", f"XDG_CACHE_HOME={empty_cache}", *NIGHTFUSE_COMMAND, "run", "--night", NIGHT]
        results["`nightfuse run`, without the class archive"] = measure(*command, cwd=project.root)

    project.reset()
    results["`nightfuse run`"] = project.measure_run()
    # The other programs weight all models equally, so they are compared with this release and not with the next.
    expected_files = project.list_published_files()
    results["`nightfuse run` again, with new weights"] = project.measure_run("--weight", "m0=2")

    fused_file = project.root / "fused.parquet"
    results["`nightfuse fuse`, without Spark"] = _measure_fuse_command(fused_file, project.dump_folders.values())
    require_same_scores("nightfuse fuse", expected_files, [str(fused_file)])

    spark_functions = ("nightfuse.spark.fuse, given paths", "nightfuse.spark.fuse, given DataFrames")
    for peer in (*spark_functions, "textbook PySpark", "tuned PySpark", "DuckDB", "Polars"):
        results[peer] = measure_and_check_peer(peer, project, expected_files)
    return results


def compare_local_engine(root: Path, shape: Shape) -> Table:
    """Time the local engine, DuckDB and Polars on Parquet, on rows in random order and on gzipped JSON Lines."""
    half = replace(shape, queries=shape.queries // 2, files=shape.files // 2)
    variants = {
        "Parquet": ("night", shape),
        "Rows in random order": ("shuffled", replace(half, shuffled=True)),
        "Gzipped JSON Lines": ("json", replace(half, format="jsonl.gz")),
    }
    yield ["Input", "Rows", "`nightfuse run --engine local`, seconds", "DuckDB", "Polars", "Times the faster's speed"]
    for label, (folder, variant) in variants.items():
        project = BenchProject(root / folder, variant)
        measurements: dict[str, list[Measurement]] = defaultdict(list)
        for round_number in range(ROUNDS):
            project.reset()
            measurements["nightfuse"].append(project.measure_run("--engine", "local"))
            # Comparing the scores takes as long as fusing them, so only the first round does it.
            expected_files = project.list_published_files() if round_number == 0 else None
            for peer in ("DuckDB", "Polars"):
                measurements[peer].append(measure_and_check_peer(peer, project, expected_files))
        seconds = [pick_median(rounds).seconds for rounds in measurements.values()]
        speed = min(seconds[1:]) / seconds[0]
        yield [label, f"{variant.rows:,}", *(f"{value:.1f}" for value in seconds), f"{speed:.2f}"]


def compare_disk_sizes(root: Path, shape: Shape) -> Table:
    """Measure the size on disk of a night's dumps, its compacted lists, its table and Polars's result."""
    project = BenchProject(root / "night", shape)
    project.measure_run("--engine", "local")
    polars_folder = project.root / "polars"
    _measure_peer("Polars", polars_folder, project.dump_folders.values())

    folders = [project.root / "dumps", project.store_path / "lists", project.store_path / "fused", polars_folder]
    yield [f"{shape.rows:,} rows", "The dumps", "The lists", "The table", "Polars's table"]
    yield ["MiB", *(f"{_count_bytes(folder) >> 20:,}" for folder in folders)]
    shutil.rmtree(polars_folder)


def compare_large_night(root: Path, shape: Shape) -> Table:
    """Time a night with ten times the rows, which needs tens of GB of disk at the default size."""
    project = BenchProject(root / "large", replace(shape, queries=10 * shape.queries, files=10 * shape.files))
    # One round takes many minutes, so there is no second one.
    measurements = {"`nightfuse run --engine local`": project.measure_run("--engine", "local")}
    project.reset()
    measurements["`nightfuse run`"] = project.measure_run()
    for peer in ("DuckDB", "Polars"):
        measurements[peer] = measure_and_check_peer(peer, project, project.list_published_files())

    yield [f"{project.shape.rows:,} rows", *_TIME_AND_MEMORY_HEADINGS, "Times DuckDB's speed"]
    for label, measurement in measurements.items():
        speed = "" if measurement.was_stopped else f"{measurements['DuckDB'].seconds / measurement.seconds:.2f}"
        yield [label, *_format_time_and_memory(measurement), speed]


def compare_with_ranx(root: Path, shape: Shape) -> Table:
    """Time `nightfuse fuse` and ranx on a tenth of the night, and on real TREC runs."""
    # The dumps have no rank column, because ranx orders hits by score alone.
    small_shape = replace(shape, queries=shape.queries // 10, files=shape.files // 10, ranks=False)
    project = BenchProject(root / "ranx", small_shape)
    yield ["Input", "`nightfuse fuse`, seconds", "Peak GB", "ranx, seconds", "Peak GB", "Times ranx's speed"]

    generated_dumps = list(project.dump_folders.values())
    yield [f"{small_shape.rows:,} rows", *_measure_against_ranx(project.root, generated_dumps, check_scores=True)]

    trec_runs = sorted(_TREC_RUNS_FOLDER.glob("*"))
    if trec_runs:
        # These runs have tied scores, which ranx ranks in its own order. Its fused scores are therefore different.
        yield ["The eight TREC DL 2019 runs", *_measure_against_ranx(project.root, trec_runs, check_scores=False)]


def _measure_against_ranx(folder: Path, dumps: list[Path], check_scores: bool) -> list[str]:
    """Return the cells of one row of the ranx table. The median leaves out the round in which ranx compiles."""
    fused_file = folder / "fused.parquet"
    ranx_folder = folder / "peer"
    nightfuse_rounds = []
    ranx_rounds = []
    for _ in range(ROUNDS):
        shutil.rmtree(ranx_folder, ignore_errors=True)
        ranx_rounds.append(_measure_peer("ranx", ranx_folder, dumps))
        nightfuse_rounds.append(_measure_fuse_command(fused_file, dumps))
    if check_scores:
        require_same_scores("ranx", [str(fused_file)], [str(ranx_folder / "fused.parquet")])

    nightfuse = pick_median(nightfuse_rounds)
    ranx = pick_median(ranx_rounds)
    return [
        f"{nightfuse.seconds:.2f}",
        f"{nightfuse.peak_gb:.1f}",
        f"{ranx.seconds:.2f}",
        f"{ranx.peak_gb:.1f}",
        f"{ranx.seconds / nightfuse.seconds:.1f}",
    ]


def _measure_fuse_command(output_file: Path, dumps: Iterable[Path]) -> Measurement:
    named_dumps = [f"m{number}={dump}" for number, dump in enumerate(dumps)]
    return measure(*NIGHTFUSE_COMMAND, "fuse", *named_dumps, "-o", output_file)


def _measure_peer(peer: str, output_folder: Path, dumps: Iterable[Path]) -> Measurement:
    return measure(sys.executable, "-m", "benchmarks.peers", peer, output_folder, *dumps)


def measure_and_check_peer(peer: str, project: BenchProject, expected_files: list[str] | None) -> Measurement:
    """Measure a peer on the project's night, compare its result with any `expected_files`, and delete the result."""
    output_folder = project.root / "peer"
    shutil.rmtree(output_folder, ignore_errors=True)
    measurement = _measure_peer(peer, output_folder, project.dump_folders.values())
    if expected_files and not measurement.was_stopped:
        require_same_scores(peer, expected_files, [f"{output_folder}/*.parquet"])
    shutil.rmtree(output_folder, ignore_errors=True)
    return measurement


def require_same_scores(program: str, expected_files: list[str], actual_files: list[str]) -> None:
    """Stop the benchmark unless two results have the same score at every rank, and for every document in both.

    The documents at each rank are not compared. A difference in the last digit of a score can reorder tied documents,
    and can change which of them is the last to be listed.
    """

    def count_differences(join_type: str, column: str) -> int:
        return duckdb.execute(f"""
            SELECT count(*)
            FROM read_parquet({expected_files}) expected
            {join_type} JOIN read_parquet({actual_files}) actual USING (query_id, {column})
            WHERE NOT coalesce(abs(expected.score - actual.score) < {_SCORE_TOLERANCE}, false)
        """).fetchall()[0][0]

    differences = count_differences("FULL", "rank") + count_differences("INNER", "doc_id")
    if differences:
        raise SystemExit(f"{program} and nightfuse disagree on {differences:,} rows.")


def _format_time_and_memory(measurement: Measurement) -> list[str]:
    """Return the cells that go under `_TIME_AND_MEMORY_HEADINGS`."""
    if measurement.was_stopped:
        return [f"stopped at {measurement.seconds:.0f}", "", f"over {measurement.peak_gb:.0f}"]
    working_seconds = measurement.seconds - measurement.spark_start_seconds
    return [f"{measurement.seconds:.1f}", f"{working_seconds:.1f}", f"{measurement.peak_gb:.1f}"]


def _count_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
