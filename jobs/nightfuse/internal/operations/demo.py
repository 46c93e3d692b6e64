"""Write the sample project of `nightfuse demo`: an invented help desk, searched by three simulated retrievers.

A topic is an action and a thing, such as "reset password". Each topic has one query, and one document of each kind. A
retriever's score is a document's true relevance plus an error of its own. Since the errors are independent, fusion
beats each retriever. Each retriever's dump (its files of hits) is in another format, to show that nightfuse works out
how to read it.
"""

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

SAMPLE_QUERY_ID = "reset-password"
NIGHT_COUNT = 3

_ACTIONS = ["reset", "export", "delete", "share", "restore", "rename", "lock", "move"]
_THINGS = ["password", "invoice", "account", "report", "project", "calendar", "mailbox", "dashboard"]
_TOPICS = list(product(_ACTIONS, _THINGS))
_GRADE_BY_KIND = {"guide": 2, "faq": 1, "video": 1, "forum": 0, "changelog": 0}
_DOCUMENTS = list(product(_TOPICS, _GRADE_BY_KIND))
_HITS_PER_QUERY = 50

# These are standard deviations. Most of a model's error is the same every night, so that the nights look alike.
_MODEL_ERROR = 0.65
_NIGHTLY_ERROR = 0.1
# Dividing by this keeps the scores below 1, like cosine similarities.
_SCORE_SCALE = 6

# A later `nightfuse demo` recognises its own project by this first line, so the line must not change.
_HEADING = "# The demo's project. Its dumps and judgements are simulated."
_CONFIG = f"""\
{_HEADING}
store: warehouse
models:
  minilm: {{path: "dumps/minilm/{{night}}"}}      # This dump is split into many Parquet files.
  e5: {{path: "dumps/e5/{{night}}"}}              # This is a CSV file with distances and no ranks.
  bm25: {{path: "dumps/bm25/{{night}}"}}          # This is a gzipped TREC run whose ranks start at 0.
fusion: {{k: 60, top_k: 20, score_details: true}}
evaluation: {{qrels: qrels.tsv}}
texts: {{queries: queries.jsonl, corpus: corpus.jsonl}}
"""


def write_sample_project(folder: Path, last_night: date) -> Path:
    """Write the config, the texts, the judgements and the dumps. Whatever an earlier demo wrote is left as it is.

    Args:
        folder: A new or empty folder, or that of an earlier demo.
        last_night: The last of the `NIGHT_COUNT` nights to write dumps for.

    Returns:
        The path of the config.

    Raises:
        NightfuseError: The folder holds something else.
    """
    config = folder / "nightfuse.yaml"
    if not config.exists():
        if folder.exists() and any(folder.iterdir()):
            raise NightfuseError(f"{folder} is not empty. Name a new folder: nightfuse demo DIR")
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(_CONFIG)
        _write_texts_and_judgements(folder)
    elif not config.read_bytes().startswith(_HEADING.encode()):
        raise NightfuseError(f"{folder} holds a project that is not the demo's. Name a new folder: nightfuse demo DIR")
    for days_back in range(NIGHT_COUNT):
        _write_dumps(folder, last_night - timedelta(days=days_back))
    return config


def _query_id(topic: tuple[str, str]) -> str:
    return "-".join(topic)


def _doc_id(topic: tuple[str, str], kind: str) -> str:
    return f"{kind}/{_query_id(topic)}"


def _write_texts_and_judgements(folder: Path) -> None:
    queries = []
    corpus = []
    judgements = ["query-id\tcorpus-id\tscore\n"]
    for topic in _TOPICS:
        action, thing = topic
        queries.append({"_id": _query_id(topic), "text": f"How do I {action} my {thing}?"})
        for kind, grade in _GRADE_BY_KIND.items():
            text = f"{kind.title()}: {action} your {thing} from the {thing} page."
            corpus.append({"_id": _doc_id(topic, kind), "text": text})
            judgements.append(f"{_query_id(topic)}\t{_doc_id(topic, kind)}\t{grade}\n")
    (folder / "queries.jsonl").write_text("".join(json.dumps(row) + "\n" for row in queries))
    (folder / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in corpus))
    (folder / "qrels.tsv").write_text("".join(judgements))


def _write_dumps(folder: Path, night: date) -> None:
    writer_by_model = {"minilm": _write_parquet_shards, "e5": _write_csv_of_distances, "bm25": _write_gzipped_trec}
    for model_seed, (model, write_dump) in enumerate(writer_by_model.items()):
        dump = folder / "dumps" / model / str(night)
        if not (dump / "_SUCCESS").exists():
            dump.mkdir(parents=True, exist_ok=True)
            write_dump(_simulate_search(model_seed, night), dump)
            (dump / "_SUCCESS").touch()


def _compute_relevance(query_topic: tuple[str, str], doc_topic: tuple[str, str], kind: str) -> float:
    """Give a point for the same action, a point for the same thing, and half the grade if both are the same."""
    shared_words = len(set(query_topic) & set(doc_topic))
    if query_topic == doc_topic:
        return shared_words + _GRADE_BY_KIND[kind] / 2
    return shared_words


def _simulate_search(model_seed: int, night: date) -> pa.Table:
    """Return one model's hits for every query. The same model and night always give the same hits."""
    relevance = np.array([[_compute_relevance(topic, *document) for document in _DOCUMENTS] for topic in _TOPICS])
    model_error = np.random.default_rng(model_seed).normal(0, _MODEL_ERROR, relevance.shape)
    nightly_error = np.random.default_rng([model_seed, night.toordinal()]).normal(0, _NIGHTLY_ERROR, relevance.shape)
    scores = (relevance + model_error + nightly_error) / _SCORE_SCALE
    best_documents = np.argsort(-scores, axis=1)[:, :_HITS_PER_QUERY]
    doc_ids = np.array([_doc_id(topic, kind) for topic, kind in _DOCUMENTS])
    return pa.table(
        {
            "query_id": np.repeat([_query_id(topic) for topic in _TOPICS], _HITS_PER_QUERY),
            "doc_id": doc_ids[best_documents.ravel()],
            "rank": np.tile(np.arange(1, _HITS_PER_QUERY + 1), len(_TOPICS)),
            "score": np.take_along_axis(scores, best_documents, axis=1).ravel(),
        }
    )


def _write_parquet_shards(hits: pa.Table, dump: Path) -> None:
    """Write two queries to each file, as a producer with many small tasks would."""
    for number, shard in enumerate(hits.to_batches(2 * _HITS_PER_QUERY)):
        pq.write_table(pa.table(shard), dump / f"part-{number:05}.parquet")


def _write_csv_of_distances(hits: pa.Table, dump: Path) -> None:
    columns = {"qid": hits["query_id"], "docid": hits["doc_id"], "distance": 1 - hits["score"].to_numpy()}
    pyarrow.csv.write_csv(pa.table(columns), dump / "hits.csv")


def _write_gzipped_trec(hits: pa.Table, dump: Path) -> None:
    """Write ranks that start at 0, and scores on a scale like BM25's."""
    lines = [
        f"{hit['query_id']} Q0 {hit['doc_id']} {hit['rank'] - 1} {30 * hit['score']:.4f} bm25\n"
        for hit in hits.to_pylist()
    ]
    (dump / "run.trec.gz").write_bytes(gzip.compress("".join(lines).encode()))
