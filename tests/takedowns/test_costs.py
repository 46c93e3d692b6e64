"""What takedowns cost, counted in requests, commits, files and bytes."""

import pickle
import shutil
from datetime import timedelta

import pyarrow as pa
import pytest

import nightfuse as library
from nightfuse.internal.engine import sizing
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.operations import blocks
from nightfuse.internal.store import commits, transactions
from nightfuse.internal.store.table import BLOCK_LIST, transaction_app_id
from nightfuse.internal.takedowns import checks, enforcement
from nightfuse.internal.takedowns.block_list import BlockEntry
from tests.support import clouds, oracle
from tests.support.damage import flip
from tests.support.project import NIGHT, TEXTS

NIGHTS = [NIGHT + timedelta(days=day) for day in range(20)]


def publish(project, nights):
    project.configure({"a": {}}, engine="local")
    for night in nights:
        project.dump("a", {"q": {"d1": 1, "d2": 2, f"only-{night}": 3}}, night)
        project.run(night)


def block(project, *ids):
    return enforcement.block(project.stored, list(ids), False, None, None)


def unblock(project, *ids):
    return enforcement.unblock(project.stored, list(ids), False)


def version(project):
    return project.snapshot().delta.version()


@pytest.mark.slow
def test_requests_of_a_block_and_of_status_with_20_nights_on_s3(project):
    publish(project, NIGHTS)
    with clouds.counted_s3(project.root) as (access, count_requests), clouds.environment(access):
        client = clouds.client_of(access)
        for path in filter(lambda path: path.is_file(), project.store.rglob("*")):
            client.put_object(Bucket="team", Key=str(path.relative_to(project.root)), Body=path.read_bytes())
        project.configure({"a": {}}, store="s3://team/store")

        before = count_requests()
        # An id that matches nothing adds the search for similar ids.
        assert library.Project(project.file).block(["d2", "never-seen"]).nights == NIGHTS[::-1]
        # Before version 21, PyArrow takes three requests to write a file.
        assert 100 < count_requests() - before <= (600 if pa.cpp_version_info.major >= 21 else 900)
        # `status` costs most just before the next checkpoint.
        while (version(project) + 1) % commits._COMMITS_PER_CHECKPOINT:
            commits.mark_checked(project.snapshot())
        transactions._read_log_file.cache_clear()
        before = count_requests()
        assert library.Project(project.file).status().problems == []
        assert 0 < count_requests() - before <= 60


def test_older_nights_share_a_commit_and_nights_without_the_document_get_none(project):
    publish(project, NIGHTS[:4])
    before = version(project)
    assert block(project, "d2").nights == NIGHTS[3::-1]
    assert version(project) == before + 3  # The block list, the live night and the older nights.
    assert block(project, f"only-{NIGHTS[1]}").nights == [NIGHTS[1]] and version(project) == before + 5
    assert unblock(project, f"only-{NIGHTS[1]}").nights == [NIGHTS[1]] and version(project) == before + 7
    assert [row["doc_id"] for row in project.rows(NIGHTS[1])] == ["d1", f"only-{NIGHTS[1]}"]
    assert verify(project.stored) == []

    snapshot = project.snapshot()
    versions = transactions.read_transaction_versions(project.stored, snapshot.delta)
    assert list(project.store.glob("fused/_delta_log/*.checkpoint.parquet"))
    for app_id in map(transaction_app_id, [*NIGHTS[:4], BLOCK_LIST]):
        assert versions[app_id] == snapshot.delta.transaction_version(app_id)


def test_a_damaged_night_does_not_stop_its_batch(project):
    publish(project, NIGHTS[:4])
    flip(project.store / "fused" / project.release(NIGHTS[1]).files[0].path, 100)
    result = block(project, "d2")
    assert result.nights == [NIGHTS[3], NIGHTS[2], NIGHTS[0]]
    assert [failure.partition(":")[0] for failure in result.failures] == [str(NIGHTS[1])]


def test_the_sinks_do_not_wait_for_older_nights_and_cannot_stop_them(project, monkeypatch):
    publish(project, NIGHTS[:3])
    row_counts = []

    def sync(config, send_alert):
        row_counts.extend(len(project.rows(night)) for night in NIGHTS[:3])
        raise library.errors.SinkError("The sink is down.")

    monkeypatch.setattr(blocks, "sync", sync)
    with pytest.raises(library.errors.SinkError) as raised:
        library.Project(project.file).block(["d2"])
    assert row_counts == [3, 3, 2] and raised.value.result.nights == NIGHTS[2::-1]


def test_status_reads_the_nights_only_after_another_writers_commit(project):
    publish(project, NIGHTS[:2])
    before = version(project)
    block(project, "d2")
    assert project.snapshot().is_checked
    project.snapshot().delta.restore(before)
    publish(project, [NIGHTS[2]])
    assert checks.find_nights_with_restored_blocks(project.snapshot()) == NIGHTS[:2]
    block(project, "d2")
    assert project.snapshot().is_checked and [len(project.rows(night)) for night in NIGHTS[:3]] == [2, 2, 2]


def test_only_the_newest_block_list_is_kept_and_an_earlier_snapshot_takes_it(project):
    publish(project, [NIGHT])
    block(project, "x")
    earlier = project.snapshot()
    assert earlier.block_list_commit_id
    block(project, "y")
    assert len(list((project.store / "blocks").iterdir())) == 2
    assert [entry.doc_id for entry in earlier.block_list.active] == ["x", "y"]


def test_the_tasks_of_a_fusion_do_not_carry_the_blocked_ids(on_each_engine, monkeypatch):
    project = on_each_engine
    library.Project(project.file).adopt()
    block(project, "d3", *(f"other-{number}" for number in range(5000)))
    fused, fuse_buckets, sizes = oracle.rrf(project.fill()), fusion.fuse_buckets, []

    def measure(engine, buckets, *arguments):
        sizes.extend(len(pickle.dumps(bucket)) for bucket in buckets)
        return fuse_buckets(engine, buckets, *arguments)

    monkeypatch.setattr(fusion, "fuse_buckets", measure)
    project.run()
    assert project.published() == oracle.without(fused, "d3") and 0 < max(sizes) < 10_000


def test_unblock_fuses_only_the_buckets_that_have_the_document(project, monkeypatch):
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.configure({"a": {}}, engine="local")
    library.Project(project.file).adopt()
    block(project, "rare", "absent")
    run = {f"q{number}": {"d1": 1, "d2": 2} for number in range(20)} | {"q0": {"rare": 1, "d1": 2}}
    project.dump("a", run)
    project.run()
    block(project, "d2")
    before = project.data_files()
    assert unblock(project, "absent").nights == [] and project.data_files() == before
    assert unblock(project, "rare").nights == [NIGHT]
    # One bucket is fused, and then filtered for the other block.
    assert len(project.data_files() - before) == 2
    assert project.published() == oracle.without(oracle.rrf({"a": run}), "d2")
    assert verify(project.stored) == [] and project.run().state == "up to date"
    shutil.rmtree(project.root / "dumps")
    unblock(project, "d2")
    assert project.published() == oracle.rrf({"a": run})


def test_unblock_gives_each_night_the_text_of_its_own_corpus_or_none(project):
    project.configure({"a": {}}, engine="local", texts=TEXTS)
    for night, word in zip(NIGHTS, ["old", "old", "edited", "new"], strict=False):
        project.write_texts(word, questions={"q": "Why?"})
        project.dump("a", {"q": {"d1": 1, "d2": 2}}, night)
        project.run(night)
        block(project, "d1")
    unblock(project, "d1")
    texts = [library.open(project.store, night).top_k("q", texts=True)[0].text for night in NIGHTS[:4]]
    assert texts == ["old of d1", "old of d1", None, "new of d1"] and verify(project.stored) == []


def test_a_block_that_an_earlier_version_applied_to_one_spelling_is_completed(project):
    publish(project, [NIGHT])
    entry = BlockEntry(doc_id="%64%32", is_prefix=False, reason=None, document=None, block_commit_id=1)
    commits.change_block_list(project.stored, lambda *_: [entry])
    release = project.release().model_copy(update={"fusion_block_commit_id": project.snapshot().block_list.commit_id})
    project.stored.manifest_file(NIGHT, release.name).save(release)
    assert block(project, "%64%32").removed == {"d2"}
