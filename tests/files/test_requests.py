"""How many requests reading and running make on S3, and that the savings hide no change to a file."""

import time

import pyarrow as pa
import pytest

from benchmarks.night import NIGHT, Shape, generate
from benchmarks.slow_s3 import UNCONDITIONAL_PREFIX, count_round_trips, running_s3
from nightfuse import Project
from nightfuse.errors import DumpError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import fetching
from nightfuse.internal.engine.jobs import compaction
from nightfuse.internal.serving import tracker
from nightfuse.internal.stages import ingest
from nightfuse.internal.store import probe
from nightfuse.internal.store.store import Store
from tests.support import clouds

SHAPE = Shape(queries=40, hits=20, files=160)
DUMP = f"s3://bench/m0/{NIGHT}"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    root = tmp_path_factory.mktemp("night")
    generate(SHAPE, root)
    return root / "dumps"


@pytest.fixture
def s3(dumps, request):
    with (
        running_s3(dumps, delay_seconds=getattr(request, "param", 0)) as server,
        clouds.environment(server.environment),
    ):
        yield server


@pytest.fixture
def project(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "_CLOCK_TICK_SECONDS", 0)
    models = "".join(f"  {name}: {{path: 's3://bench/{name}/{{night}}'}}\n" for name in SHAPE.names)
    (tmp_path / "nightfuse.yaml").write_text(f"store: s3://bench/store\nengine: local\nmodels:\n{models}")
    return Project(tmp_path / "nightfuse.yaml")


@pytest.mark.skipif(pa.cpp_version_info.major < 21, reason="Older versions take three requests to write a file.")
def test_runs_and_an_idle_reader_make_few_requests(s3, project, monkeypatch):
    assert project.run(NIGHT).state == "published"
    requests = s3.take_requests()
    of_dump_files = [request for request in requests if "/part-" in request.target]
    sampled_files = 4 * SHAPE.models
    assert len(of_dump_files) == SHAPE.files + sampled_files
    assert len(requests) - len(of_dump_files) <= 290

    assert project.run(NIGHT).state == "up to date"
    assert len(s3.take_requests()) <= 95
    assert project.run(NIGHT, weights={"m0": 2}).state == "published"
    assert len(s3.take_requests()) <= 220

    reader = tracker.ReleaseTracker(Store("s3://bench/store"))
    reader.start()
    s3.take_requests()
    reader.refresh_if_changed()
    assert [request.method for request in s3.take_requests()] == ["HEAD"]

    project.rollback(night=NIGHT)
    reader.refresh_if_changed()
    assert reader.get_release().manifest.weightings["m0"].weight == 1

    files.delete("s3://bench/store")
    monkeypatch.setattr(tracker, "_REMOTE_REPLACEMENT_CHECK_SECONDS", 0)
    reader.refresh_if_changed()
    assert reader.last_error


@pytest.mark.parametrize("s3", [0.2], indirect=True)
def test_small_files_are_fetched_at_the_same_time(s3, dumps):
    dump = list_dump(DUMP).files
    s3.take_requests()
    contents = list(fetching.fetch_small_files(dump))
    assert contents == [(dumps / "m0" / NIGHT / file.name).read_bytes() for file in dump]
    assert count_round_trips(s3.take_requests()) <= len(dump) // 4


def test_fetching_stays_within_its_memory(s3, monkeypatch):
    dump = list_dump(DUMP).files
    monkeypatch.setattr(fetching, "_MAX_BYTES_AHEAD", 3 * max(file.size for file in dump))
    s3.take_requests()
    contents = fetching.fetch_small_files(dump)
    next(contents)
    time.sleep(0.2)  # Any further requests would be sent by now.
    assert len(s3.take_requests()) <= 3
    assert None not in list(contents)


def test_a_file_that_has_changed_its_size_or_is_gone_is_not_fetched(s3):
    dump = list_dump(DUMP).files[:4]
    files.write(dump[0].location, files.read(dump[0].location) + b"longer")
    files.write(dump[1].location, b"shorter")
    files.delete(dump[2].location)
    assert [content is None for content in fetching.fetch_small_files(dump)] == [True, True, True, False]


def test_a_file_that_was_written_or_read_is_fetched_only_if_it_has_changed(s3):
    files.write("s3://bench/record", b"ours")
    s3.take_requests()
    assert files.read("s3://bench/record") == b"ours"
    assert [request.method for request in s3.take_requests()] == ["HEAD"]

    for content in (b"old", b"new"):
        clouds.client_of(s3.environment).put_object(Bucket="bench", Key="record", Body=content)
        s3.take_requests()
        assert [files.read("s3://bench/record") for _ in range(2)] == [content, content]
        assert [request.method for request in s3.take_requests()] == ["HEAD", "GET", "HEAD"]


@pytest.mark.parametrize("change", [files.delete, lambda location: files.write(location, b"PAR1")])
def test_a_dump_that_changes_after_it_was_listed_is_not_published(project, monkeypatch, change):
    compact_dumps = compaction.compact_dumps

    def change_and_compact(*arguments):
        change(f"{DUMP}/part-00007.parquet")
        return compact_dumps(*arguments)

    monkeypatch.setattr(compaction, "compact_dumps", change_and_compact)
    with pytest.raises(TransientError, match=f"{DUMP} changed while it was read"):
        project.run(NIGHT)


def test_a_damaged_file_is_named(project):
    location = f"{DUMP}/part-00007.parquet"
    files.write(location, files.read(location)[:-20])
    files.write(f"{DUMP}/_SUCCESS", b"")
    with pytest.raises(DumpError, match=r"part-00007\.parquet.*cut off or damaged"):
        project.run(NIGHT)


def test_a_failed_upload_of_lists_fails_the_run(project, monkeypatch):
    write = files.write

    def refuse_lists(location, *arguments, **options):
        if location.endswith(".arrow"):
            raise OSError("The upload failed.")
        write(location, *arguments, **options)

    monkeypatch.setattr(files, "write", refuse_lists)
    with pytest.raises(OSError, match="The upload failed"):
        project.run(NIGHT)


def test_a_store_that_cannot_commit_stops_the_run_before_it_fuses(project, monkeypatch):
    def refuse(store):
        raise NightfuseError("The store cannot commit.")

    monkeypatch.setattr(probe, "try_commit", refuse)
    with pytest.raises(NightfuseError, match="cannot commit"):
        project.run(NIGHT)
    assert not files.exists("s3://bench/store/fused")


# The delay is long, so that the probe's two writers overlap even on a busy machine.
@pytest.mark.parametrize("s3", [0.1], indirect=True)
def test_a_store_that_ignores_conditional_writes_is_refused(s3):
    with pytest.raises(NightfuseError, match="ignores conditional writes"):
        probe.try_commit(Store(f"s3://bench/{UNCONDITIONAL_PREFIX}store"))
