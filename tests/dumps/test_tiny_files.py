"""Small Parquet files that are decoded together give the lists and the errors that they give one by one."""

import json
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice, read_slices
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import file_reader, parquet, small_parquet
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.validation.evidence import DumpEvidence

FILES = 6


def build_hits(number, **changes):
    columns = {
        "query_id": [f"q{number}"] * 2 + [f"q{number + 1}"] * 2,
        "doc_id": [f"d{number}-{hit}" for hit in range(4)],
        "rank": [3, 4, 1, 2],
        "score": [0.6, 0.5, 0.9, 0.8],
    }
    return pa.table(columns | changes)


def write_dump(folder, **options):
    folder.mkdir(exist_ok=True)
    for number in range(FILES):
        pq.write_table(build_hits(number), folder / f"{number}.parquet", **options)


def read(folder):
    """Return the partial lists and what they show, or the message of the refusal."""
    slices = [FileSlice(file, number) for number, file in enumerate(list_dump(str(folder)).files)]
    evidence = DumpEvidence(ReadOptions())
    try:
        lists = [row for batch in read_slices(slices, evidence) for row in batch.to_pylist()]
    except DumpError as error:
        return str(error)
    examples = evidence.bad_rows + evidence.scoreless_rows
    return sorted(map(str, lists)), examples, evidence.rows_read, evidence.steps_in_file, evidence.steps_by_rank


def read_each_file_alone(folder, monkeypatch):
    monkeypatch.setattr(small_parquet, "read_leading_files", lambda *_: None)
    monkeypatch.setattr("nightfuse.internal.dumps.compaction.partial_lists._try_checking_together", lambda *_: None)
    return read(folder)


@pytest.mark.parametrize("folder_name", ["plain", "model=e5"])
def test_files_with_one_schema_are_not_opened_one_by_one(tmp_path, monkeypatch, folder_name):
    folder = tmp_path / folder_name
    write_dump(folder)
    with monkeypatch.context() as patch:
        patch.delattr(file_reader, "read_file_rows")
        together = read(folder)
    assert together == read_each_file_alone(folder, monkeypatch)


ODD_FILES = {
    "other names": build_hits(3).rename_columns(["qid", "pid", "rank", "score"]),
    "other order": build_hits(3).select(["doc_id", "query_id", "score", "rank"]),
    "other type": build_hits(3, doc_id=[1, 2, 3, 4]),
    "dictionary": build_hits(3, doc_id=pa.array(list("abcd")).dictionary_encode()),
    "no ranks": build_hits(3).drop_columns("rank"),
    "label": build_hits(3, model=list("abab")),
    "empty": build_hits(3)[:0],
    "null id": build_hits(3, doc_id=["a", "b", None, "d"]),
    "padding": build_hits(3, doc_id=["a", "-1", "c", "d"]),
    "float ids": build_hits(3, doc_id=["1.0", "2.0", "3.0", "4.0"]),
    "no score": build_hits(3, score=[0.6, None, 0.9, 0.8]),
    "interleaved": build_hits(3, query_id=["q3", "q4", "q3", "q4"]),
}


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("kind", ODD_FILES)
def test_an_odd_file_is_read_as_it_is_alone(tmp_path, monkeypatch, kind, place):
    write_dump(tmp_path)
    pq.write_table(ODD_FILES[kind], tmp_path / f"{place}.parquet")
    assert read(tmp_path) == read_each_file_alone(tmp_path, monkeypatch)


def test_a_bad_row_is_named_with_its_file(tmp_path):
    write_dump(tmp_path)
    pq.write_table(ODD_FILES["null id"], tmp_path / "3.parquet")
    message = read(tmp_path)
    assert "3.parquet" in message and "row 3" in message


def test_a_page_that_fails_its_checksum_is_named(tmp_path):
    write_dump(tmp_path, write_page_checksum=True, compression="none", write_statistics=False)
    damaged = tmp_path / "3.parquet"
    damaged.write_bytes(damaged.read_bytes().replace(b"d3-2", b"d3-9"))
    message = read(tmp_path)
    assert "3.parquet" in message and "damaged" in message


@pytest.mark.parametrize("is_grouped", [True, False])
@pytest.mark.parametrize("odd_id", ["d", "-1", None])
def test_files_whose_query_ids_may_be_read_as_a_dictionary(tmp_path, monkeypatch, is_grouped, odd_id):
    for number in range(3):
        rows = [
            {"query_id": f"q{number}-{row // 100}", "doc_id": f"d{row}", "rank": row % 100 + 1} for row in range(2500)
        ]
        if number == 1:
            rows[1234]["doc_id"] = odd_id
        if not is_grouped:
            rows.sort(key=lambda row: row["rank"])
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{number}.parquet")
    with monkeypatch.context() as patch:
        patch.delattr(file_reader, "read_file_rows")
        together = read(tmp_path)
    assert together == read_each_file_alone(tmp_path, monkeypatch)


def test_uuids_give_the_same_ids_in_any_number_of_files(tmp_path, monkeypatch):
    ids = pa.array([uuid.UUID(int=number).bytes for number in range(1, 5)], pa.uuid())
    for number in range(FILES):
        pq.write_table(build_hits(number, doc_id=ids), tmp_path / f"{number}.parquet")
    together = read(tmp_path)
    assert str(uuid.UUID(int=1)) in str(together)
    assert together == read_each_file_alone(tmp_path, monkeypatch)


def test_small_files_with_several_batches_are_checked_together(tmp_path, monkeypatch):
    for number in range(3):
        pq.write_table(build_hits(number), tmp_path / f"{number}.parquet", row_group_size=3)
    with monkeypatch.context() as patch:
        patch.delattr("nightfuse.internal.dumps.compaction.partial_lists._check_file")
        together = read(tmp_path)
    assert together[:3] == read_each_file_alone(tmp_path, monkeypatch)[:3]


@pytest.mark.parametrize("index", [-1, 2])
def test_a_dictionary_index_out_of_range_is_damage(index):
    column = pa.DictionaryArray.from_arrays(pa.array([0, None, index], pa.int32()), ["a", "b"], safe=False)
    parquet.validate_dictionary(column[:2])
    with pytest.raises(pa.ArrowInvalid):
        parquet.validate_dictionary(column)


def write_as_text(path, rows):
    hits = rows.to_pylist()
    if path.suffix == ".trec":
        lines = ["{query_id} Q0 {doc_id} {rank} {score} {tag}".format(**hit) for hit in hits]
    elif path.suffix == ".jsonl":
        lines = map(json.dumps, hits)
    else:
        lines = [",".join(rows.column_names), *(",".join(map(str, hit.values())) for hit in hits)]
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("ending", ["parquet", "trec", "jsonl", "csv"])
@pytest.mark.parametrize("seed", range(5))
def test_padding_and_labels_keep_their_files_when_checked_together(tmp_path, monkeypatch, ending, seed):
    rng = random.Random(seed)
    for number in range(FILES):
        doc_ids = [rng.choice([f"d{number}-{hit}", "-1"]) for hit in range(4)]
        rows = build_hits(number, doc_id=doc_ids, tag=[rng.choice("ab")] * 4)
        path = tmp_path / f"{number}.{ending}"
        if ending == "parquet":
            pq.write_table(rows, path)
        else:
            write_as_text(path, rows)
    with monkeypatch.context() as patch:
        patch.delattr("nightfuse.internal.dumps.compaction.partial_lists._check_file")
        together = read(tmp_path)
    assert together == read_each_file_alone(tmp_path, monkeypatch)


def test_a_mapping_that_depends_on_values_is_not_used_for_the_next_file():
    def find_labels(values):
        (batch,) = build_hits(0, query_id=["q"] * 4, note=values).to_batches()
        mapping = row_extraction.infer_column_mapping(batch.schema, "csv", ReadOptions(), sample=lambda: batch)
        return [leaf.name for leaf in mapping.label_columns]

    assert (find_labels(list("aaaa")), find_labels(list("abcd"))) == (["note"], [])
