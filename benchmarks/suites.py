"""The benchmark's parts. Each yields the rows of a table, its heading first, and compares only within itself."""

import json
import shutil
import statistics
import sys
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import nightfuse
from benchmarks.bench import NIGHTFUSE, Bench, require_agreement
from benchmarks.measure import Measured, measure
from benchmarks.night import NIGHT, Shape
from benchmarks.postgres import free_port
from nightfuse.internal.engine.resources import MIN_HEAP_MIB

Table = Iterator[list[str]]
_EVENT_LOG = {"enabled": "true", "compress": "false"}
_ROUNDS, _CLUSTER = 3, "local-cluster[2,1,2048]"
_LIVE = """
import timeit, nightfuse
lists = {str(n): [(f"doc{(hit + 20 * n) % 300}", 1 - hit / 200) for hit in range(100)] for n in range(4)}
print(min(timeit.repeat(lambda: nightfuse.fuse(lists), number=100, repeat=7)) * 10)
"""
_COLUMNS = ["Seconds", "Without Spark's start", "Peak GB"]


def _cells(measured: Measured) -> list[str]:
    if measured.capped:
        return [f"stopped at {measured.seconds:.0f}", "", f"over {measured.peak / 1e9:.0f}"]
    return [f"{measured.seconds:.1f}", f"{measured.net:.1f}", f"{measured.peak / 1e9:.1f}"]


def _median(runs: list[Measured]) -> Measured:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def _mib(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*') if path.is_file()) >> 20:,}"


def _round(bench: Bench) -> dict[str, Measured]:
    bench.configure()
    results = {"`nightfuse run --engine local`": bench.run("--engine", "local")}
    results["The same again, with new weights"] = bench.run("--engine", "local", "--weight", "m0=2")
    bench.configure()
    with TemporaryDirectory() as empty:
        command = ["env", f"XDG_CACHE_HOME={empty}", *NIGHTFUSE, "run", "--night", NIGHT]
        results["`nightfuse run`, without the class archive"] = measure(*command, cwd=bench.root)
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
    return results


def night(root: Path, shape: Shape) -> Table:
    """The whole night, against every peer."""
    bench = Bench(root / "night", shape)
    rounds = [_round(bench) for _ in range(_ROUNDS)]
    results = {name: _median([each[name] for each in rounds]) for name in rounds[0]}
    peers = results["textbook PySpark"].seconds, min(results[name].seconds for name in ("DuckDB", "Polars"))
    yield [f"{shape.rows:,} rows", *_COLUMNS, "Times the textbook's speed", "Times that of Polars or DuckDB"]
    for name, measured in results.items():
        yield [name, *_cells(measured), *(f"{peer / measured.seconds:.2f}" for peer in peers)]


def sizes(root: Path, shape: Shape) -> Table:
    """What a night takes on the disk."""
    bench = Bench(root / "night", shape)
    bench.run("--engine", "local")
    measure(sys.executable, "-m", "benchmarks.peers", "Polars", bench.root / "polars", *bench.folders.values())
    yield [f"{shape.rows:,} rows", "The dumps", "The lists", "The table", "Polars's table"]
    yield ["MiB", *(_mib(bench.root / folder) for folder in ("dumps", "store/lists", "store/fused", "polars"))]
    shutil.rmtree(bench.root / "polars")


def live(root: Path, shape: Shape) -> Table:
    """One query through `nightfuse.fuse` in a warm process."""
    times = [float(measure(sys.executable, "-c", _LIVE).output) for _ in range(_ROUNDS)]
    yield ["One live query", "Milliseconds"]
    yield ["4 lists of 100 hits", f"{statistics.median(times):.2f}"]


def audit(root: Path, shape: Shape) -> Table:
    """The checks of the models, against the whole night on the local engine."""
    from nightfuse.internal.audit.model_checks import run_model_checks
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.stages.resolve_night import RunRequest, plan
    from nightfuse.internal.store.table import Snapshot

    bench = Bench(root / "night", shape)
    whole = bench.run("--engine", "local").seconds
    run = plan(load_config(bench.root / "nightfuse.yaml"), RunRequest.parse({"night": NIGHT}, "bench"))
    snapshot = Snapshot(run.store)
    release = snapshot.current_release(run.night)
    assert release
    seconds = timeit.timeit(lambda: run_model_checks(run, release.input_lists, snapshot), number=1)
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
    with airflow.start_services(), httpx.Client(base_url=airflow.url, trust_env=False, timeout=60) as api:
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
    bench = Bench(root / "large", replace(shape, queries=10 * shape.queries, files=10 * shape.files))
    runs = dict[str, list[Measured]]()
    for number in range(_ROUNDS):
        bench.configure()
        runs.setdefault("`nightfuse run`", []).append(bench.run())
        for name in ("DuckDB", "Polars"):
            if not (number and runs[name][0].capped):
                runs.setdefault(name, []).append(bench.peer(name, [] if number else bench.published()))
    results = {name: _median(each) for name, each in runs.items()}
    yield [f"{bench.shape.rows:,} rows", *_COLUMNS, "Times DuckDB's speed"]
    for name, one in results.items():
        yield [name, *_cells(one), "" if one.capped else f"{results['DuckDB'].seconds / one.seconds:.2f}"]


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
    yield [f"{base.rows:,} rows", "Seconds on Spark", "On the local engine", "Times the first row's time there"]
    first = None
    for name, (variant, fusion) in variants.items():
        bench = Bench(root / "shape", variant)
        bench.configure(fusion=fusion)
        measured = bench.run()
        bench.configure(fusion=fusion, engine="local")
        local = bench.run()
        first = first or local
        yield [name, *(f"{one.seconds:.1f}" for one in (measured, local)), f"{local.seconds / first.seconds:.1f}"]


def memory(root: Path, shape: Shape) -> Table:
    """Planned against measured memory in MiB, on real executors."""
    yield [
        "Shape",
        "Rows",
        "Buckets",
        "Python, planned",
        "Python, peak",
        "With compiling",
        "Heap, planned",
        "Heap, peak",
        "Plan holds",
    ]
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
            with TemporaryDirectory() as fresh:
                package = Path(nightfuse.__file__).parent
                shutil.copytree(package, Path(fresh, "nightfuse"), ignore=shutil.ignore_patterns("*.o"))
                conf = {f"spark.executorEnv.{name}": fresh for name in ("PYTHONPATH", "XDG_CACHE_HOME")}
                bench.configure(spark={"master": _CLUSTER, "conf": conf})
                bench.run()
                cold = max(job.peak_python for job in bench.release().usage.values())
            with TemporaryDirectory() as events:
                conf = {f"spark.eventLog.{key}": value for key, value in {**_EVENT_LOG, "dir": events}.items()}
                conf["spark.executor.metrics.pollingInterval"] = "100ms"
                bench.configure(spark={"master": _CLUSTER, "conf": conf})
                bench.run()
                heap = _peak_heap(Path(events))
            jobs = list(bench.release().usage.values())
            python, plan = max(job.peak_python for job in jobs), jobs[0]
            planned_heap = plan.planned_heap or 0
            holds = max(python, cold) <= plan.planned_python <= 2 * python
            holds &= heap <= planned_heap <= max(2 * heap, MIN_HEAP_MIB)
            figures = [bench.shape.rows, plan.buckets, plan.planned_python, python, cold, planned_heap, heap]
            yield [name, *(f"{figure:,}" for figure in figures), "yes" if holds else "NO"]


def _peak_heap(events: Path) -> int:
    """The executors' highest, in MiB, as Spark's event log has it."""
    tasks = [json.loads(line) for path in events.rglob("events_*") for line in path.read_text().splitlines()]
    return (
        max(task["Task Executor Metrics"]["JVMHeapMemory"] for task in tasks if "Task Executor Metrics" in task) >> 20
    )


def ranx(root: Path, shape: Shape) -> Table:
    """`nightfuse fuse` against ranx, as whole processes. The median leaves out the run in which ranx compiles."""
    bench = Bench(root / "ranx", replace(shape, queries=shape.queries // 10, files=shape.files // 10, ranks=False))
    inputs = {f"{bench.shape.rows:,} rows": list(bench.folders.values())}
    if trec := sorted((Path(__file__).parents[2] / "shared/data/trec-dl-2019/runs").glob("*")):
        inputs["The eight TREC DL 2019 runs"] = trec
    yield ["Input", "`nightfuse fuse`, seconds", "Peak GB", "ranx, seconds", "Peak GB", "Times ranx's speed"]
    for number, (name, paths) in enumerate(inputs.items()):
        out = bench.root / "fused.parquet"
        named, rounds = [f"m{n}={path}" for n, path in enumerate(paths)], []
        for _ in range(_ROUNDS):
            shutil.rmtree(bench.root / "peer", ignore_errors=True)
            peer = measure(sys.executable, "-m", "benchmarks.peers", "ranx", bench.root / "peer", *paths)
            rounds.append((measure(*NIGHTFUSE, "fuse", *named, "-o", out), peer))
        ours, theirs = (_median(list(runs)) for runs in zip(*rounds, strict=True))
        if number == 0:  # the TREC runs have tied scores, which ranx numbers afresh
            require_agreement("ranx", [str(out)], [str(bench.root / "peer/fused.parquet")])
        cells = [text for one in (ours, theirs) for text in (f"{one.seconds:.2f}", f"{one.peak / 1e9:.1f}")]
        yield [name, *cells, f"{theirs.seconds / ours.seconds:.1f}"]
