"""The demo's project: an invented help desk, searched by three simulated retrievers that err independently."""

import gzip
import json
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from nightfuse.errors import NightfuseError

QUERY = "reset-password"
_ACTIONS = ["reset", "export", "delete", "share", "restore", "rename", "lock", "move"]
_THINGS = ["password", "invoice", "account", "report", "project", "calendar", "mailbox", "dashboard"]
_KINDS = {"guide": 2, "faq": 1, "video": 1, "forum": 0, "changelog": 0}
_HITS = 50
_HEADING = "# The demo's project. Its dumps and judgements are simulated."
_CONFIG = f"""\
{_HEADING}
store: warehouse
models:
  minilm: {{path: "dumps/minilm/{{night}}"}}      # Parquet shards
  e5: {{path: "dumps/e5/{{night}}"}}              # CSV with distances and no ranks
  bm25: {{path: "dumps/bm25/{{night}}"}}          # gzipped TREC, counted from 0
fusion: {{k: 60, top_k: 20, score_details: true}}
evaluation: {{qrels: qrels.tsv}}
texts: {{queries: queries.jsonl, corpus: corpus.jsonl}}
"""


def write(folder: Path, last_night: date) -> Path:
    """Write what is not there yet, and return the config."""
    config = folder / "nightfuse.yaml"
    if not config.exists():
        if folder.exists() and any(folder.iterdir()):
            raise NightfuseError(f"{folder} is not empty. Name a new folder: nightfuse demo DIR")
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(_CONFIG)
        _write_texts(folder)
    elif not config.read_bytes().startswith(_HEADING.encode()):
        raise NightfuseError(f"{folder} holds a project that is not the demo's. Name a new folder: nightfuse demo DIR")
    for night in (last_night - timedelta(days=days) for days in range(3)):
        for number, (model, save) in enumerate({"minilm": _as_parquet, "e5": _as_csv, "bm25": _as_trec}.items()):
            dump = folder / "dumps" / model / str(night)
            if not (dump / "_SUCCESS").exists():
                dump.mkdir(parents=True, exist_ok=True)
                save(_search(number, night), dump)
                (dump / "_SUCCESS").touch()
    return config


def _write_texts(folder: Path) -> None:
    topics = list(product(_ACTIONS, _THINGS))
    queries = [{"_id": f"{action}-{thing}", "text": f"How do I {action} my {thing}?"} for action, thing in topics]
    corpus = [
        {"_id": f"{kind}/{action}-{thing}", "text": f"{kind.title()}: {action} your {thing} from the {thing} page."}
        for (action, thing), kind in product(topics, _KINDS)
    ]
    for name, rows in (("queries", queries), ("corpus", corpus)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    judged = [f"{query['_id']}\t{kind}/{query['_id']}\t{_KINDS[kind]}\n" for query, kind in product(queries, _KINDS)]
    (folder / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(judged))


def _search(model: int, night: date) -> pa.Table:
    topics = list(product(_ACTIONS, _THINGS))
    docs = list(product(topics, _KINDS))
    truth = np.array(
        [[(q[0] == d[0]) + (q[1] == d[1]) + (q == d) * _KINDS[kind] / 2 for d, kind in docs] for q in topics]
    )
    bias = np.random.default_rng(model).normal(0, 0.65, truth.shape)
    scores = (truth + bias + np.random.default_rng([model, night.toordinal()]).normal(0, 0.1, truth.shape)) / 6
    best = np.argsort(-scores, axis=1)[:, :_HITS]
    return pa.table(
        {
            "query_id": np.repeat(["-".join(topic) for topic in topics], _HITS),
            "doc_id": np.array([f"{kind}/{'-'.join(topic)}" for topic, kind in docs])[best.ravel()],
            "rank": np.tile(np.arange(1, _HITS + 1), len(topics)),
            "score": np.take_along_axis(scores, best, axis=1).ravel(),
        }
    )


def _as_parquet(hits: pa.Table, dump: Path) -> None:
    for number, shard in enumerate(hits.to_batches(2 * _HITS)):
        pq.write_table(pa.table(shard), dump / f"part-{number:05}.parquet")


def _as_csv(hits: pa.Table, dump: Path) -> None:
    columns = {"qid": hits["query_id"], "docid": hits["doc_id"], "distance": 1 - hits["score"].to_numpy()}
    pyarrow.csv.write_csv(pa.table(columns), dump / "hits.csv")


def _as_trec(hits: pa.Table, dump: Path) -> None:
    lines = (f"{h['query_id']} Q0 {h['doc_id']} {h['rank'] - 1} {30 * h['score']:.4f} bm25\n" for h in hits.to_pylist())
    (dump / "run.trec.gz").write_bytes(gzip.compress("".join(lines).encode()))
