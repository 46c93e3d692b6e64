import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice, read_slices
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import source
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from tests.support import formats, oracle
from tests.support.project import write_files
from tests.support.reading import read

TRICKY = [
    "042",
    "42",
    "4e2",
    "NA",
    "null",
    "true",
    "1.5",
    "é",
    "文档",
    "😀",
    "a,b",
    "a;b",
    '"x',
    "it's",
    "a\\b",
    "#1",
    "=1",
    "{a}",
]
ids = st.sampled_from(TRICKY) | st.text("abcXYZ019_-./:", min_size=1, max_size=12).filter(lambda text: text != "-1")
runs = st.dictionaries(ids, st.lists(ids, min_size=1, max_size=8, unique=True), min_size=1, max_size=5).map(
    lambda lists: {query: {doc: rank for rank, doc in enumerate(docs, 1)} for query, docs in lists.items()}
)


@pytest.mark.parametrize("name", formats.ALL)
def test_every_format_and_compression_keeps_every_tricky_id(name, tmp_path):
    run = {query: {doc: rank for rank, doc in enumerate(TRICKY, 1)} for query in TRICKY}
    (tmp_path / name).write_bytes(formats.ALL[name](run))
    assert read(tmp_path / name)[0] == run


@settings(max_examples=20)
@given(run=runs)
def test_every_format_gives_the_same_lists(run, tmp_path):
    for name, write in (formats.BINARY | formats.TEXT).items():
        (tmp_path / name).write_bytes(write(run))
        assert read(tmp_path / name)[0] == run, name


@pytest.mark.parametrize("name", formats.TEXT)
def test_marks_line_ends_and_blank_rows_change_nothing(name, tmp_path):
    run = oracle.random_run(1, queries=3)
    text = formats.TEXT[name](run).replace(b"\r\n", b"\n")
    for end in (b"\r\n", b"\r", b"\n\n", b" \n \n"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + end + text.replace(b"\n", end))
        assert read(tmp_path / name)[0] == run


@pytest.mark.parametrize("name", formats.ALL)
def test_damaged_bytes_are_refused_or_change_no_more_than_they_touch(name, tmp_path):
    if name.endswith(".orc") and pa.cpp_version_info.major < 21:
        pytest.skip("a damaged ORC file can abort the process in older PyArrow")
    run, chance = oracle.random_run(2, queries=4), random.Random(name)
    whole, refused = formats.ALL[name](run), 0
    for _ in range(30):
        at = chance.randrange(len(whole))
        noise, cut = chance.randbytes(chance.choice([1, 1, 8])), chance.random() < 0.5
        (tmp_path / name).write_bytes(whole[:at] if cut else whole[:at] + noise + whole[at + len(noise) :])
        try:
            got = read(tmp_path / name)[0]
        except DumpError as error:
            assert name in str(error)
            refused += 1
            continue
        hits = {(query, doc) for query, docs in got.items() for doc in docs}
        invented = hits - {hit[:2] for hit in formats.hits(run)}
        if name.endswith((".gz", ".npz")):  # these two carry checksums
            assert got == run
        elif cut:
            assert name in formats.TEXT and len(invented) <= 1  # plain text can end inside its last id
        elif name in formats.TEXT:
            assert len(hits) >= 48 - 12 and len(invented) <= 12  # at most one list, under a changed query id
    assert refused


@pytest.mark.parametrize("name", [*formats.BINARY, *formats.TEXT])
def test_small_chunks_and_slices_lose_no_row(name, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CHARACTERS", 100)
    run = oracle.random_run(3)
    (tmp_path / name).write_bytes(formats.ALL[name](run))
    assert read(tmp_path / name)[0] == run
    file, evidence = list_dump(str(tmp_path / name)).files[0], DumpEvidence(ReadOptions())
    partials = read_slices([FileSlice(file, 0, index, 3) for index in range(3)], evidence)
    hits = [(row["query_id"], doc) for batch in partials for row in batch.to_pylist() for doc in row["doc_ids"]]
    assert sorted(hits) == sorted(hit[:2] for hit in formats.hits(run))


@pytest.mark.parametrize(
    ("mark", "rows", "docs"),
    [
        ("\t", 'q|a|1|"def f():\n|pass"\nq|b|2|x\n', "ab"),
        ("\t", 'q|a|1|"It was\nq|b|2|x\nq|c|3|27"\nq|d|4|y\n', "abcd"),
        ("\t", 'q|a|1|"It was\nr|b|1|5" of it\ns|c|1|"so\nt|d|1|27"\n', "abcd"),
        ("\t", 'q|a|1|"Prices\nbolt|M8|2|steel\nnut|M6|1|brass"\nq|b|2|x\n', None),
        (",", 'q|a|1|"Prices\nbolt|M8|2|steel\nnut|M6|1|brass"\nq|b|2|x\n', "ab"),
        (",", 'q|a|1|"It was\nq|b|2|x\nq|c|3|27"\nq|d|4|y\n', None),
    ],
)
@pytest.mark.parametrize("chunk", [12, 1000])
def test_a_quote_that_closes_lines_later_neither_invents_hits_nor_swallows_them(
    tmp_path, monkeypatch, mark, rows, docs, chunk
):
    monkeypatch.setattr(source, "CHUNK_CHARACTERS", chunk)
    write_files(tmp_path, {"run.csv": ("qid|docid|rank|text\nz|z|1|z\n" + rows).replace("|", mark)})
    if docs is None:
        with pytest.raises(DumpError, match="lines 3 to 5 are either"):
            read(tmp_path / "run.csv")
    else:
        assert "".join(doc for hits in read(tmp_path / "run.csv")[0].values() for doc in hits) == docs + "z"


def test_quoted_line_breaks_across_chunks_keep_rows_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CHARACTERS", 50)
    rows = "qid,id,text,rank\n" + "".join(f'q,d{rank},"a\nq,x,b,1\nc",{rank}\n' for rank in range(1, 41))
    write_files(tmp_path, {"good.csv": rows, "bad.csv": rows + "q,,,41\n"})
    assert read(tmp_path / "good.csv")[0] == {"q": {f"d{rank}": rank for rank in range(1, 41)}}
    with pytest.raises(DumpError, match="line 122"):
        read(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_HITS_PER_LIST", "run"),
        ("MAX_HITS_PER_LIST", "faiss.npz"),
        ("MAX_LINE_BYTES", "nested.jsonl"),
        ("MAX_WHOLE_JSON_BYTES", "beir.json.gz"),
    ],
)
def test_input_past_a_limit_is_refused(limit, name, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_CHARACTERS", 100)
    monkeypatch.setattr(limits, limit, 500)
    (tmp_path / name).write_bytes(formats.ALL[name](oracle.random_run(4, queries=1, hits=501, pool=600)))
    with pytest.raises(DumpError, match="limit"):
        read(tmp_path / name)


def test_globs_and_names_that_look_like_globs(tmp_path):
    files = {f"a [1]/{shard}/{shard}.csv": f"qid,id,rank\n{shard},x,1\n" for shard in ("p", "q")}
    write_files(tmp_path, files | {"a [1]/p/notes.txt": "not a dump"})
    for pattern in ("*/*.csv", "**/*.csv", "?/[pq].csv"):
        assert read(tmp_path / "a [1]" / pattern)[0] == {"p": {"x": 1}, "q": {"x": 1}}
    with pytest.raises(DumpError, match=r"notes\.txt.*glob"):
        read(tmp_path / "a [1]")


def test_dumps_as_people_saved_them(data):
    expected = {"colbert.tsv": 2000, "msmarco.tsv": 5000, "mteb.json": 7220, "ranx.parquet": 5, "with-header.csv": 2000}
    assert {name: read(data / "dumps" / name)[1].rows_kept for name in expected} == expected
    assert read(data / "dumps/with-header.csv")[0]["1"]["00533"] == 1
    assert read(data / "dumps/ranx.parquet")[0] == {"q1": {"d3": 1, "d2": 2, "d1": 3}, "q2": {"d2": 1, "d1": 2}}
    with pytest.raises(DumpError, match=r"line 2001.*two dumps in one"):
        read(data / "dumps/colbert-appended.tsv")
    for path in (data / "trec-dl-2019/runs").iterdir():
        assert read(path)[0] == oracle.read_trec(path)


def test_float_ids_in_one_of_many_small_files_are_refused(tmp_path):
    shards = {f"dump/{n}.csv": f"qid,docid,rank\nq{n},{n}{'.0' * (n == 5)},1\n" for n in range(9)}
    write_files(tmp_path, shards)
    with pytest.raises(DumpError, match=r"5\.csv.*floating-point"):
        read(tmp_path / "dump")


@pytest.mark.parametrize(("doc_id", "words"), [(b"5.0", "floating-point"), (b"[5, 6]", "lists as text")])
def test_binary_ids_in_one_of_many_small_files_are_checked_too(doc_id, words, tmp_path):
    # The first 256 files are checked one by one, so the odd file has to come after them.
    rows = [{"qid": f"q{n}", "docid": doc_id if n == 260 else b"d", "rank": 1} for n in range(264)]
    write_files(tmp_path, {f"{n:03}.parquet": formats.parquet([row]) for n, row in enumerate(rows)})
    slices = [FileSlice(file, number) for number, file in enumerate(list_dump(str(tmp_path)).files)]
    with pytest.raises(DumpError, match=rf"260\.parquet.*{words}"):
        list(read_slices(slices, DumpEvidence(ReadOptions())))
