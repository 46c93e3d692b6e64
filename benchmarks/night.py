"""A seeded synthetic night: models that partly agree on each query's documents, with text ids."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

NIGHT = "2026-01-01"
_CORPUS = 9_000_000
_ROWS_PER_STEP = 1_000_000


@dataclass(frozen=True)
class Shape:
    models: int = 4
    queries: int = 100_000
    hits: int = 100
    files: int = 1000
    format: str = "parquet"
    ranks: bool = True
    shuffled: bool = False
    id_prefix: str = "doc_"

    @property
    def rows(self) -> int:
        return self.models * self.queries * self.hits

    @property
    def names(self) -> list[str]:
        return [f"m{number}" for number in range(self.models)]


def _hits(shape: Shape, model: int, start: int, stop: int) -> pa.Table:
    """A model scores a pool of three times its depth: what is true for the query, plus its own noise."""
    pool = 3 * shape.hits
    truth = np.random.default_rng([0, start]).standard_normal((stop - start, pool), np.float32)
    scores = truth + np.random.default_rng([1 + model, start]).standard_normal(truth.shape, np.float32)
    best = np.argsort(-scores, axis=1)[:, : shape.hits]
    # Float32 scores tie now and then. Ties are spread, so that every engine numbers a score-only dump alike.
    ordered = np.take_along_axis(scores, best, axis=1).astype(np.float64) / 16 + 0.5
    ordered -= np.arange(shape.hits) * (0 if shape.ranks else 1e-9)
    queries = np.arange(start, stop)
    docs = (queries[:, None] * 7_368_787 + best * 2_750_159) % _CORPUS

    def text(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    table = pa.table(
        {
            "query_id": text("q", queries).take(np.repeat(np.arange(stop - start), shape.hits)),
            "doc_id": text(shape.id_prefix, docs.ravel()),
            "rank": np.tile(np.arange(1, shape.hits + 1, dtype=np.int32), stop - start),
            "score": ordered.ravel().astype(np.float32 if shape.ranks else np.float64),
        }
    )
    return table if shape.ranks else table.drop_columns("rank")


def _steps(shape: Shape, model: int) -> Iterator[pa.Table]:
    step = _ROWS_PER_STEP // shape.hits
    tables = (_hits(shape, model, start, min(start + step, shape.queries)) for start in range(0, shape.queries, step))
    if not shape.shuffled:
        return tables
    whole = pa.concat_tables(tables)
    return iter([whole.take(np.random.default_rng(model).permutation(len(whole)))])


def _write_text(table: pa.Table, path: Path, format: str) -> None:
    query, doc, rank, score = (column.combine_chunks().cast(pa.string()) for column in table.columns)
    parts = [query, " Q0 ", doc, " ", rank, " ", score, " run\n"]
    if format.startswith("jsonl"):
        parts = ['{"query_id":"', query, '","doc_id":"', doc, '","rank":', rank, ',"score":', score, "}\n"]
    lines = pc.binary_join_element_wise(*parts, "")
    with path.open("ab") as raw, pa.output_stream(raw, compression="gzip" if format.endswith(".gz") else None) as file:
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _write_model(shape: Shape, model: int, folder: Path) -> None:
    per_file = shape.queries * shape.hits // max(shape.files // shape.models, 1)
    written, writer = 0, None
    for table in _steps(shape, model):
        while len(table):
            part = table[: per_file - written % per_file]
            path = folder / f"part-{written // per_file:05}.{shape.format}"
            table, written = table[len(part) :], written + len(part)
            if shape.format != "parquet":
                _write_text(part, path, shape.format)
                continue
            writer = writer or pq.ParquetWriter(path, part.schema)
            writer.write_table(part)
            if written % per_file == 0:
                writer.close()
                writer = None
    if writer:
        writer.close()


def generate(shape: Shape, root: Path) -> dict[str, Path]:
    """Each model's folder under `root`. A night of the same shape that is there already is used again."""
    folders = {name: root / "dumps" / name / NIGHT for name in shape.names}
    stamp = root / "shape.json"
    if not stamp.exists() or json.loads(stamp.read_text()) != asdict(shape):
        stamp.unlink(missing_ok=True)
        shutil.rmtree(root / "dumps", ignore_errors=True)
        for model, folder in enumerate(folders.values()):
            folder.mkdir(parents=True)
            _write_model(shape, model, folder)
            (folder / "_SUCCESS").touch()
        stamp.write_text(json.dumps(asdict(shape)))
    return folders
