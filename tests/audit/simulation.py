"""Simulate months of a search service on a public collection, and count the audit's misses and false alarms.

`python -m tests.audit.simulation` prints the table of docs/reference/audit.md. The tests run a shorter simulation.
"""

import json
import logging
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from nightfuse.errors import HeldError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from tests.audit.test_model_checks import lists_in, shards
from tests.support import formats
from tests.support.project import TEXTS, Project, write_files

FIRST_NIGHT = date(2026, 1, 5)  # A Monday.
HITS = 40


@dataclass(frozen=True)
class Night:
    """What the producers deliver: each model's lists by query, the questions and the corpus."""

    lists: dict
    questions: dict
    corpus: dict


def read_texts(path):
    records = map(json.loads, path.read_text().splitlines())
    return {record["_id"]: record["text"] or "(empty)" for record in records}


def search_by_characters(questions, corpus, size, dimensions=None):
    """Rank by the TF-IDF of character n-grams. A random projection to few dimensions blurs it, as an embedding does."""
    texts = [*questions.values(), *corpus.values()]
    counts = [Counter(text[start : start + size] for start in range(len(text) - size + 1)) for text in texts]
    frequencies = Counter(gram for grams in counts for gram in grams)
    columns = {gram: column for column, gram in enumerate(gram for gram, n in frequencies.items() if n > 1)}
    vectors = np.zeros((len(texts), len(columns)), np.float32)
    for row, grams in enumerate(counts):
        for gram in grams.keys() & columns.keys():
            vectors[row, columns[gram]] = grams[gram] * np.log(len(texts) / frequencies[gram])
    if dimensions:
        vectors = vectors @ np.random.default_rng(0).standard_normal((len(columns), dimensions), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    scores = vectors[: len(questions)] @ vectors[len(questions) :].T
    docs = list(corpus)
    return {
        query: [docs[index] for index in np.argsort(-row)[:100] if row[index] > 0]
        for query, row in zip(questions, scores, strict=True)
    }


def load_collection(folder):
    """Return a whole collection as one night. One that has no runs is searched in three simple ways."""
    questions, corpus = read_texts(folder / "queries.jsonl"), read_texts(folder / "corpus.jsonl")
    if (folder / "runs").exists():
        return Night({path.stem: lists_in(path) for path in sorted((folder / "runs").iterdir())}, questions, corpus)
    searches = {"single": (1, None), "pairs": (2, None), "blurred": (1, 512)}
    lists = {model: search_by_characters(questions, corpus, *search) for model, search in searches.items()}
    return Night(lists, questions, corpus)


def simulate_healthy_nights(collection, count, seed=0):
    """Yield nights with quiet weekends, a growing and changing corpus, new questions and approximate search."""
    chance = np.random.default_rng(seed)
    docs, queries = list(collection.corpus), chance.permutation(list(collection.questions)).tolist()
    is_live = chance.random(len(docs)) < 0.6
    texts = dict(collection.corpus)
    for day in range(count):
        # Each night, 1% of the documents are deleted, a few more are added, and 1% are edited.
        is_live = np.where(is_live, chance.random(len(docs)) > 0.01, chance.random(len(docs)) < 0.04)
        for doc in chance.choice(docs, len(docs) // 100):
            texts[doc] += f" Revised on day {day}."
        corpus = {doc: texts[doc] for doc, live in zip(docs, is_live, strict=True) if live}
        known = queries[: int(len(queries) * min(0.7 + day / 500, 1))]
        share_asked = chance.uniform(0.3, 0.45) if day % 7 >= 5 else chance.uniform(0.7, 1)
        asked = [query for query in known if chance.random() < share_asked]

        lists = {model: {} for model in collection.lists}
        for model, full_lists in collection.lists.items():
            for query in asked:
                found = [doc for doc in full_lists[query] if doc in corpus and chance.random() > 0.03]
                order = np.argsort(np.arange(1, len(found) + 1) * chance.normal(1, 0.15, len(found)))
                if found and chance.random() > 0.01:  # Otherwise the search has timed out.
                    lists[model][query] = [found[index] for index in order[:HITS]]
        yield Night(lists, {query: collection.questions[query] for query in asked}, corpus)


def change_lists(night, change, models=None):
    """Apply a change to the lists of the first `models` models, or of all."""
    changed = {model: change(lists) for model, lists in list(night.lists.items())[:models]}
    return replace(night, lists=night.lists | changed)


def shift(share):
    def change(lists):
        queries = list(lists)[: round(share * len(lists))]
        return lists | dict(zip(queries, [lists[query] for query in queries[1:] + queries[:1]], strict=True))

    return change


def map_hits(change):
    return lambda lists: {query: change(docs) for query, docs in lists.items()}


def renumber(night):
    docs = list(night.corpus)
    next_doc = dict(zip(docs, docs[7:] + docs[:7], strict=True))
    return map_hits(lambda hits: [next_doc[doc] for doc in hits])


def drop_index_shard(night):
    lost = set(list(night.corpus)[::4])
    return map_hits(lambda hits: [doc for doc in hits if doc not in lost])


def put_first(night, count, is_same):
    """Put random documents on top of every list. All models get the same ones for a query, and so still agree."""
    docs = list(night.corpus)

    def add_documents(query, hits):
        added = random.Random("" if is_same else query).sample(docs, count)
        return list(dict.fromkeys(added + hits))[:HITS]

    return change_lists(night, lambda lists: {query: add_documents(query, hits) for query, hits in lists.items()})


def take_part(mapping, step):
    return dict(list(mapping.items())[::step])


def shuffle_texts(texts):
    return dict(zip(texts, [*list(texts.values())[7:], *list(texts.values())[:7]], strict=True))


BREAKS = {
    "all models shifted": lambda night: change_lists(night, shift(1)),
    "two models shifted": lambda night: change_lists(night, shift(1), 2),
    "a third of all models' queries shifted": lambda night: change_lists(night, shift(1 / 3)),
    "a quarter of one model's queries shifted": lambda night: change_lists(night, shift(1 / 4), 1),
    "the same hits for every query": lambda night: change_lists(
        night, lambda lists: dict.fromkeys(lists, max(lists.values(), key=len))
    ),
    "documents renumbered in all indexes": lambda night: change_lists(night, renumber(night)),
    "documents renumbered in one index": lambda night: change_lists(night, renumber(night), 1),
    "one index has lost a shard": lambda night: change_lists(night, drop_index_shard(night), 1),
    "one model reversed": lambda night: change_lists(night, map_hits(lambda hits: hits[::-1]), 1),
    "all models reversed": lambda night: change_lists(night, map_hits(lambda hits: hits[::-1])),
    "all lists sorted by id": lambda night: change_lists(night, map_hits(sorted)),
    "all lists without their first five hits": lambda night: change_lists(night, map_hits(lambda hits: hits[5:])),
    "five random documents on top of each list": lambda night: put_first(night, 5, is_same=False),
    "the same two documents on top of all lists": lambda night: put_first(night, 2, is_same=True),
    "all lists cut short": lambda night: change_lists(night, map_hits(lambda hits: hits[:10])),
    "one model has half the queries": lambda night: change_lists(night, lambda lists: take_part(lists, 2), 1),
}
BREAKS_OF_TEXTS = {
    "query ids that match no question": lambda night: change_lists(
        night, lambda lists: {f"x{query}": hits for query, hits in lists.items()}
    ),
    "a tenth of the corpus": lambda night: replace(night, corpus=take_part(night.corpus, 10)),
    "the corpus has its texts under other ids": lambda night: replace(night, corpus=shuffle_texts(night.corpus)),
    "the questions are under other ids": lambda night: replace(night, questions=shuffle_texts(night.questions)),
    "half the questions were searched": lambda night: change_lists(
        night, lambda lists: {query: lists[query] for query in take_part(night.questions, 2) if query in lists}
    ),
    "an error page for a third of the documents": lambda night: replace(
        night, corpus=night.corpus | dict.fromkeys(take_part(night.corpus, 3), "403 Forbidden")
    ),
    "a placeholder for every question": lambda night: replace(
        night, questions=dict.fromkeys(night.questions, "undefined")
    ),
    "all indexes have lost a shard": lambda night: change_lists(night, drop_index_shard(night)),
}


def audit(project, night, day, **options):
    """Run a night, and return the findings for which it is held."""
    when = FIRST_NIGHT + timedelta(day)
    for model, lists in night.lists.items():
        project.put(model, shards(lists), when)
    for name, texts in {TEXTS["queries"]: night.questions, TEXTS["corpus"]: night.corpus}.items():
        write_files(project.root, {name: formats.jsonl([{"_id": key, "text": text} for key, text in texts.items()])})
    try:
        project.run(when, **options)
    except HeldError as error:
        return error.findings
    return []


def measure_rates(project, collection, has_texts, nights, break_days):
    """Return the false alarms by day, the broken nights that passed, and the number of broken nights."""
    project.configure({model: {} for model in collection.lists}, **({"texts": TEXTS} if has_texts else {}))
    breaks = BREAKS | (BREAKS_OF_TEXTS if has_texts else {})
    false_alarms, missed = {}, []
    for day, night in enumerate(simulate_healthy_nights(collection, nights)):
        if day in break_days:
            missed += [(day, name) for name in breaks if not audit(project, breaks[name](night), day, dry_run=True)]
        findings = audit(project, night, day)
        if findings:
            false_alarms[day] = findings
    return false_alarms, missed, len(breaks) * len(break_days)


def main():
    logging.disable()
    for name in ("cranfield", "capretrieval-zh"):
        collection = load_collection(Path(__file__).parents[3] / "shared/data" / name)
        for has_texts in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                project = Project(Path(folder), EngineProvider(Spark(), Path(folder, "spark.log")), "local")
                # The broken nights are two weekdays, a Saturday and a Monday.
                false_alarms, missed, broken = measure_rates(project, collection, has_texts, 200, [1, 45, 103, 154])
            print(f"| {name} | {has_texts} | {broken - len(missed)} of {broken} | {len(false_alarms)} of 200 |")
            print(*missed, *false_alarms.items(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
