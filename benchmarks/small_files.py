"""The suites that compare nightfuse with Polars and DuckDB on many small files, on S3 and on a local disk.

As in `comparisons`, each program is timed as a whole process, and a peer's scores must agree with nightfuse's.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pyarrow import fs

from benchmarks import Table
from benchmarks.comparisons import measure_and_check_peer, require_same_scores
from benchmarks.measure import ROUNDS, Measurement, measure, pick_median
from benchmarks.night import NIGHT, Shape
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject
from benchmarks.slow_s3 import BUCKET, LoggedRequest, SlowS3, count_round_trips, running_s3

# By default, Polars reads only a few files ahead on a small machine. Four variables together raise that to as many as
# a task of nightfuse has in flight.
_TUNED_POLARS_REQUESTS = 64
_TUNED_POLARS_VARIABLES = [
    f"POLARS_{limit}={_TUNED_POLARS_REQUESTS}"
    for limit in ("CONCURRENCY_BUDGET", "MAX_CONCURRENT_SCANS", "NUM_READERS_PRE_INIT", "ROW_GROUP_PREFETCH_SIZE")
]
_TUNED_POLARS = f"Polars, with {_TUNED_POLARS_REQUESTS} requests at a time"
_FIRST_RUN = "`nightfuse run --engine local`"

_Observation = tuple[Measurement, list[LoggedRequest]]


def compare_on_s3(root: Path, shape: Shape) -> Table:
    """Time nightfuse and Polars on a tenth of the night in 2,000 files, with the dumps and the results on S3."""
    project = BenchProject(root / "s3", replace(shape, queries=shape.queries // 10, files=shape.queries // 50))
    models = {name: {"path": f"s3://{BUCKET}/{name}/{{night}}"} for name in project.shape.names}
    project.reset(store=f"s3://{BUCKET}/store", models=models, engine="local")

    observations: dict[str, list[_Observation]] = defaultdict(list)
    for round_number in range(ROUNDS):
        # Each round has a new server, and so begins with an empty store.
        with running_s3(project.root / "dumps") as s3:
            for label, observation in _observe_each_program(project, s3, check_scores=round_number == 0).items():
                observations[label].append(observation)

    medians = {label: pick_median([measurement for measurement, _ in rounds]) for label, rounds in observations.items()}
    title = f"{project.shape.files:,} files and {project.shape.rows:,} rows on S3"
    yield [title, "Seconds", "Peak GB", "Requests", "Round trips", "Times Polars's speed"]
    for label, median in medians.items():
        requests = next(requests for measurement, requests in observations[label] if measurement is median)
        yield [
            label,
            f"{median.seconds:.1f}",
            f"{median.peak_gb:.1f}",
            f"{len(requests):,}",
            f"{count_round_trips(requests):,}",
            f"{medians['Polars'].seconds / median.seconds:.2f}",
        ]


def _observe_each_program(project: BenchProject, s3: SlowS3, check_scores: bool) -> dict[str, _Observation]:
    """Fuse the night once in every way. DuckDB is left out, because it would have to download its S3 extension."""
    variables = [f"{name}={value}" for name, value in s3.environment.items()]

    def observe(*command: object, cwd: Path | None = None) -> _Observation:
        s3.take_requests()
        return measure("env", *variables, *command, cwd=cwd), s3.take_requests()

    run = [*NIGHTFUSE_COMMAND, "run", "--night", NIGHT]
    dumps = [f"s3://{BUCKET}/{name}/{NIGHT}" for name in project.shape.names]
    polars = [sys.executable, "-m", "benchmarks.peers", "Polars", f"s3://{BUCKET}/polars", *dumps]
    first_run = observe(*run, cwd=project.root)
    peers = {
        "Polars": observe(*polars),
        _TUNED_POLARS: observe(*_TUNED_POLARS_VARIABLES, *polars),
    }
    if check_scores:
        _require_same_scores_on_s3(s3)
    return {
        _FIRST_RUN: first_run,
        "The same again, with nothing to do": observe(*run, cwd=project.root),
        "The same again, with new weights": observe(*run, "--weight", "m0=2", cwd=project.root),
        **peers,
    }


def _require_same_scores_on_s3(s3: SlowS3) -> None:
    """Download the only release in the store and Polars's result, and compare them."""
    endpoint = s3.environment["AWS_ENDPOINT_URL"]
    bucket = fs.S3FileSystem(endpoint_override=endpoint, region=s3.environment["AWS_REGION"], anonymous=True)
    with TemporaryDirectory() as scratch:
        for name, prefix in {"nightfuse": f"store/fused/night={NIGHT}", "polars": "polars"}.items():
            Path(scratch, name).mkdir()
            fs.copy_files(f"{BUCKET}/{prefix}", f"{scratch}/{name}", source_filesystem=bucket)
        require_same_scores("Polars", [f"{scratch}/nightfuse/*.parquet"], [f"{scratch}/polars/*.parquet"])


def compare_tiny_files(root: Path, shape: Shape) -> Table:
    """Time nightfuse, Polars and DuckDB on a fifth of the night in 20,000 files on the local disk."""
    project = BenchProject(root / "tiny", replace(shape, queries=shape.queries // 5, files=shape.queries // 5))
    measurements: dict[str, list[Measurement]] = defaultdict(list)
    for round_number in range(ROUNDS):
        project.reset()
        measurements[_FIRST_RUN].append(project.measure_run("--engine", "local"))
        expected_files = project.list_published_files() if round_number == 0 else None
        for peer in ("DuckDB", "Polars"):
            measurements[peer].append(measure_and_check_peer(peer, project, expected_files))

    medians = {label: pick_median(rounds) for label, rounds in measurements.items()}
    fastest_peer_seconds = min(medians["DuckDB"].seconds, medians["Polars"].seconds)
    title = f"{project.shape.files:,} files and {project.shape.rows:,} rows"
    yield [title, "Seconds", "Peak GB", "Times the speed of Polars or DuckDB"]
    for label, median in medians.items():
        yield [label, f"{median.seconds:.1f}", f"{median.peak_gb:.1f}", f"{fastest_peer_seconds / median.seconds:.2f}"]
