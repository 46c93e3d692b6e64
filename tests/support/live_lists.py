"""A project whose every question can be asked on both paths, because its retrievers return the lists of its dumps."""

import random

import nightfuse
from tests.support import formats
from tests.support.project import write_files

WORDS = ["tide", "moon", "lava", "ice", "wind", "rock", "salt", "reef"]
TEXTS = {"queries": "queries.jsonl", "corpus": {"path": "corpus.jsonl", "metadata": ["lang", "year"]}}
NO_AUDIT = "The lists are random."


class LiveLists:
    """Random lists with many ties. Model `a` dumps ranks and scores, `b` only scores, and `c` only distances.

    The table has each query under another question, so that the query's real question is searched live. Both have the
    same words, and so get the same scores from a reranker that reads words.
    """

    def __init__(self, project, seed=0, queries=6):
        rng = random.Random(seed)
        self.project = project
        self.corpus = {
            f"d{document}#{chunk}": {
                "text": " ".join(rng.choices(WORDS, k=4)),
                "metadata": {"lang": rng.choice(["en", "de", "fr"]), "year": rng.choice([2025, 2026])},
            }
            for document in range(10)
            for chunk in range(3)
        }
        self.questions = [f"{number} {' '.join(rng.sample(WORDS, 2))}" for number in range(queries)]
        self.lists = {model: {question: self._draw(rng, model) for question in self.questions} for model in "abc"}
        self.calls = []

        corpus = [{"_id": key, "text": entry["text"], **entry["metadata"]} for key, entry in self.corpus.items()]
        stored = [{"_id": f"q{n}", "text": in_table(question)} for n, question in enumerate(self.questions)]
        write_files(project.root, {"corpus.jsonl": formats.jsonl(corpus), "queries.jsonl": formats.jsonl(stored)})
        for model, lists in self.lists.items():
            rows = [
                {"query_id": f"q{number}", "doc_id": doc_id, "distance" if model == "c" else "score": score}
                | ({"rank": rank} if model == "a" else {})
                for number, pairs in enumerate(lists.values())
                for rank, (doc_id, score) in enumerate(pairs, 1)
            ]
            project.put(model, {"hits.jsonl": formats.jsonl(rows)})

    def _draw(self, rng, model):
        doc_ids = rng.sample(sorted(self.corpus), rng.randint(1, 18))
        scores = sorted((rng.randint(1, 8) / 4 for _ in doc_ids), reverse=model != "c")
        return list(zip(doc_ids, scores, strict=True))

    def publish(self, models=None, **sections):
        self.project.configure(models or {model: {} for model in "abc"}, texts=TEXTS, **sections)
        self.project.run(skip_audit=NO_AUDIT)
        return self

    def retriever(self, model):
        def retrieve(question, k):
            self.calls.append((model, k))
            return [
                {"doc_id": key, "score": score, **self.corpus[key]} for key, score in self.lists[model][question][:k]
            ]

        return retrieve

    def open(self, **retrievers):
        """Open a reader with the dumps' retrievers, of which these replace some."""
        return nightfuse.open(
            self.project.store, retrievers={model: self.retriever(model) for model in "abc"} | retrievers
        )


def in_table(question):
    return f"the {question}"
