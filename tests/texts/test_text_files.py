import pytest

from nightfuse import NightfuseError
from nightfuse.internal.texts import text_files
from tests.support import formats
from tests.support.project import write_files

FIRST = {"_id": "d1", "text": "one"}


def test_shards_of_any_format_may_be_empty_and_so_may_a_text(tmp_path):
    lines = formats.jsonl([FIRST, {"_id": "d2", "text": None}])
    write_files(tmp_path, {"1.jsonl": lines, "2.csv": "id,title,text\nd3,A,three\n", "3.csv": ""})
    assert text_files.read_texts_by_id(str(tmp_path)) == {"d1": "one", "d2": "", "d3": "A three"}


def test_a_record_without_a_text_is_refused(tmp_path):
    write_files(tmp_path, {"a.jsonl": formats.jsonl([FIRST, {"_id": "d2"}])})
    with pytest.raises(NightfuseError, match="line 2 is not a record"):
        text_files.read_texts_by_id(str(tmp_path))
