import numpy as np
import pyarrow as pa
import pytest

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction.size_estimate import estimate_dump_size
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("rows", [20_000, 100_000])  # Only a small file is fetched in one read.
def test_the_size_of_a_file_with_many_batches_is_estimated_from_its_first(open_writer, rows, tmp_path):
    numbers = np.arange(rows)
    table = pa.table({"qid": numbers // 100, "docid": numbers, "rank": numbers % 100 + 1})
    path = str(tmp_path / "hits.arrow")
    with open_writer(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    estimate = estimate_dump_size(list_dump(path).files, DumpEvidence(ReadOptions()))
    assert estimate.rows == pytest.approx(rows, rel=0.05)
