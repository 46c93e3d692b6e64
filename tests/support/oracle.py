"""Slow, exact reference implementations that the tests compare nightfuse with. They share no code with it.

A `run` is one model's lists as `{query: {doc: rank}}`. A `ranking` is a fused result as `{query: [(doc, score), ...]}`.
"""

import math
import random
from collections import defaultdict
from fractions import Fraction


def rrf(runs, weights=None, k=60, top_k=100, depth=None):
    """Fuse `{model: run}` with exact fractions, and break ties by the bytes of the document ids."""
    sums = defaultdict(lambda: defaultdict(Fraction))
    for model, run in runs.items():
        weight = Fraction(str((weights or {}).get(model, 1)))
        for query, ranks in run.items():
            for doc, rank in ranks.items():
                if weight and rank <= ((depth or {}).get(model) or rank):
                    sums[query][doc] += weight / (Fraction(str(k)) + rank)
    return {
        query: [(doc, float(docs[doc])) for doc in sorted(docs, key=lambda doc: (-docs[doc], doc.encode()))[:top_k]]
        for query, docs in sums.items()
    }


def without(ranking, *docs, top_k=None):
    """Return a ranking with these documents removed, and then cut to `top_k`."""
    return {query: [hit for hit in hits if hit[0] not in docs][:top_k] for query, hits in ranking.items()}


def ranking_of(rows):
    """Turn rows with query_id, doc_id, rank and score into a ranking, and assert that no rank is skipped."""
    ranking = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["rank"]):
        ranking[row["query_id"]].append((row["doc_id"], row["score"]))
        assert row["rank"] == len(ranking[row["query_id"]])
    return dict(ranking)


def random_run(seed, queries=20, hits=12, pool=25):
    chance = random.Random(seed)
    return {
        f"q{query}": {f"d{doc}": rank for rank, doc in enumerate(chance.sample(range(pool), hits), 1)}
        for query in range(queries)
    }


def read_trec(path, column=3):
    """Read a TREC file as `{query: {doc: value}}`. The value is the rank from 1, or the score if `column` is 4."""
    rows = [line.split() for line in path.read_text().splitlines()]
    shift = 1 - min(int(row[3]) for row in rows)
    run = defaultdict(dict)
    for row in rows:
        run[row[0]][row[2]] = int(row[3]) + shift if column == 3 else float(row[4])
    return dict(run)


def ndcg_at_10(ranking, qrels_path):
    gains = defaultdict(dict)
    for row in map(str.split, qrels_path.read_text().splitlines()):
        if row[-1] != "score":
            gains[row[0]][row[-2]] = int(row[-1])

    def dcg(values):
        return sum(max(value, 0) / math.log2(rank + 1) for rank, value in enumerate(values[:10], 1))

    return sum(
        dcg([judged.get(doc, 0) for doc, _ in ranking.get(query, [])]) / dcg(sorted(judged.values(), reverse=True))
        for query, judged in gains.items()
    ) / len(gains)
