"""Generate the dumps of a synthetic night. The same shape always gives the same rows.

Each query has a pool of candidate documents, and each candidate has a true relevance. A model adds its own noise to
that relevance and lists the best candidates. The models therefore agree in part, as real retrievers do. Query and
document ids are text, such as `q17` and `doc_4711`.
"""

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

_CORPUS_SIZE = 9_000_000
_CANDIDATES_PER_HIT = 3
# These multipliers scatter the candidates over the corpus. They share no factor with its size, so a query's candidates
# are all different documents.
_QUERY_STRIDE = 7_368_787
_CANDIDATE_STRIDE = 2_750_159
# Rows are generated in batches, so that a night can be larger than the machine's memory.
_ROWS_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class Shape:
    """The size and layout of a night.

    Attributes:
        models: The number of models.
        queries: The number of queries. Every model has a list for each of them.
        hits: The number of hits in each list.
        files: The number of files of all models together. Each model gets at least one.
        format: The files' extension, which is `parquet`, `trec` or `jsonl`. The last two can end in `.gz`.
        ranks: Whether the dumps have a rank column as well as scores. The text formats need it.
        shuffled: Whether each model's rows are in random order, instead of by query and rank.
        id_prefix: The text before the number in each document id.
    """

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
        """The number of hits in the whole night."""
        return self.models * self.queries * self.hits

    @property
    def names(self) -> list[str]:
        """The models' names, which are `m0`, `m1` and so on."""
        return [f"m{number}" for number in range(self.models)]


def generate(shape: Shape, root: Path) -> dict[str, Path]:
    """Write a night's dumps to `root/dumps`, unless that folder already holds a night of the same shape.

    Returns:
        The folder of each model's dump, by the model's name.
    """
    folders = {name: root / "dumps" / name / NIGHT for name in shape.names}
    shape_file = root / "shape.json"
    if shape_file.exists() and json.loads(shape_file.read_text()) == asdict(shape):
        return folders

    # The shape file is removed first and written last, so that a half-written night is never used again.
    shape_file.unlink(missing_ok=True)
    shutil.rmtree(root / "dumps", ignore_errors=True)
    for model_number, folder in enumerate(folders.values()):
        folder.mkdir(parents=True)
        _write_dump(shape, model_number, folder)
        (folder / "_SUCCESS").touch()
    shape_file.write_text(json.dumps(asdict(shape)))
    return folders


def _write_dump(shape: Shape, model_number: int, folder: Path) -> None:
    """Write one model's rows to files of equal length. A batch can span files, and a file can span batches."""
    file_count = max(shape.files // shape.models, 1)
    rows_per_file = shape.queries * shape.hits // file_count
    rows_written = 0
    parquet_writer = None
    for remaining in _generate_batches(shape, model_number):
        while len(remaining):
            file_number, rows_in_file = divmod(rows_written, rows_per_file)
            path = folder / f"part-{file_number:05}.{shape.format}"
            rows = remaining[: rows_per_file - rows_in_file]
            remaining = remaining[len(rows) :]
            rows_written += len(rows)

            if shape.format != "parquet":
                append_as_text(rows, path, shape.format)
                continue
            if parquet_writer is None:
                parquet_writer = pq.ParquetWriter(path, rows.schema)
            parquet_writer.write_table(rows)
            if rows_written % rows_per_file == 0:
                parquet_writer.close()
                parquet_writer = None
    if parquet_writer is not None:
        parquet_writer.close()


def _generate_batches(shape: Shape, model_number: int) -> Iterator[pa.Table]:
    """Return one model's rows in batches. Shuffled rows come as one batch, since they are mixed across the dump."""
    queries_per_batch = _ROWS_PER_BATCH // shape.hits
    batches = (
        _generate_hits(shape, model_number, start, min(start + queries_per_batch, shape.queries))
        for start in range(0, shape.queries, queries_per_batch)
    )
    if not shape.shuffled:
        return batches
    all_rows = pa.concat_tables(batches)
    random_order = np.random.default_rng(model_number).permutation(len(all_rows))
    return iter([all_rows.take(random_order)])


def _generate_hits(shape: Shape, model_number: int, start: int, stop: int) -> pa.Table:
    """Return one model's hits for the queries numbered from `start` up to `stop`, ordered by query and rank."""
    query_numbers = np.arange(start, stop)
    query_count = len(query_numbers)

    # The seed of the relevance is the same for all models, and the seed of the noise is not.
    pool_shape = (query_count, _CANDIDATES_PER_HIT * shape.hits)
    relevance = np.random.default_rng([0, start]).standard_normal(pool_shape, np.float32)
    noise = np.random.default_rng([1 + model_number, start]).standard_normal(pool_shape, np.float32)
    candidate_scores = relevance + noise
    best_candidates = np.argsort(-candidate_scores, axis=1)[:, : shape.hits]
    doc_numbers = (query_numbers[:, None] * _QUERY_STRIDE + best_candidates * _CANDIDATE_STRIDE) % _CORPUS_SIZE

    # The scores are scaled to lie roughly between 0 and 1, like similarities.
    scores = np.take_along_axis(candidate_scores, best_candidates, axis=1).astype(np.float64) / 16 + 0.5
    if shape.ranks:
        scores = scores.astype(np.float32)
    else:
        # Float32 scores sometimes tie. Separating them makes every program derive the same ranks from the scores.
        scores -= np.arange(shape.hits) * 1e-9

    table = pa.table(
        {
            "query_id": _format_ids("q", query_numbers).take(np.repeat(np.arange(query_count), shape.hits)),
            "doc_id": _format_ids(shape.id_prefix, doc_numbers.ravel()),
            "rank": np.tile(np.arange(1, shape.hits + 1, dtype=np.int32), query_count),
            "score": scores.ravel(),
        }
    )
    return table if shape.ranks else table.drop_columns("rank")


def _format_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def append_as_text(rows: pa.Table, path: Path, extension: str) -> None:
    """Append rows to a JSON Lines or TREC file. Arrow builds the lines, because a Python loop would be too slow."""
    query, doc, rank, score = [column.combine_chunks().cast(pa.string()) for column in rows.columns]
    if extension.startswith("jsonl"):
        pieces = ['{"query_id":"', query, '","doc_id":"', doc, '","rank":', rank, ',"score":', score, "}\n"]
    else:
        pieces = [query, " Q0 ", doc, " ", rank, " ", score, " run\n"]
    lines = pc.binary_join_element_wise(*pieces, "")

    # The last buffer of a string array holds all its strings end to end, possibly followed by unused space.
    _validity, _offsets, text = lines.buffers()
    byte_count = pc.sum(pc.binary_length(lines)).as_py()
    compression = "gzip" if extension.endswith(".gz") else None
    with path.open("ab") as file, pa.output_stream(file, compression=compression) as stream:
        stream.write(text[:byte_count])
