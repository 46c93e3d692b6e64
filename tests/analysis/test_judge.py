import html
import json
import random
import re

import pytest
from scipy import stats

from nightfuse.internal.analysis import qrels
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.operations.judge import compute_kendall_tau
from nightfuse.internal.texts import text_files
from tests.support.project import TEXTS, write_files
from tests.support.server import chat, endpoint


@pytest.mark.parametrize("file", ["labels.tsv", "labels.jsonl", "labels.txt"])
def test_it_pools_every_model_pays_once_and_marks_what_follows(project, nightfuse, file):
    with endpoint(lambda request: chat(str(int(re.search(r"of d(\d+)", request.message)[1]) % 4))) as (url, requests):
        grader = {"endpoint": url, "model": "m", "max_requests": 150}
        project.configure(texts=TEXTS, fusion={"top_k": 2}, judge=grader, evaluation={"qrels": file})
        project.write_texts()
        runs = project.fill()
        project.run()
        assert "Nothing was sent" in nightfuse("judge", "-o", file).err
        estimate = json.loads(nightfuse("judge", "--queries", 5, "--depth", 3, "--estimate", "--json").out)
        assert requests == [] and nightfuse("judge", "-o", file, "--queries", 5, "--depth", 3).code == 0
        assert len(requests) == estimate["requests"]
        assert nightfuse("judge", "-o", file, "--queries", 12, "--depth", 3).code == 0
    graded, fused = qrels.read_qrels(str(project.root / file)), project.published()
    assert len(graded) == 12 and len(requests) == sum(map(len, graded.values()))
    for query, grades in graded.items():
        pooled = [*list(runs["a"][query])[:3], *list(runs["b"][query])[:3], *dict(fused[query])]
        assert grades == {doc: int(doc[1:]) % 4 for doc in pooled}
    project.run(k=1)
    assert all("model-labelled nDCG@10" in nightfuse(command).out for command in ("evaluate", "tune", "diff"))
    assert "model-labelled" in project.stored.read_report(project.release().night, project.release().name).decode()


def test_real_judgements_are_not_overwritten_and_one_grade_for_all_is_refused(project, nightfuse):
    with endpoint(lambda _: chat("2")) as (url, _):
        project.configure(texts=TEXTS, judge={"endpoint": url, "model": "m"})
        project.write_texts()
        project.fill()
        project.run()
        write_files(project.root, {"real": "q1 0 d1 1\n"})
        assert "left as it is" in nightfuse("judge", "-o", "real").err
        assert "judges nothing" in nightfuse("judge", "--queries", 2).err


def test_kendalls_tau_is_scipys_with_and_without_ties():
    chance = random.Random(0)
    for distinct_values in [2, 4, 1000] * 30:
        count = chance.randint(2, 9)
        first = [chance.randrange(distinct_values) / 7 for _ in range(count)]
        second = [chance.randrange(distinct_values) / 7 for _ in range(count)]
        if len(set(first)) == 1 or len(set(second)) == 1:
            assert compute_kendall_tau(first, second) is None
        else:
            assert compute_kendall_tau(first, second) == pytest.approx(stats.kendalltau(first, second).statistic)


def test_judgements_that_equal_the_real_ones_agree_fully(project, nightfuse):
    with endpoint(lambda request: chat(str(int(re.search(r"of d(\d+)", request.message)[1]) % 2 * 3))) as (url, _):
        project.configure(texts=TEXTS, judge={"endpoint": url, "model": "m"})
        project.write_texts()
        project.fill()
        project.run()
        write_files(project.root, {"real": "".join(f"q{q} 0 d{d} {d % 2}\n" for q in range(20) for d in range(25))})
        judge = ["judge", "--qrels", "real", "--queries", 4]
        agreement = json.loads(nightfuse(*judge, "--json").out)["agreement"]
        assert "Kendall's tau of 1.00" in nightfuse(*judge).out
    assert (agreement["queries"], agreement["share"], agreement["kappa"], agreement["found"]) == (4, 1, 1, 1)
    assert agreement["kendall_tau"] == pytest.approx(1)


@pytest.mark.slow
def test_a_judge_that_is_wrong_a_fifth_of_the_time_reaches_cranfields_verdict(project, nightfuse, data):
    folder = data / "cranfield"
    real, texts = (
        qrels.read_qrels(str(folder / "qrels.tsv")),
        {kind: str(folder / name) for kind, name in TEXTS.items()},
    )
    ids = [
        {html.escape(text, False): key for key, text in text_files.read_texts_by_id(files).items()}
        for files in Texts.parse(texts, "texts").configured
    ]

    def reply(request):
        pair = re.search(r"<query>(.*)</query>\n<document>(.*)</document>", request.message, re.DOTALL).groups()
        query, doc = (known.get(text) for known, text in zip(ids, pair, strict=True))
        grade, chance = min(max(real.get(query, {}).get(doc, 0), 0), 3), random.Random(f"{query} {doc}")
        return chat(
            str(
                chance.choice([other for other in range(4) if abs(other - grade) == 1])
                if chance.random() < 0.2
                else grade
            )
        )

    with endpoint(reply) as (url, _):
        paths = sorted((folder / "runs").iterdir())
        project.configure({path.stem: {} for path in paths}, texts=texts, judge={"endpoint": url, "model": "m"})
        for path in paths:
            project.put(path.stem, {"run": path.read_bytes()})
        project.run()
        told = json.loads(nightfuse("judge", "--qrels", folder / "qrels.tsv", "--json").out)
    verdict = json.loads(nightfuse("evaluate", "--qrels", "model-labelled.tsv", "--json").out)["verdict"]
    assert verdict["verdict"] == told["agreement"]["real_verdict"] == "better" and verdict["model_labelled"]
    assert 0.9 < told["agreement"]["share"] < 1
