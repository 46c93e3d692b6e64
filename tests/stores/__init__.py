"""Stores that released versions wrote, one for each format. They are never written again.

`python -m tests.stores /project` makes one with whichever nightfuse is importable, through its command line alone.
"""

import os
from datetime import date

from tests.support import formats, oracle

ROLLED_BACK, WITHDRAWN, RERANKED, HELD = (date(2026, 1, day) for day in range(1, 5))
CONFIG = """\
store: store
models:
  a: {path: "dumps/a/{night}"}
  b: {path: "dumps/b/{night}"}
fusion: {top_k: 5, score_details: true}
texts: {queries: queries.tsv, corpus: corpus.tsv}
rerank: {method: keyword, top_n: 3}
"""


def runs_of(night):
    return {model: oracle.random_run(f"{model}{night}", queries=4, hits=5, pool=8) for model in "ab"}


def write_file(path, content):
    """Write a file with a fixed modification time, so that a test can recreate the exact inputs of a store."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (1_767_225_600, 1_767_225_600))


def write_dumps(root):
    for night in (ROLLED_BACK, WITHDRAWN, RERANKED, HELD):
        for model, run in runs_of(night).items():
            write_file(root / f"dumps/{model}/{night}/run.trec", formats.ALL["run"](run))
            write_file(root / f"dumps/{model}/{night}/_SUCCESS", b"")


def write_project(root):
    write_file(root / "nightfuse.yaml", CONFIG.encode())
    write_file(root / "queries.tsv", "".join(f"q{n}\tquestion {n}\n" for n in range(4)).encode())
    write_file(root / "corpus.tsv", "".join(f"d{n}\tdocument {n}\n" for n in range(8)).encode())
