"""The suites that time what an application waits for: lookups, HTTP requests, takedowns and texts.

A time of a few microseconds says little without a baseline from the same machine. Lookups are therefore compared with
an indexed PostgreSQL table, and HTTP requests with a route that does nothing. The things compared take turns, so that a
busy moment on the machine slows them all.
"""

import asyncio
import json
import logging
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import FastAPI

import nightfuse
from benchmarks import Table, postgres
from benchmarks.measure import measure
from benchmarks.night import Shape
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject
from nightfuse.reader import Reader

_QUERY_COUNT = 20_000
_LOOKUPS_PER_TURN = 1000
_REQUESTS_PER_TURN = 4000
_HTTP_CONNECTIONS = 8
_SERVER_TIMEOUT_SECONDS = 120
_SERVER_POLL_SECONDS = 0.02

_TOP_10_SQL = "SELECT doc_id, rank, score FROM {} WHERE query_id = %s AND rank <= 10 ORDER BY rank"
BASELINE_LOOKUP = "a plain indexed query"

# This app is the baseline for `nightfuse serve`. Uvicorn imports it by name, in a process of its own.
empty_app = FastAPI()


@empty_app.get("/v1/top_k")
async def _reply_with_nothing() -> dict:
    return {}


def time_serving(root: Path, shape: Shape) -> Table:
    """Time lookups against PostgreSQL, HTTP against an empty route, and `block` against fusing the night."""
    project = BenchProject(root / "night", shape)
    project.reset(engine="local")
    project.measure_run()
    query_ids = [f"q{number}" for number in random.Random(0).choices(range(shape.queries), k=_QUERY_COUNT)]

    yield [f"{project.read_manifest().rows:,} published rows", "Measured", "Against", "Ratio"]
    yield from _compare_lookups(project, query_ids)
    yield from _compare_http(project, query_ids)

    top_doc_id = nightfuse.open(project.store_path).top_k("q1")[0].doc_id
    yield ["`block` of one document", *_compare_block(project, [top_doc_id], new_weight=3)]
    prefix_arguments = ["doc_11", "--prefix"]
    yield ["`block` of a prefix that is in every bucket", *_compare_block(project, prefix_arguments, new_weight=4)]


def _compare_block(project: BenchProject, block_arguments: list[str], new_weight: int) -> list[str]:
    """Return the cells that compare a block with a run. The weight must be new, or the run would not fuse again."""
    fuse_seconds = project.measure_run("--weight", f"m0={new_weight}").seconds
    block_seconds = measure(*NIGHTFUSE_COMMAND, "block", *block_arguments, cwd=project.root).seconds
    return [f"{block_seconds:.1f} s", f"fusing the night, {fuse_seconds:.1f} s", f"{block_seconds / fuse_seconds:.2f}"]


def _compare_lookups(project: BenchProject, query_ids: list[str]) -> Table:
    """Yield a row for each way to fetch a query's top 10, and one for loading the release into PostgreSQL."""
    with (
        postgres.running() as server,
        psycopg.connect(server.url, autocommit=True) as database,
        _open_reader_through_s3(project) as s3_reader,
    ):
        # The sink has a config of its own, so that the later runs and blocks do not sync.
        sink_config = project.root / "sink.yaml"
        sink_config.write_text(project.config_path.read_text() + "sinks: {postgres: {url_variable: SINK}}\n")
        sync_seconds = measure("env", f"SINK={server.url}", *NIGHTFUSE_COMMAND, "sync", "-c", sink_config).seconds

        database.execute("CREATE TABLE plain AS SELECT query_id, doc_id, rank, score FROM nightfuse_fused")
        database.execute("CREATE INDEX ON plain (query_id, rank); ANALYZE plain")
        database.execute("VACUUM plain")

        lookups = {
            BASELINE_LOOKUP: make_sql_lookup(database, _TOP_10_SQL.format("plain")),
            "`top_k`": nightfuse.open(project.store_path).top_k,
            "`top_k`, from a local copy of an S3 store": s3_reader.top_k,
            "The same from the view `nightfuse_fused`": make_sql_lookup(
                database, _TOP_10_SQL.format("nightfuse_fused")
            ),
        }
        median_seconds = time_lookups(lookups, query_ids)

    yield from compare_with_baseline(median_seconds)
    yield ["`nightfuse sync`", f"{sync_seconds:.1f} s", "", ""]


def compare_with_baseline(median_seconds: dict[str, float]) -> Table:
    """Yield a row for each result of `time_lookups` but the baseline."""
    baseline = median_seconds.pop(BASELINE_LOOKUP)
    for label, seconds in median_seconds.items():
        yield [
            f"{label}, median",
            f"{1000 * seconds:.3f} ms",
            f"{BASELINE_LOOKUP}, {1000 * baseline:.3f} ms",
            f"{seconds / baseline:.2f}",
        ]


def make_sql_lookup(database: psycopg.Connection, statement: str) -> Callable[[str], list]:
    """Return a function that fetches the rows for one value, with a prepared statement."""
    encoded = statement.encode()
    return lambda value: database.execute(encoded, [value], prepare=True).fetchall()


def time_lookups(lookups: dict[str, Callable[[str], list]], query_ids: list[str]) -> dict[str, float]:
    """Return each lookup's median time in seconds. The last result of each turn must match the baseline's."""
    timings: dict[str, list[float]] = {label: [] for label in lookups}
    for start in range(0, len(query_ids), _LOOKUPS_PER_TURN):
        for label, look_up in lookups.items():
            for query_id in query_ids[start : start + _LOOKUPS_PER_TURN]:
                started_at = time.perf_counter()
                hits = look_up(query_id)
                timings[label].append(time.perf_counter() - started_at)
            if _list_doc_ids(hits) != _list_doc_ids(lookups[BASELINE_LOOKUP](query_id)):
                raise SystemExit(f"{label} and PostgreSQL disagree on the query {query_id}.")
    return {label: statistics.median(seconds) for label, seconds in timings.items()}


def _list_doc_ids(hits: list) -> list[str]:
    """Return the document ids of a reader's hits, or of SQL rows whose first column is the id."""
    return [hit.doc_id if hasattr(hit, "doc_id") else hit[0] for hit in hits]


@contextmanager
def _open_reader_through_s3(project: BenchProject) -> Iterator[Reader]:
    """Upload the store to the S3 emulator moto, and yield a reader that has made a local copy from there.

    The emulator is stopped before the reader is yielded, so every lookup must be answered from the copy.
    """
    import boto3
    from moto.server import ThreadedMotoServer

    # The emulator's web server would otherwise log every request.
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = postgres.free_port()
    emulator = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
    }
    with patch.dict(os.environ, variables), TemporaryDirectory() as cache:
        emulator.start()
        try:
            s3 = boto3.client("s3", "us-east-1", endpoint_url=variables["AWS_ENDPOINT_URL"])
            s3.create_bucket(Bucket="bench")
            for path in project.store_path.rglob("*"):
                if path.is_file():
                    s3.put_object(Bucket="bench", Key=str(path.relative_to(project.root)), Body=path.read_bytes())
            reader = nightfuse.open("s3://bench/store", cache=cache)
        finally:
            emulator.stop()
        yield reader


def _compare_http(project: BenchProject, query_ids: list[str]) -> Table:
    """Yield the rows about `nightfuse serve`: its latency, how soon it serves a new release, and its peak memory."""
    port = postgres.free_port()
    baseline_port = postgres.free_port()
    uvicorn = (sys.executable, "-m", "uvicorn", "benchmarks.serving:empty_app", "--no-access-log", "--no-proxy-headers")
    with (
        _run_server(port, *NIGHTFUSE_COMMAND, "serve", cwd=project.root) as server,
        _run_server(baseline_port, *uvicorn),
    ):
        timings = []
        baseline_timings = []
        for start in range(0, len(query_ids), _REQUESTS_PER_TURN):
            turn = query_ids[start : start + _REQUESTS_PER_TURN]
            timings += asyncio.run(_time_requests(port, turn))
            baseline_timings += asyncio.run(_time_requests(baseline_port, turn))

        for label, percentile in (("median", 50), ("p99", 99)):
            seconds = statistics.quantiles(timings, n=100)[percentile - 1]
            baseline = statistics.quantiles(baseline_timings, n=100)[percentile - 1]
            yield [
                f"HTTP with {_HTTP_CONNECTIONS} connections, {label}",
                f"{1000 * seconds:.2f} ms",
                f"an empty route, {1000 * baseline:.2f} ms",
                f"{seconds / baseline:.2f}",
            ]

        yield ["From a commit until HTTP serves it", f"{_time_release_change(project, port):.1f} s", "", ""]
        yield ["The server's peak memory, through that change", f"{_read_peak_bytes(server.pid) / 1e9:.2f} GB", "", ""]


async def _time_requests(port: int, query_ids: list[str]) -> list[float]:
    """Request each query's top hits over several connections, and return the seconds that each request took.

    A connection sends its next request as soon as it has the previous reply. HTTP is written by hand, so that the
    overhead of a client library does not hide the server's time.
    """
    timings = []

    async def send_over_one_connection(own_query_ids: list[str]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for query_id in own_query_ids:
            started_at = time.perf_counter()
            writer.write(f"GET /v1/top_k?query_id={query_id} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            body_length = int(headers.partition(b"content-length: ")[2].partition(b"\r")[0])
            await reader.readexactly(body_length)
            timings.append(time.perf_counter() - started_at)
            if not headers.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"The server answered {headers!r}.")
        writer.close()

    shares = [query_ids[start::_HTTP_CONNECTIONS] for start in range(_HTTP_CONNECTIONS)]
    await asyncio.gather(*(send_over_one_connection(share) for share in shares))
    return timings


def _time_release_change(project: BenchProject, port: int) -> float:
    """Publish a new release, and return the seconds from its commit until the server answers from it."""
    project.measure_run("--weight", "m0=2")
    release = project.read_manifest()
    _wait_for_server(lambda: _fetch_top_k(port, "q1")["release_id"] == release.release_id)
    served_at = time.time()
    # A commit id is the time of the commit, in nanoseconds since the epoch.
    commit_id = project.open_snapshot().last_commit_id(release.night) or 0
    return served_at - commit_id / 1e9


def _read_peak_bytes(pid: int) -> int:
    """Return the highest resident size that a process has had, which Linux reports in KiB as `VmHWM`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@contextmanager
def _run_server(port: int, *command: str, cwd: Path | None = None) -> Iterator[subprocess.Popen]:
    """Start an HTTP server on a port, yield its process once it answers, and stop it afterwards."""
    with subprocess.Popen([*command, "--port", str(port)], cwd=cwd, stderr=subprocess.DEVNULL) as process:
        try:
            _wait_for_server(lambda: _fetch_top_k(port, "q1") is not None)
            yield process
        finally:
            process.terminate()


def _fetch_top_k(port: int, query_id: str) -> dict:
    opener_without_proxy = build_opener(ProxyHandler({}))
    with opener_without_proxy.open(f"http://127.0.0.1:{port}/v1/top_k?query_id={query_id}") as reply:
        return json.load(reply)


def _wait_for_server(is_ready: Callable[[], bool]) -> None:
    """Poll until `is_ready` returns True. A failed request means that the server is not ready yet."""
    deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if is_ready():
                return
        time.sleep(_SERVER_POLL_SECONDS)
    raise SystemExit(f"The server did not give the expected answer within {_SERVER_TIMEOUT_SECONDS} seconds.")


def time_texts(root: Path, shape: Shape) -> Table:
    """Time a night with and without storing half a million texts, and the first lookup that needs them."""
    # With 100 published hits for each query, 5,000 queries list about half a million documents.
    project = BenchProject(root / "texts", replace(shape, queries=5000, files=100))
    project.reset(engine="local")
    seconds_without_texts = project.measure_run().seconds
    corpus_path = project.root / "corpus.jsonl"
    text_count = write_corpus(project, corpus_path)
    project.reset(engine="local", texts={"corpus": corpus_path.name})

    yield [f"{text_count:,} chunks", "Seconds"]
    yield ["The night, without texts", f"{seconds_without_texts:.1f}"]
    yield ["The night, storing the texts", f"{project.measure_run().seconds:.1f}"]
    for label, corpus in (("from the release", None), ("from the corpus file", corpus_path)):
        reader = nightfuse.open(project.store_path, corpus=corpus)
        started_at = time.monotonic()
        reader.top_k("q1", texts=True)
        yield [f"The first lookup with texts, {label}", f"{time.monotonic() - started_at:.2f}"]


def write_corpus(project: BenchProject, corpus_path: Path) -> int:
    """Write 500 random characters for each document of the live release, and return the number of documents."""
    published = pa.concat_tables(pq.read_table(path, columns=["doc_id"]) for path in project.list_published_files())
    doc_ids = published["doc_id"].unique().to_pylist()
    with corpus_path.open("w") as file:
        for doc_id in doc_ids:
            text = random.Random(doc_id).randbytes(250).hex()
            file.write(json.dumps({"_id": doc_id, "text": text}) + "\n")
    return len(doc_ids)
