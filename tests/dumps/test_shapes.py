import os

from nightfuse.errors import DumpError, Remedy
from tests.support.reading import read
from tests.support.shapes import random_shape

SEEDS = range(int(os.environ.get("SHAPES", 400)))


def attempt(saved, folder, settings):
    (folder / saved.name).write_bytes(saved.content)
    try:
        return read(folder / saved.name, **settings)[0]
    except DumpError as error:
        return error


def test_any_shape_gives_its_ranking_or_a_refusal(tmp_path):
    outcomes = {seed: attempt(random_shape(seed), tmp_path, {}) for seed in SEEDS}
    read_as = {seed: run for seed, run in outcomes.items() if not isinstance(run, DumpError)}
    assert [seed for seed, run in read_as.items() if run != random_shape(seed).run] == []
    assert len(SEEDS) / 8 < len(read_as) < len(SEEDS)


def followed(saved, folder):
    """Read a dump, applying each suggested remedy that is correct for it, and return the lists or the last error."""
    settings, taken = {"columns": {}, "where": {}}, set()
    while isinstance(outcome := attempt(saved, folder, settings), DumpError):
        offered = [part for part in outcome.args if isinstance(part, Remedy) and part.setting not in taken]
        true = [
            one
            for one in offered
            if one.setting in saved.facts and one.value in (saved.facts[one.setting], "NAME", "N")
        ]
        if not true:
            return str(outcome)
        for remedy in true:
            section, _, name = remedy.setting.rpartition(".")
            (settings[section] if section else settings)[name] = saved.facts[remedy.setting]
            taken.add(remedy.setting)
    return outcome


def test_following_the_remedies_gives_the_ranking(tmp_path):
    outcomes = {seed: followed(random_shape(seed), tmp_path) for seed in SEEDS}
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome != random_shape(seed).run} == {}
