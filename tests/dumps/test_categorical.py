"""Polars' Categorical and Enum columns are read as text, wherever they stand."""

import polars as pl
import pytest

import nightfuse
from nightfuse.internal.analysis import qrels
from tests.support.reading import read

KINDS = [pl.Categorical, pl.Enum(["z", "y", "x", "q", "p", "sparse", "dense"])]
WRITERS = ["write_ipc", "write_ipc_stream", "write_parquet"]
RUN = {"p": {"z": 1}, "q": {"y": 1, "x": 2}}

pytestmark = pytest.mark.parametrize("kind", KINDS, ids=["categorical", "enum"])


def hits(kind, method="dense"):
    frame = pl.DataFrame({"qid": ["q", "q", "p"], "doc_id": ["y", "x", "z"], "score": [0.9, 0.8, 0.7]})
    return frame.with_columns(method=pl.lit(method)).cast({"qid": kind, "doc_id": kind, "method": kind})


def in_shape(frame, shape):
    queries = frame.group_by("qid", "method", maintain_order=True)
    if shape == "lists":
        return queries.agg("doc_id", "score")
    if shape == "structs":
        return queries.agg(hits=pl.struct("doc_id", "score"))
    return frame


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", ["rows", "lists", "structs"])
def test_files_are_read_and_selected_with_where(kind, shape, writer, tmp_path):
    frame = pl.concat([hits(kind), hits(kind, "sparse")])
    getattr(in_shape(frame, shape), writer)(tmp_path / "a")
    assert read(tmp_path / "a", where={"method": "dense"})[0] == RUN
    with pytest.raises(nightfuse.NightfuseError, match="method: sparse"):
        read(tmp_path / "a")


@pytest.mark.parametrize("shape", ["rows", "lists", "structs"])
def test_frames_of_several_chunks_are_fused(kind, shape):
    frame = hits(kind)
    chunks = pl.concat([in_shape(frame[:2], shape), in_shape(frame[2:], shape)], rechunk=False)
    assert nightfuse.fuse({"a": chunks})["doc_id"].to_list() == ["z", "y", "x"]


@pytest.mark.parametrize("writer", WRITERS)
def test_judgements_are_read(kind, writer, tmp_path):
    getattr(hits(kind).select("qid", "doc_id", relevance=1), writer)(tmp_path / "qrels")
    assert qrels.read_qrels(str(tmp_path / "qrels")) == {"q": {"y": 1, "x": 1}, "p": {"z": 1}}


@pytest.mark.parametrize("writer", WRITERS)
def test_null_ids_and_uneven_lists_are_bad_rows(kind, writer, tmp_path):
    columns = {"qid": ["q", "p", None], "doc_ids": [["y", None], ["z"], ["x"]], "scores": [[0.9, 0.8], [], [0.5]]}
    getattr(pl.DataFrame(columns).cast({"qid": kind, "doc_ids": pl.List(kind)}), writer)(tmp_path / "a")
    run, summary = read(tmp_path / "a", max_bad_rows=3)
    assert (run, summary.dropped["bad_row"]) == ({"q": {"y": 1}}, 3)
