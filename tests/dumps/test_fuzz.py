"""Mutated dumps, judgements and texts, in a process of their own so that an abort is seen. FUZZ sets how many."""

import faulthandler
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa

from nightfuse import NightfuseError
from nightfuse.internal.analysis import qrels
from nightfuse.internal.config.texts import QuestionFiles
from nightfuse.internal.texts import text_files
from tests.support import cases, export_cases, formats, oracle
from tests.support.reading import read
from tests.support.shapes import random_shape

TOKENS = [
    token.encode() for token in [*'",\t\n[]{}: \\²', "null", "[]", "{}", "-1", "1e999", "true", "\\ud800", "9" * 30]
]


def read_texts(path):
    return text_files.read_texts_by_id(QuestionFiles.at(path))


def seeds():
    run = oracle.random_run(1, queries=3, hits=4)
    found = [(name, write(run)) for name, write in (formats.BINARY | formats.TEXT).items()] * 4
    for case in (cases.ACCEPTED | cases.REFUSED | export_cases.ACCEPTED | export_cases.REFUSED).values():
        found += [(Path(name).name, content) for name, content in case.files.items() if 0 < len(content) < 9000]
    found += [(saved.name, saved.content) for saved in map(random_shape, range(100))]
    if pa.cpp_version_info.major < 21:  # The manual warns that a damaged ORC file can abort these versions.
        found = [(name, content) for name, content in found if not name.endswith(".orc")]
    return [(name, content.encode() if isinstance(content, str) else content) for name, content in found]


def mutated(data, chance):
    for _ in range(chance.choice([1, 1, 2, 5])):
        # Binary formats keep their directory at the end.
        at = chance.randrange(chance.choice([0, max(len(data) - 600, 0)]), len(data) + 1)
        end, other = at + chance.choice([0, 1, 1, 4, 20]), chance.randrange(len(data) + 1)
        flipped = bytes(byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1])
        changes = [(flipped, at + 1)] * 3 + [(chance.choice(TOKENS), end), (b"", end), (data[other : other + 12], at)]
        middle, resume = chance.choice(changes)
        data = data[:at] + middle + data[resume:]
    return data


def fuzz(folder, numbers):
    known, outcomes = seeds(), Counter()
    for number in numbers:
        chance = random.Random(number)
        name, data = chance.choice(known)
        (path := folder / name).write_bytes(mutated(data, chance))
        (folder / "last").write_text(f"{number} {name}")
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            chance.choice([read] * 6 + [qrels.read_qrels, read_texts])(str(path))
            outcomes["read"] += 1
        except NightfuseError:
            outcomes["refused"] += 1
        path.unlink()
    return outcomes


def test_no_input_gives_a_crash_a_hang_or_a_traceback(tmp_path):
    command = [sys.executable, "-m", __name__, tmp_path, os.environ.get("FUZZ", "500")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, (tmp_path / "last").read_text() + done.stderr
    assert "read" in done.stdout and "refused" in done.stdout


if __name__ == "__main__":
    print(fuzz(Path(sys.argv[1]), range(int(sys.argv[2]))))
