"""Let one model decay during simulated nights on Cranfield, and print when `status` first warns about it.

`python -m tests.audit.decay_simulation` prints the table on slow decay in docs/reference/audit.md.
"""

import logging
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import nightfuse
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from tests.audit.simulation import FIRST_NIGHT, audit, load_collection, simulate_healthy_nights
from tests.support.project import Project

MODEL = "minilm"
HEALTHY_NIGHTS = 20


def replace_hits(lists, age):
    chance = random.Random(age)
    docs = sorted({doc for hits in lists.values() for doc in hits})
    return {
        query: list(dict.fromkeys(chance.choice(docs) if chance.random() < 0.005 * age else doc for doc in hits))
        for query, hits in lists.items()
    }


def blur_order(lists, age):
    chance = random.Random(age)
    return {
        query: sorted(hits, key=lambda doc: hits.index(doc) + chance.gauss(0, 0.7 * age))
        for query, hits in lists.items()
    }


def lose_queries(lists, age):
    chance = random.Random(age)
    return {query: hits for query, hits in lists.items() if chance.random() > 0.002 * age}


def simulate(collection, decay, nights):
    """Return the first warning's night and its decays, and the first night that was held. Nights count from 1."""
    warning = first_held = None
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), EngineProvider(Spark(), None), "local")
        project.configure({model: {} for model in collection.lists})
        for day, night in enumerate(simulate_healthy_nights(collection, nights)):
            age = day + 1 - HEALTHY_NIGHTS
            lists = decay(night.lists[MODEL], age) if decay and age > 0 else night.lists[MODEL]
            if audit(project, replace(night, lists=night.lists | {MODEL: lists}), day):
                first_held = first_held or day + 1
            decays = nightfuse.Project(project.file).status().decays
            if decays and not warning:
                warning = day + 1, {found.model: (found.since - FIRST_NIGHT).days + 1 for found in decays}
    return warning, first_held


def main():
    logging.disable()
    collection = load_collection(Path(__file__).parents[3] / "shared/data/cranfield")
    for decay, nights in {replace_hits: 60, blur_order: 60, lose_queries: 60, None: 200}.items():
        print(decay.__name__ if decay else "healthy", *simulate(collection, decay, nights), flush=True)


if __name__ == "__main__":
    main()
