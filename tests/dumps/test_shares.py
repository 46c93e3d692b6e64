"""A large text file's shares, however they fall, hold each row once and know its line."""

import gzip
import json
import random

import pytest

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.formats.source import SourceFile


def quoted(chance, number):
    awkward = chance.choice(["", "", '""', "\n", ',\n""x"",', '\nq,""d"",1\n']) if number > 4000 else ""
    return f'q{number},1,"d{number}{awkward}"'


LINES = {
    "run.trec": ("", lambda _, number: f"q{number} Q0 é{number} 1 0.5 tag"),
    "run.jsonl": ("", lambda _, number: json.dumps({"qid": f"q{number}", "ids": [f"d{number}"]})),
    "plain.csv": ("\ufeff# a note\nqid,rank,docid\n", lambda _, number: f"q{number},1,d{number}"),
    "quoted.csv": ("qid,rank,docid\n", quoted),
}


def rows_of(file, shares):
    found = []
    for index in range(shares):
        for rows in file_reader.read_file_rows(file, ReadOptions(), index, shares):
            found += zip(rows.query_ids.to_pylist(), rows.doc_ids.to_pylist(), strict=True)
            found += [row.place for row in rows.malformed_rows]
    return found


def written(folder, name, end="\n", pack=lambda content: content):
    head, line = LINES[name]
    chance = random.Random(1)
    lines = ["oops" if number == 7000 else line(chance, number) for number in range(8000)]
    (folder / name).write_bytes(pack((head + "\n".join(lines) + "\n").replace("\n", end).encode()))
    return list_dump(str(folder / name)).files[0]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", LINES)
def test_shares_add_up(tmp_path, name, end):
    file = written(tmp_path, name, end)
    whole = sorted(map(str, rows_of(file, 1)))
    assert len(whole) == 8000 and all(sorted(map(str, rows_of(file, shares))) == whole for shares in (2, 23))


def test_text_that_is_compressed_under_a_plain_name_adds_up_too(tmp_path):
    file = written(tmp_path, "quoted.csv", pack=gzip.compress)
    assert rows_of(file, 23) == rows_of(file, 1)


@pytest.mark.parametrize("name", ["run.trec", "run.jsonl"])
def test_a_task_decodes_only_its_share(tmp_path, name, monkeypatch):
    file, chunks, decoded = written(tmp_path, name), SourceFile.read_chunks, []
    monkeypatch.setattr(
        SourceFile, "read_chunks", lambda *given: (decoded.append(len(c.data)) or c for c in chunks(*given))
    )
    rows_of(file, 10)
    assert sum(decoded) == file.size
