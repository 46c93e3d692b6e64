"""Listing, reading and writing behave alike on the local disk and on the emulator of each object store."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from uuid import uuid4

import pytest
from pyarrow import fs

from nightfuse import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.store.store import Store
from tests.support import clouds

TREE = ["top.csv", "x/a.csv", "x/y/b.csv"]


@pytest.fixture(scope="module", params=["local", "s3", "google", pytest.param("azure", marks=pytest.mark.slow)])
def bucket(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp(request.param)
    if request.param == "local":
        yield str(scratch)
    elif request.param == "s3":
        with clouds.s3() as (access, _), clouds.environment(access):
            yield "s3://team"
    elif request.param == "google":
        pytest.importorskip("gcp_storage_emulator")
        with clouds.google(scratch) as access, clouds.environment(access):
            yield "gs://team"
    else:
        with clouds.azure(scratch) as access, clouds.environment(access):
            root = "abfss://team@acme.dfs.core.windows.net"
            clouds.create_bucket(root)
            yield root


@pytest.fixture
def folder(bucket):
    return f"{bucket}/{uuid4().hex}"


@pytest.fixture
def tree(folder):
    for name in TREE:
        files.write(f"{folder}/{name}", name.encode())
    files.write(f"{folder}-sibling/other.csv", b"other")
    return folder


def sizes_in(folder):
    return {name: entry.size for name, entry in files.listing(folder).items() if entry.is_file}


def test_a_listing_of_one_level_has_files_and_folders(tree):
    types = {name: entry.type for name, entry in files.listing(tree, recursive=False).items()}
    assert types == {"top.csv": fs.FileType.File, "x": fs.FileType.Directory}
    assert list(files.listing(f"{tree}/x/", recursive=False)) == ["a.csv", "y"]


def test_a_recursive_listing_has_every_file_in_order(tree):
    assert list(sizes_in(tree).items()) == [(name, len(name)) for name in TREE]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("", TREE), ("/**/*.csv", TREE), ("/*/a.csv", ["x/a.csv"]), ("/*/*/*.csv", ["x/y/b.csv"]), ("/x*", TREE[1:])],
)
def test_a_dump_has_all_the_files_that_match(tree, pattern, expected):
    assert [file.name for file in list_dump(tree + pattern).files] == expected


def test_a_store_sees_its_nights_models_and_runs(folder):
    store, night = Store(folder), date(2026, 1, 2)
    for name in (f"history/{night}/1.json", f"lists/{night}/e5/id.json", f"runs/{night}/first/run.json"):
        store.write(name, b"{}")
    assert store.nights() == [night]
    assert store.has_history()
    assert store.models_with_lists(night) == ["e5"]
    assert list(store.run_files(night)) == ["first"]


def test_files_and_folders_exist_but_a_part_of_their_name_does_not(tree):
    assert files.info(f"{tree}/top.csv").type == fs.FileType.File
    assert files.info(tree).type == files.info(f"{tree}/x").type == fs.FileType.Directory
    assert not files.exists(f"{tree}/top")


def test_what_is_missing_lists_as_empty_and_cannot_be_read(folder):
    assert files.listing(folder) == files.listing(folder, recursive=False) == {}
    with pytest.raises(FileNotFoundError):
        files.read(f"{folder}/missing")
    with pytest.raises(NightfuseError, match="There is no file"):
        files.read_text(f"{folder}/missing")


@pytest.mark.parametrize("name", ["plain", "night=2026-01-02/with space", "文档"])
@pytest.mark.parametrize("content", [b"", b"content"])
def test_a_file_reads_as_it_was_written(folder, name, content):
    files.write(f"{folder}/{name}", content)
    assert files.read(f"{folder}/{name}") == content
    assert sizes_in(folder) == {name: len(content)}


def test_a_part_of_a_file_can_be_read(folder):
    files.write(f"{folder}/digits", b"0123456789")
    with files.open_file(f"{folder}/digits") as file:
        assert (file.size(), file.read_at(3, 4), file.read_at(2, 0)) == (10, b"456", b"01")


def test_compressed_text_is_read(folder):
    files.write(f"{folder}/text.gz", gzip.compress(b"one\r\ntwo\n"))
    assert files.read_text(f"{folder}/text.gz") == "one\ntwo\n"


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    files.write(f"{folder}/file", b"first")
    files.write(f"{folder}/file", b"second")
    with pytest.raises(KeyboardInterrupt), files.create(f"{folder}/file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert files.read(f"{folder}/file") == b"second"
    assert list(sizes_in(folder)) == ["file"]


def test_deleting_takes_a_file_or_a_whole_folder_and_may_be_repeated(tree):
    for _ in range(2):
        files.delete(f"{tree}/x")
        assert list(sizes_in(tree)) == ["top.csv"]
    for _ in range(2):
        files.delete(f"{tree}/top.csv")
        assert sizes_in(tree) == {}
    assert files.read(f"{tree}-sibling/other.csv") == b"other"


def test_threads_can_read_at_the_same_time(tree):
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(files.read, [f"{tree}/{name}" for name in TREE * 4]))
    assert contents == [name.encode() for name in TREE * 4]
