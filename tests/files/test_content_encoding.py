"""Google decompresses an object saved with `Content-Encoding: gzip`, but reports its compressed size."""

import sys

import pytest

from benchmarks.postgres import free_port
from nightfuse.internal import files
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import file_reader
from tests.support import clouds, decompressing_google
from tests.support.decompressing_google import ROWS, TEXT


@pytest.fixture(scope="module", autouse=True)
def google(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("google") / "server.log"
    with (
        clouds.listening(port, sys.executable, "-P", decompressing_google.__file__, port, log=log),
        clouds.environment({"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}),
    ):
        yield


@pytest.mark.parametrize("name", ["run.csv", "run.csv.gz"])
def test_text_is_read_whole(name):
    assert files.read_text(f"gs://team/{name}").splitlines() == TEXT.splitlines()


@pytest.mark.parametrize("name", ["run.csv", "run.csv.gz"])
@pytest.mark.parametrize("readers", [1, 3])
def test_a_dump_is_read_whole(name, readers):
    (file,) = list_dump(f"gs://team/{name}").files
    batches = [
        rows for index in range(readers) for rows in file_reader.read_file_rows(file, ReadOptions(), index, readers)
    ]
    assert sum(len(rows.doc_ids) for rows in batches) == ROWS
