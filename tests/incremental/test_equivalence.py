"""An incremental night publishes exactly what the equivalent full dumps would."""

import random
from copy import deepcopy
from itertools import accumulate

import numpy as np
import pytest

from nightfuse.internal.arrays import close_up_ranks
from nightfuse.internal.engine import sizing
from nightfuse.internal.takedowns import enforcement
from tests.support import oracle
from tests.support.chain import Chain, night, overlay, ranked
from tests.support.project import TEXTS, Project

FUSIONS = [
    {},
    {"method": "sum", "score_details": True, "top_k": 5},
    {"document": "^[^#]+", "merge_chunks": True},
]


def delete(ranks, deleted):
    """Apply the guide's rule to a list, one document at a time."""
    ranks = dict(ranks)
    for doc in [doc for doc in ranks if doc in deleted]:
        rank = ranks.pop(doc)
        makes_a_tie = rank in ranks.values() and rank + 1 in ranks.values()
        if not makes_a_tie:
            ranks = {other: old - 1 if old > rank else old for other, old in ranks.items()}
    return ranks


@pytest.mark.parametrize(
    ("ranks", "deleted", "expected"),
    [
        ([1, 5, 20, 21], 3, [1, 5, 20]),
        ([1, 1, 2, 2, 3, 4], 5, [1, 1, 2, 2, 3]),
        ([1, 5, 20], 1, [1, 19]),
        ([1, 1, 3], 1, [1, 2]),
        ([1, 1, 2], 1, [1, 2]),
    ],
)
def test_only_the_hits_below_a_deleted_one_move(ranks, deleted, expected):
    is_removed = np.arange(len(ranks)) == deleted
    assert close_up_ranks(np.array(ranks), is_removed, np.zeros(len(ranks))).tolist() == expected


def test_any_deletions_from_lists_with_gaps_and_ties_follow_the_rule():
    world = World(0)
    lists = [world.search() for _ in range(2000)]
    deleted = set(world.docs[::2])
    hits = [(rank, doc in deleted, index) for index, ranks in enumerate(lists) for doc, rank in ranks.items()]
    expected = [rank for ranks in lists for rank in delete(ranks, deleted).values()]
    assert close_up_ranks(*map(np.array, zip(*hits, strict=True))).tolist() == expected


class World:
    """Questions, documents and lists that change at random. Lists are kept by question, which may change its id."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.docs = [f"d{number // 2}#{number % 2}" for number in range(400)]
        self.questions = {f"q{number}": f"What is {number}?" for number in range(60)}
        self.lists = {model: {question: self.search() for question in self.questions.values()} for model in "ab"}
        self.as_searched = deepcopy(self.lists)

    def search(self):
        """Return each hit's rank. The ranks have ties and gaps."""
        docs = self.chance.sample(self.docs, self.chance.randint(2, 6))
        return dict(zip(docs, accumulate(self.chance.choices([0, 1, 1, 2, 4], k=6), initial=1), strict=False))

    def change(self):
        """Change a few things, and return the questions that each model has searched again."""
        chance = self.chance
        if chance.random() < 0.7:
            self.docs = chance.sample(self.docs, len(self.docs) - 10)
        left, reworded, first, second, again = chance.sample(sorted(self.questions), 5)
        searched = {model: set() for model in "ab"}
        if chance.random() < 0.5:
            del self.questions[left]
        if chance.random() < 0.5:
            self.questions[first], self.questions[second] = self.questions[second], self.questions[first]
        if chance.random() < 0.5:
            query = chance.choice([reworded, f"new{chance.random()}"])
            self.questions[query] = f"Why {chance.random()}?"
            searched["a"].add(self.questions[query])
        if chance.random() < 0.7:
            searched[chance.choice("ab")].add(self.questions[again])
        for model, lists in self.lists.items():
            for question, ranks in lists.items():
                lists[question] = delete(ranks, ranks.keys() - set(self.docs))
            for question in sorted(searched[model]):
                lists[question] = self.as_searched[model][question] = self.search()
        return searched

    def dumps(self, searched=None):
        """Return each hit's rank and score. A hit keeps the score that it was found with when its rank changes."""
        return {
            model: {
                query: {
                    doc: (rank, 1 / self.as_searched[model][question][doc]) for doc, rank in lists[question].items()
                }
                for query, question in self.questions.items()
                if question in (searched[model] if searched else lists)
            }
            for model, lists in self.lists.items()
        }


def write_with_scores(chain, number, dumps):
    for model, run in dumps.items():
        rows = [f"{query},{doc},{rank},{score}\n" for query, hits in run.items() for doc, (rank, score) in hits.items()]
        rows += [f"{query},-1,1,0\n" for query, hits in run.items() if not hits]
        chain.project.put(model, {"hits.csv": "query_id,doc_id,rank,score\n" + "".join(rows)}, night(number))


def assert_equal_nights(incremental, full, seed, nights, monkeypatch):
    world = World(seed)
    settings = {"texts": TEXTS, "fusion": FUSIONS[seed % len(FUSIONS)]}
    reading = {"scores": "similarity", "order": "rank"}
    incremental.configure(reading, reading | {"depth": 4}, **settings)
    full.project.configure({"a": reading, "b": reading | {"depth": 4}}, **settings)
    plan_sizing = sizing.plan_sizing
    for number in range(nights):
        searched = world.change() if number else None
        buckets = world.chance.choice([1, 2, 4])
        update = {"buckets": buckets}
        monkeypatch.setattr(sizing, "plan_sizing", lambda *given, u=update: plan_sizing(*given).model_copy(update=u))
        for chain, dumps in ((incremental, world.dumps(searched)), (full, world.dumps())):
            chain.write_questions(world.questions)
            chain.write_corpus(world.docs)
            write_with_scores(chain, number, dumps)
            assert chain.run(number).published

        rows, full_rows = (chain.project.rows(night(number)) for chain in (incremental, full))
        assert sorted(map(repr, rows)) == sorted(map(repr, full_rows))  # The rows include the release's id.
        release, full_release = incremental.release(number), full.release(number)
        assert (release.queries, release.rows) == (full_release.queries, full_release.rows)
        for model in "ab":
            assert release.models[model].shared_hits == full_release.models[model].shared_hits
            assert release.models[model].lists.summary.rows_kept == full_release.models[model].lists.summary.rows_kept
        served = incremental.project.served(
            night(number), [int(query[1:]) for query in world.questions if query[0] == "q"]
        )
        assert served.items() <= full.published(number).items()


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_give_the_rows_and_the_release_id_of_full_dumps(chain, tmp_path_factory, monkeypatch, seed):
    full = Chain(Project(tmp_path_factory.mktemp("full"), chain.project.engines, "local"))
    assert_equal_nights(chain, full, seed, nights=6, monkeypatch=monkeypatch)


def test_each_engine_moves_and_shortens_lists(on_each_engine):
    chain = Chain(on_each_engine)
    chain.configure(texts=TEXTS)
    questions = {f"q{number}": f"What is {number}?" for number in range(60)}
    docs = [f"d{number}" for number in range(25)]
    runs = {model: oracle.random_run(model, queries=60, hits=4) | {"q2": ranked("old", "d1")} for model in "ab"}
    chain.write_questions(questions)
    chain.write_corpus([*docs, "old"])
    chain.publish(0, runs, engine="local")

    questions["moved"] = questions.pop("q1")
    chain.write_questions(questions)
    chain.write_corpus(docs)
    chain.publish(1, {"a": {"q3": ranked("d9", "d8")}})

    for run in runs.values():
        run.update(moved=run.pop("q1"), q2=ranked("d1"))
    assert chain.published(1) == oracle.rrf(overlay(runs, {"a": {"q3": ranked("d9", "d8")}}))


CHANGE = {"a": {"q1": ranked("d3", "d2")}}


@pytest.mark.parametrize("request_", [{"k": 5, "top_k": 3}, {"weights": {"b": 0}}])
def test_other_settings_apply_to_the_carried_queries_too(chain, request_):
    runs = chain.start()
    chain.publish(1, CHANGE, **request_)
    assert chain.published(1) == oracle.rrf(overlay(runs, CHANGE), **request_)
    chain.publish(2, {})
    assert chain.published(2) == oracle.rrf(overlay(runs, CHANGE))


def test_a_full_model_can_be_fused_with_an_incremental_one(chain):
    chain.configure(b={"incremental": False})
    runs = chain.start()
    change = CHANGE | {"b": runs["b"] | {"q5": ranked("d7", "d1")}}
    chain.publish(1, change)
    assert chain.published(1) == oracle.rrf(overlay(runs, change))


def test_a_blocked_document_stays_out_and_returns_to_carried_lists(chain):
    runs = chain.start()
    everything = oracle.rrf(overlay(runs, CHANGE))
    enforcement.block(chain.project.stored, ["d3"], False, None, None).require_complete()
    for number in (1, 2):
        chain.publish(number, CHANGE)
        assert chain.published(number) == oracle.without(everything, "d3")
    enforcement.unblock(chain.project.stored, ["d3"], False).require_complete()
    chain.publish(3, {})
    assert chain.published(2) == chain.published(3) == everything
