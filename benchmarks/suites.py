"""The benchmark's parts. Each yields the rows of a table, its heading first, and compares only within itself."""

import json
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import NIGHTFUSE, Bench, require_agreement
from benchmarks.measure import Measured, measure
from benchmarks.night import NIGHT, Shape
from benchmarks.postgres import free_port
from nightfuse.engine.offer import LEAST_HEAP_MIB

Table = Iterator[list[str]]
_EVENT_LOG = {"enabled": "true", "compress": "false"}
_RELEASED = "ed7551e"
_COLUMNS = ["Seconds", "Without Spark's start", "Peak GB"]


def _cells(measured: Measured) -> list[str]:
    if measured.capped:
        return [f"stopped at {measured.seconds:.0f}", "", f"over {measured.peak / 1e9:.0f}"]
    return [f"{measured.seconds:.1f}", f"{measured.net:.1f}", f"{measured.peak / 1e9:.1f}"]


def night(root: Path, shape: Shape) -> Table:
    """The whole night, against every peer."""
    bench = Bench(root / "night", shape)
    results = {"`nightfuse run --engine local`": bench.run("--engine", "local")}
    results["The same again, with new weights"] = bench.run("--engine", "local", "--weight", "m0=2")
    bench.configure()
    results["`nightfuse run`"] = bench.run()
    ours = bench.published()
    results["`nightfuse run` again, with new weights"] = bench.run("--weight", "m0=2")
    out = bench.root / "fused.parquet"
    paths = [f"{name}={folder}" for name, folder in bench.folders.items()]
    results["`nightfuse fuse`, without Spark"] = measure(*NIGHTFUSE, "fuse", *paths, "-o", out)
    require_agreement("nightfuse fuse", ours, [str(out)])
    for name in ("nightfuse.spark.fuse", "textbook PySpark", "tuned PySpark", "DuckDB", "Polars"):
        results[name] = bench.peer(name, ours)
    yield [f"{shape.rows:,} rows", *_COLUMNS, "Times the textbook's speed"]
    for name, measured in results.items():
        yield [name, *_cells(measured), f"{results['textbook PySpark'].net / measured.net:.1f}"]


def released(root: Path, shape: Shape) -> Table:
    """The night on Spark, against version 0.1.0 from this checkout's history. The median of three, taken in turns."""
    bench, times = Bench(root / "night", shape), dict[str, list[Measured]]()
    with TemporaryDirectory() as old:
        archive = subprocess.run(["git", "archive", _RELEASED, "jobs"], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        for name, variables in 3 * [("0.1.0", [f"PYTHONPATH={old}/jobs"]), ("This version", [])]:
            bench.configure()
            command = ["env", *variables, *NIGHTFUSE, "run", "--night", NIGHT]
            times.setdefault(name, []).append(measure(*command, cwd=bench.root))
    medians = {name: sorted(runs, key=lambda run: run.seconds)[1] for name, runs in times.items()}
    yield [f"{shape.rows:,} rows on Spark", *_COLUMNS, "Times the time of 0.1.0"]
    for name, measured in medians.items():
        yield [name, *_cells(measured), f"{measured.seconds / medians['0.1.0'].seconds:.2f}"]


def audit(root: Path, shape: Shape) -> Table:
    """The checks of the models, against the whole night on the local engine."""
    from nightfuse.config.loading import load
    from nightfuse.release.screening import screen
    from nightfuse.stages.resolve_night import Request, plan
    from nightfuse.store.table import Snapshot

    bench = Bench(root / "night", shape)
    whole = bench.run("--engine", "local").seconds
    run = plan(load(bench.root / "nightfuse.yaml"), Request.checked({"night": NIGHT}, "bench"))
    snapshot = Snapshot(run.store)
    release = snapshot.current(run.night)
    assert release
    seconds = timeit.timeit(lambda: screen(run, release.voters, snapshot), number=1)
    yield [f"{shape.rows:,} rows", "Seconds", "Of the night"]
    yield ["`nightfuse run --engine local`", f"{whole:.2f}", "100%"]
    yield ["Its checks of the models", f"{seconds:.2f}", f"{seconds / whole:.1%}"]


def dag(root: Path, shape: Shape) -> Table:
    """The whole DAG run under a live scheduler, from its trigger to its end."""
    import httpx

    from nightfuse_airflow.local import LocalAirflow

    bench = Bench(root / "night", shape)
    bench.configure(schedule={"cron": None})
    airflow = LocalAirflow(bench.root / "nightfuse.yaml", free_port())
    yield [f"{shape.rows:,} rows, live scheduler", "Seconds", "In `compact`", "In `fuse`"]
    with airflow.serving(), httpx.Client(base_url=airflow.url, trust_env=False, timeout=60) as api:
        login = {"username": "admin", "password": json.loads(airflow.password_file.read_text())["admin"]}
        api.headers["Authorization"] = "Bearer " + api.post("/auth/token", json=login).json()["access_token"]
        runs = "/api/v2/dags/nightfuse_nightly/dagRuns"
        for name, conf in {"The whole DAG": {}, "The DAG again, with new weights": {"weight_m0": 2}}.items():
            began = time.monotonic()
            run = api.post(runs, json={"logical_date": None, "conf": {"night": NIGHT, **conf}}).json()
            while run["state"] not in ("success", "failed"):
                time.sleep(0.5)
                run = api.get(f"{runs}/{run['dag_run_id']}").json()
            if run["state"] == "failed":
                raise SystemExit(f"The DAG failed. See {airflow.home / 'logs'}.")
            seconds = time.monotonic() - began
            tasks = api.get(f"{runs}/{run['dag_run_id']}/taskInstances").json()["task_instances"]
            took = {task["task_id"]: task["duration"] for task in tasks}
            yield [name, f"{seconds:.1f}", f"{took['compact']:.1f}", f"{took['fuse']:.1f}"]


def large(root: Path, shape: Shape) -> Table:
    """Ten times the rows. It needs tens of GB of disk at the default size."""
    small = Bench(root / "night", shape).run()
    bench = Bench(root / "large", replace(shape, queries=10 * shape.queries, files=10 * shape.files))
    yield [f"{bench.shape.rows:,} rows", *_COLUMNS, "Times our time on a tenth"]
    ours = bench.run()
    yield ["`nightfuse run`", *_cells(ours), f"{ours.net / small.net:.1f}"]
    for name in ("DuckDB", "Polars"):
        yield [name, *_cells(bench.peer(name, bench.published())), ""]


def shapes(root: Path, shape: Shape) -> Table:
    """The shapes that users bring, each with half the night's rows."""
    base = replace(shape, queries=shape.queries // 2, files=shape.files // 2)
    variants: dict[str, tuple[Shape, dict]] = {
        "Parquet, as above": (base, {}),
        "`score_details` on": (base, {"score_details": True}),
        "Top 1,000 lists": (replace(base, queries=base.queries // 10, hits=1000), {}),
        "12 models": (replace(base, queries=base.queries // 3, models=12), {}),
        "Scores only": (replace(base, ranks=False), {}),
        "Rows in random order": (replace(base, shuffled=True), {}),
        "One file a model": (replace(base, files=base.models), {}),
        "One file in all": (replace(base, models=1, queries=4 * base.queries, files=1), {}),
        f"{base.queries:,} tiny files": (replace(base, files=base.queries), {}),
        "Gzipped TREC": (replace(base, format="trec.gz"), {}),
        "Gzipped JSON Lines": (replace(base, format="jsonl.gz"), {}),
    }
    yield [f"{base.rows:,} rows", *_COLUMNS, "Times the first row's time"]
    first = None
    for name, (variant, fusion) in variants.items():
        bench = Bench(root / "shape", variant)
        bench.configure(fusion=fusion)
        measured = bench.run()
        first = first or measured
        yield [name, *_cells(measured), f"{measured.net / first.net:.1f}"]


def memory(root: Path, shape: Shape) -> Table:
    """Planned against measured memory in MiB, on real executors."""
    yield ["Shape", "Rows", "Buckets", "Python, planned", "Python, peak", "Heap, planned", "Heap, peak", "Plan holds"]
    for name, variant in {
        "4 models, top 100": shape,
        "1 model, top 1,000, long ids": replace(
            shape, models=1, hits=1000, queries=shape.queries * 2 // 5, id_prefix="https://example.org/articles/2026/"
        ),
        "Rows in random order": replace(shape, shuffled=True),
    }.items():
        for share in (100, 10, 1):
            bench = Bench(
                root / "shape", replace(variant, queries=variant.queries // share, files=shape.files // share)
            )
            with TemporaryDirectory() as events:
                conf = {f"spark.eventLog.{key}": value for key, value in {**_EVENT_LOG, "dir": events}.items()}
                conf["spark.executor.metrics.pollingInterval"] = "100ms"
                bench.configure(spark={"master": "local-cluster[2,1,2048]", "conf": conf})
                bench.run()
                heap = _peak_heap(Path(events))
            jobs = list(bench.release().usage.values())
            python, plan = max(job.peak_python for job in jobs), jobs[0]
            planned_heap = plan.planned_heap or 0
            holds = python <= plan.planned_python <= 2 * python
            holds &= heap <= planned_heap <= max(2 * heap, LEAST_HEAP_MIB)
            figures = [bench.shape.rows, plan.buckets, plan.planned_python, python, planned_heap, heap]
            yield [name, *(f"{figure:,}" for figure in figures), "yes" if holds else "NO"]


def _peak_heap(events: Path) -> int:
    """The executors' highest, in MiB, as Spark's event log has it."""
    tasks = [json.loads(line) for path in events.rglob("events_*") for line in path.read_text().splitlines()]
    return (
        max(task["Task Executor Metrics"]["JVMHeapMemory"] for task in tasks if "Task Executor Metrics" in task) >> 20
    )


def ranx(root: Path, shape: Shape) -> Table:
    """`nightfuse fuse` against ranx, as whole processes. The first run of ranx, which compiles, is free."""
    bench = Bench(root / "ranx", replace(shape, queries=shape.queries // 10, files=shape.files // 10, ranks=False))
    inputs = {f"{bench.shape.rows:,} rows": list(bench.folders.values())}
    if trec := sorted((Path(__file__).parents[2] / "shared/data/trec-dl-2019/runs").glob("*")):
        inputs["The eight TREC DL 2019 runs"] = trec
    yield ["Input", "`nightfuse fuse`, seconds", "Peak GB", "ranx, seconds", "Peak GB", "Times ranx's speed"]
    for number, (name, paths) in enumerate(inputs.items()):
        out = bench.root / "fused.parquet"
        ours = measure(*NIGHTFUSE, "fuse", *(f"m{n}={path}" for n, path in enumerate(paths)), "-o", out)
        for _ in range(2):
            shutil.rmtree(bench.root / "peer", ignore_errors=True)
            theirs = measure(sys.executable, "-m", "benchmarks.peers", "ranx", bench.root / "peer", *paths)
        if number == 0:  # the TREC runs have tied scores, which ranx numbers afresh
            require_agreement("ranx", [str(out)], [str(bench.root / "peer/fused.parquet")])
        cells = [text for one in (ours, theirs) for text in (f"{one.seconds:.2f}", f"{one.peak / 1e9:.1f}")]
        yield [name, *cells, f"{theirs.seconds / ours.seconds:.1f}"]
