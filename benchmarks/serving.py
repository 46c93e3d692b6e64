"""The suites for a service that lives on the table."""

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

import psutil
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import FastAPI

import nightfuse
from benchmarks import postgres
from benchmarks.bench import NIGHTFUSE, Bench
from benchmarks.measure import measure
from benchmarks.night import Shape
from benchmarks.suites import Table
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.reader import Reader

_LOOKUPS, _CONNECTIONS, _REQUESTS = 20_000, 8, 4000
_SQL = "SELECT doc_id, rank, score FROM {} WHERE query_id = %s AND rank <= 10 ORDER BY rank"
empty = FastAPI()


@empty.get("/v1/top_k")
async def _nothing() -> dict:
    return {}


def serving(root: Path, shape: Shape) -> Table:
    """The reader against PostgreSQL, HTTP against an empty route, and `block` against fusing."""
    bench = Bench(root / "night", shape)
    bench.configure(engine="local")
    bench.run()
    queries = [f"q{number}" for number in random.Random(0).choices(range(shape.queries), k=_LOOKUPS)]
    yield [f"{bench.release().rows:,} published rows", "Measured", "Against", "Ratio"]
    yield from _lookups(bench, queries)
    yield from _over_http(bench, queries)
    for doc_id, prefix in ((nightfuse.open(bench.root / "store").top_k("q1")[0].doc_id, []), ("doc_11", ["--prefix"])):
        fusing = bench.run("--weight", f"m0={3 + len(prefix)}").seconds
        seconds = measure(*NIGHTFUSE, "block", doc_id, *prefix, cwd=bench.root).seconds
        name = "`block` of a prefix that is in every bucket" if prefix else "`block` of one document"
        yield [name, f"{seconds:.1f} s", f"fusing the night, {fusing:.1f} s", f"{seconds / fusing:.2f}"]


def _lookups(bench: Bench, queries: list[str]) -> Table:
    with (
        postgres.running() as server,
        psycopg.connect(server.url, autocommit=True) as database,
        _on_s3(bench) as copied,
    ):
        config = bench.root / "sink.yaml"
        config.write_text((bench.root / "nightfuse.yaml").read_text() + "sinks: {postgres: {url_variable: SINK}}\n")
        loading = measure("env", f"SINK={server.url}", *NIGHTFUSE, "sync", "-c", config).seconds
        database.execute("CREATE TABLE plain AS SELECT query_id, doc_id, rank, score FROM nightfuse_fused")
        database.execute("CREATE INDEX ON plain (query_id, rank); ANALYZE plain")
        database.execute("VACUUM plain")
        plain, view = _SQL.format("plain").encode(), _SQL.format("nightfuse_fused").encode()
        ways: dict[str, Callable[[str], list]] = {
            "plain": lambda query: database.execute(plain, [query], prepare=True).fetchall(),
            "`top_k`": nightfuse.open(bench.root / "store").top_k,
            "`top_k`, from a local copy of an S3 store": copied.top_k,
            "The same from the view `nightfuse_fused`": lambda query: database.execute(
                view, [query], prepare=True
            ).fetchall(),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for start in range(0, len(queries), 1000):  # in turns, so that a noisy moment hits all alike
            for name, way in ways.items():
                for query in queries[start : start + 1000]:
                    began, found = time.perf_counter(), way(query)
                    times[name].append(time.perf_counter() - began)
                if [getattr(hit, "doc_id", None) or hit[0] for hit in found] != [
                    row[0] for row in ways["plain"](query)
                ]:
                    raise SystemExit(f"{name} and PostgreSQL disagree.")
    theirs = statistics.median(times.pop("plain"))
    for name, ours in ((name, statistics.median(taken)) for name, taken in times.items()):
        yield [
            f"{name}, median",
            f"{1000 * ours:.3f} ms",
            f"a plain indexed query, {1000 * theirs:.3f} ms",
            f"{ours / theirs:.2f}",
        ]
    yield ["`nightfuse sync`", f"{loading:.1f} s", "", ""]


@contextmanager
def _on_s3(bench: Bench) -> Iterator[Reader]:
    """A reader with a copy of the store as moto held it. moto is gone by the time that it is asked."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := postgres.free_port(), verbose=False)
    access = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        patch.dict(os.environ, access, AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy"),
        TemporaryDirectory() as cache,
    ):
        server.start()
        try:
            s3 = boto3.client("s3", "us-east-1", endpoint_url=access["AWS_ENDPOINT_URL"])
            s3.create_bucket(Bucket="bench")
            for path in filter(Path.is_file, (bench.root / "store").rglob("*")):
                s3.put_object(Bucket="bench", Key=str(path.relative_to(bench.root)), Body=path.read_bytes())
            reader = nightfuse.open("s3://bench/store", cache=cache)
        finally:
            server.stop()
        yield reader


@contextmanager
def _listening(port: int, *command: str, cwd: Path | None = None) -> Iterator[psutil.Process]:
    with subprocess.Popen([*command, "--port", str(port)], cwd=cwd, stderr=subprocess.DEVNULL) as process:
        try:
            _seconds_until(lambda: _get(port, "q1") is not None)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _get(port: int, query: str) -> dict:
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/v1/top_k?query_id={query}") as reply:
        return json.load(reply)


def _seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while time.monotonic() < began + 120:
        with suppress(OSError):
            if condition():
                return time.monotonic() - began
        time.sleep(0.02)
    raise SystemExit("The server did not answer as it should.")


async def _load(port: int, queries: list[str]) -> list[float]:
    """Each connection sends its next request once it has the last one's reply."""
    times = []

    async def ask(share: list[str]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for query in share:
            began = time.perf_counter()
            writer.write(f"GET /v1/top_k?query_id={query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            times.append(time.perf_counter() - began)
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"The server answered {head!r}.")
        writer.close()

    await asyncio.gather(*(ask(queries[start::_CONNECTIONS]) for start in range(_CONNECTIONS)))
    return times


def _over_http(bench: Bench, queries: list[str]) -> Table:
    port, other = postgres.free_port(), postgres.free_port()
    uvicorn = (sys.executable, "-m", "uvicorn", "benchmarks.serving:empty", "--no-access-log", "--no-proxy-headers")
    with _listening(port, *NIGHTFUSE, "serve", cwd=bench.root) as server, _listening(other, *uvicorn):
        times: dict[int, list[float]] = {port: [], other: []}
        for start in range(0, len(queries), _REQUESTS):
            for each, taken in times.items():
                taken += asyncio.run(_load(each, queries[start : start + _REQUESTS]))
        for name, place in (("median", 49), ("p99", 98)):
            ours, theirs = (statistics.quantiles(taken, n=100)[place] for taken in times.values())
            cells = [f"{1000 * ours:.2f} ms", f"an empty route, {1000 * theirs:.2f} ms", f"{ours / theirs:.2f}"]
            yield [f"HTTP with {_CONNECTIONS} connections, {name}", *cells]
        bench.run("--weight", "m0=2")
        release = bench.release()
        _seconds_until(lambda: _get(port, "q1")["release_id"] == release.release_id)
        delay = time.time() - (Snapshot(Store(str(bench.root / "store"))).last_commit_id(release.night) or 0) / 1e9
        yield ["From a commit until HTTP serves it", f"{delay:.1f} s", "", ""]
        peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        yield ["The server's peak memory, through that change", f"{int(peak) * 1024 / 1e9:.2f} GB", "", ""]


def texts(root: Path, shape: Shape) -> Table:
    """A night whose hits are half a million chunks of 500 characters, with and without keeping their texts."""
    bench = Bench(root / "texts", replace(shape, queries=5000, files=100))
    bench.configure(engine="local")
    without = bench.run().seconds
    ids = pa.concat_tables(pq.read_table(path, columns=["doc_id"]) for path in bench.published())["doc_id"].unique()
    with (bench.root / "corpus.jsonl").open("w") as file:
        for doc_id in ids.to_pylist():
            file.write(json.dumps({"_id": doc_id, "text": random.Random(doc_id).randbytes(250).hex()}) + "\n")
    bench.configure(engine="local", texts={"corpus": "corpus.jsonl"})
    yield [f"{len(ids):,} chunks", "Seconds"]
    yield ["The night, without texts", f"{without:.1f}"]
    yield ["The night, keeping them", f"{bench.run().seconds:.1f}"]
    for name, corpus in (("from the release", None), ("from the corpus file", bench.root / "corpus.jsonl")):
        reader, began = nightfuse.open(bench.root / "store", corpus=corpus), time.monotonic()
        reader.top_k("q1", texts=True)
        yield [f"The first lookup with texts, {name}", f"{time.monotonic() - began:.2f}"]
