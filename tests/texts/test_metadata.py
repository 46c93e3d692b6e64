import json
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet
import pytest
from fastapi.testclient import TestClient

import nightfuse as library
from nightfuse.errors import NightfuseError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.config.texts import CorpusFiles
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.server.app import create_app
from nightfuse.internal.texts import text_files
from nightfuse.internal.texts.stored_texts import StoredTextReader
from tests.support import formats
from tests.support.project import NIGHT, TEXTS, write_files
from tests.support.searching import files_holding

NAMES = ("url", "year", "stars", "public", "tags", "edited", "source.lang")
DOCUMENTS = [
    {"id": "d1", "text": "Tides", "URL": "/文", "year": 2024, "stars": 4.5, "public": True, "tags": ["a", "b"]}
    | {"edited": date(2026, 1, 2), "source": {"lang": "en"}},
    {"id": "d2", "text": "Moon", "URL": "", "stars": float("nan"), "public": False, "tags": []},
]
EXPECTED = [
    dict(zip(NAMES, ["/文", 2024, 4.5, True, ["a", "b"], "2026-01-02", "en"], strict=True)),
    dict.fromkeys(NAMES) | {"public": False, "tags": []},
]
WRITERS = {
    "parquet": lambda path: pyarrow.parquet.write_table(pa.Table.from_pylist(DOCUMENTS), path),
    "feather": lambda path: pyarrow.feather.write_feather(pa.Table.from_pylist(DOCUMENTS), path),
    "orc": lambda path: pyarrow.orc.write_table(pa.Table.from_pylist(DOCUMENTS), path),
    "json": lambda path: path.write_text(json.dumps(DOCUMENTS, default=str)),
    "jsonl": lambda path: path.write_text("".join(json.dumps(row, default=str) + "\n" for row in DOCUMENTS)),
}


def read_metadata(path, *names):
    source = CorpusFiles.model_construct(path=str(path), metadata=names)
    files = text_files.find_text_files(source.path)
    text_files.require_metadata(source, files)
    batches = [batch for file in files for batch in text_files.read_file_batches(source, file, metadata=names)]
    return [json.loads(metadata) for batch in batches for metadata in batch.metadata]


def publish(project, url="/{}", night=NIGHT, **sections):
    project.configure(texts=TEXTS | {"corpus": {"path": "corpus.jsonl", "metadata": ["url", "n"]}}, **sections)
    project.write_texts()
    corpus = [{"_id": f"d{n}", "text": f"text of d{n}", "url": url.replace("{}", f"d{n}"), "n": n} for n in range(25)]
    write_files(project.root, {"corpus.jsonl": formats.jsonl(corpus)})
    project.fill(night)
    project.run(night)


def read_served(project, url="/{}"):
    """Return the ids of all served documents, having checked their texts and their metadata."""
    rankings = library.open(project.store).top_k_many([f"q{n}" for n in range(20)], k=100, texts=True)
    hits = [hit for ranking in rankings.values() for hit in ranking]
    for hit in hits:
        assert hit.text == f"text of {hit.doc_id}"
        assert hit.metadata == {"url": url.replace("{}", hit.doc_id), "n": int(hit.doc_id[1:])}
    return {hit.doc_id for hit in hits}


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_gives_the_same_metadata_and_names_a_missing_column(tmp_path, format):
    path = tmp_path / f"corpus.{format}"
    WRITERS[format](path)
    assert json.dumps(read_metadata(path, *NAMES)) == json.dumps(EXPECTED)
    for missing in ("link", "source.link"):
        with pytest.raises(NightfuseError, match=f"'{missing}', which `texts.corpus.metadata` names"):
            read_metadata(path, "url", missing)


def test_the_cells_of_a_csv_file_stay_text_and_a_folder_counts_as_a_column(tmp_path):
    write_files(tmp_path, {"lang=en/a.csv": "id,text, Zip \nd1,Tides, 01234 \n,,\nd2,Moon,\n"})
    assert read_metadata(tmp_path, "zip", "lang") == [{"zip": "01234", "lang": "en"}, {"zip": None, "lang": "en"}]


def test_the_types_that_spark_writes_become_plain_json(tmp_path):
    columns = {
        "extra": pa.array([[("url", "/a")]], pa.map_(pa.string(), pa.string())),
        "price": [Decimal("1.50")],
        "at": pa.array([1_000_000_001], pa.timestamp("ns", "UTC")),
        "image": [b"\xff"],
    }
    path = tmp_path / "corpus.parquet"
    pyarrow.parquet.write_table(pa.table({"id": ["d1"], "text": ["Tides"], **columns}), path)
    assert read_metadata(path, "extra.url", "price", "at") == [
        {"extra.url": "/a", "price": 1.5, "at": "1970-01-01T00:00:01Z"}
    ]
    with pytest.raises(NightfuseError, match="row 1: its metadata holds binary data"):
        read_metadata(path, "image")


def test_hits_have_their_metadata_whenever_they_have_their_texts(on_each_engine):
    publish(on_each_engine)
    assert len(read_served(on_each_engine)) == 25
    assert library.open(on_each_engine.store).top_k("q1")[0].metadata == {}


def test_a_change_of_metadata_gives_a_new_release_whose_texts_the_audit_recognises(project):
    publish(project)
    first = project.release()
    publish(project, url="/moved/{}")
    second = project.release()
    assert first.release_id != second.release_id and read_served(project, "/moved/{}")
    checksums = [StoredTextReader(project.stored, each.corpus).get_checksums(["d1"]) for each in (first, second)]
    assert checksums[0] == checksums[1] != {}


def test_metadata_reaches_http_export_check_and_postgresql(project, nightfuse, database):
    publish(project, url='/{} "\\u0000\0\0', sinks={"postgres": {"url_variable": "SINK"}})
    library.Project(project.file).sync()
    reader = library.open(project.store)
    [hit] = reader.top_k("q1", k=1, texts=True)
    client = TestClient(create_app(reader._tracker, token=None), base_url="http://127.0.0.1")
    assert client.get("/v1/top_k?query_id=q1&texts=true").json()["hits"][0]["metadata"] == hit.metadata
    exported = map(json.loads, nightfuse("export", "--texts", "--format", "jsonl").out.splitlines())
    assert next(row for row in exported if row["query_id"] == "q1")["metadata"] == hit.metadata
    assert ',"{""url"":""/d' in nightfuse("export", "--texts", "--format", "csv").out
    assert "metadata  url = '/d0" in nightfuse("check", "--night", NIGHT).out
    [(metadata,)] = database.execute("SELECT metadata FROM nightfuse_fused WHERE query_id = 'q1' AND rank = 1")
    assert metadata == hit.metadata | {"url": hit.metadata["url"].replace("\0", "\ufffd")}


def test_metadata_survives_an_unblock_a_repair_but_not_its_erasure(project):
    publish(project, url="/secret-{}-")
    operations = library.Project(project.file)
    operations.block(["d3"])
    publish(project, url="/secret-{}-", night=NIGHT + timedelta(days=1))
    assert "d3" not in read_served(project, "/secret-{}-")
    operations.unblock(["d3"])
    assert "d3" in read_served(project, "/secret-{}-")

    project.stored.delete(project.release().corpus.shards[0].index.name)
    operations.verify(repair=True)
    assert len(read_served(project, "/secret-{}-")) == 25

    assert files_holding(project.store, "secret-d3-")
    operations.erase(["d3"], yes=True)
    publish(project, url="/secret-{}-", night=NIGHT + timedelta(days=2))
    assert not files_holding(project.store, "secret-d3-")
    assert len(read_served(project, "/secret-{}-")) == 24


def test_vacuum_removes_the_metadata_that_no_release_has_any_more(project):
    publish(project, url="/old-{}-")
    publish(project, url="/new-{}-")
    vacuum(project.stored, Retention(keep_days=0))
    assert not files_holding(project.store, "/old-d3-")
    assert len(read_served(project, "/new-{}-")) == 25
