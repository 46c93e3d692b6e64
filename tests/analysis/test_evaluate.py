import json
import math
import subprocess
import sys

import numpy as np
import pandas
import polars
import pytest
import yaml
from scipy import stats

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.analysis import qrels, significance
from nightfuse.internal.analysis.measures import Evaluator
from tests.support import formats, oracle
from tests.support.project import write_files

NAMES = {
    "nDCG@10": "ndcg_cut_10",
    "MAP": "map",
    "MRR": "recip_rank",
    "P@10": "P_10",
    "R@10": "recall_10",
    "R@1000": "recall_1000",
}
SETS = {"cranfield": "qrels.tsv", "trec-dl-2019": "qrels.txt"}


def on(data, name):
    return [*sorted((data / name / "runs").iterdir()), "--qrels", data / name / SETS[name], "--json"]


def test_measures_are_their_formulas_and_an_unanswered_query_counts_as_zero():
    judge = Evaluator({"q": {"a": 3, "b": 1, "c": 2, "d": -1}, "unanswered": {"a": 2}}, cutoff=3, threshold=2)
    measured = judge.measure({"q": ["b", "a", "d", "c"], "unjudged": ["a"]}, depth=4)
    ndcg = (1 + 3 / math.log2(3)) / (3 + 2 / math.log2(3) + 1 / 2)
    expected = {"nDCG@3": ndcg, "MAP": (1 / 2 + 2 / 4) / 2, "MRR": 1 / 2, "P@3": 1 / 3, "R@3": 1 / 2, "R@4": 1}
    assert {name: values.tolist() for name, values in measured.items()} == {
        name: [pytest.approx(x), 0] for name, x in expected.items()
    }


@pytest.mark.parametrize(
    ("output", "judgements", "results", "threshold"),
    [("aq", "test", "test", 1), ("aqc", "test", "trunc", 1), ("aql", "rel_level", "test", 2)],
)
def test_measures_equal_trec_evals(output, judgements, results, threshold, data):
    folder = data / "trec_eval"
    run = oracle.read_trec(folder / f"results.{results}", column=4)
    rankings = {query: sorted(docs, key=lambda doc: (docs[doc], doc), reverse=True) for query, docs in run.items()}
    judge = Evaluator(qrels.read_qrels(str(folder / f"qrels.{judgements}")), 10, threshold)
    theirs = {(name, query): value for name, query, value in map(str.split, (folder / f"out.test.{output}").open())}
    measures = judge.measure(rankings, 1000)
    assert measures.keys() == NAMES.keys()
    for name, values in measures.items():
        for query, value in [*zip(judge.queries, values, strict=True), ("all", values.mean())]:
            assert f"{value:.4f}" == theirs[NAMES[name], query]


@pytest.mark.parametrize(
    "text",
    [
        "q 0 042 2\nq Q0 b 0\n",
        "query-id\tcorpus-id\tscore\nq\t042\t2\nq\tb\t0\n",
        "\ufeff;Relevance;DocID;QID\r\n0;2.0; 042 ;q\r\n;;;\r\n1;0;b;q\r\n",
        'qid,docid,label\n"q","042",2E+00\nq,b,0\nq,b,0',
        "q\t042\t2\nq\tb\t0\n",
        "Labels, March\n\nquery_id,doc_id,relevance\nq,042,2\nq,b,0\n",
        '{"q": {"042": 2, "b": 0}}',
        '{"query-id": "q", "corpus-id": "042", "score": 2}\n{"query-id": "q", "corpus-id": "b", "score": 0}\n',
        formats.parquet({"qid": ["q", "q"], "docno": ["042", "b"], "label": [2, 0]}),
        '"",""\nq\t042\t2\t\nq\tb\t0\t\n',
    ],
)
def test_judgements_in_each_form(text, tmp_path):
    write_files(tmp_path, {"qrels": text})
    assert qrels.read_qrels(str(tmp_path / "qrels")) == {"q": {"042": 2, "b": 0}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "judgements"),
        ("q 0 a 1\nq 0 a 2\n", "line 2.*two grades"),
        ("q 0 a 1\nq 0 b 0.5\n", "line 2"),
        ("q Q0 a 1 0.9 run\n", "Judgements are"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_faulty_judgements_are_refused(text, words, tmp_path):
    write_files(tmp_path, {"qrels": text})
    with pytest.raises(NightfuseError, match=words):
        qrels.read_qrels(str(tmp_path / "qrels"))


@pytest.mark.parametrize("text", ["query_id,doc_id\nq1,a\nq1,b\n", "q1\ta\nq1\tb\n", '{"q1": ["a", "b"]}'])
def test_pairs_without_grades_are_relevant(text, tmp_path):
    write_files(tmp_path, {"qrels": text})
    assert qrels.read_qrels(str(tmp_path / "qrels")) == {"q1": {"a": 1, "b": 1}}


def test_ids_that_match_nothing_are_named(nightfuse, tmp_path):
    write_files(tmp_path, {"a": "q Q0 x 1 1 t\n", "b": "q Q0 doc_x 1 1 t\n", "qrels": "q 0 x 1\n"})
    assert "No hit of b is a judged document" in nightfuse("evaluate", "a", "b", "--qrels", "qrels").out
    said = nightfuse("check", "a", "b")
    assert (said.code, "b: It shares no hit" in said.err) == (1, True)


def test_an_index_column_or_a_space_in_an_id_does_not_shift_judgements(tmp_path):
    write_files(tmp_path, {"indexed": "0\t7\t12\t1\n1\t8\t12\t1\n", "spaced": "1\tc d\t1\n"})
    assert qrels.read_qrels(str(tmp_path / "indexed")) == {"7": {"12": 1}, "8": {"12": 1}}
    assert qrels.read_qrels(str(tmp_path / "spaced")) == {"1": {"c d": 1}}


def test_the_interval_is_the_paired_t_tests():
    ours, theirs = np.random.default_rng(0).random((2, 30))
    verdict = significance.compare(ours, theirs, list(map(str, range(30))), "it", "nDCG@10")
    assert verdict.interval == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert (verdict.wins, verdict.worst[0].query_id) == ((ours > theirs).sum(), str((ours - theirs).argmin()))
    assert [significance.compare(np.ones(n), np.zeros(n), ["q"] * n, "", "").verdict for n in (1, 3, 9)] == [
        "no evidence",
        "no evidence",
        "better",
    ]


@pytest.mark.parametrize("tail", [0.025, 0.01])
def test_the_t_quantile_equals_scipys(tail):
    degrees = [*range(1, 31), *np.geomspace(31, 1_000_000, 40).round().astype(int).tolist()]
    ours = [significance.compute_t_quantile(count, tail) for count in degrees]
    assert ours == pytest.approx(stats.t.isf(tail, degrees), rel=1e-10)


def test_evaluating_and_tuning_need_no_scipy():
    program = """
import sys
sys.modules["scipy"] = None  # Importing it now fails.
import nightfuse
queries = [f"q{number}" for number in range(10)]
lists = {"a": [("x", 9), ("y", 5), ("z", 1)], "b": [("z", 9), ("x", 5), ("y", 1)]}
runs = {model: dict.fromkeys(queries, hits) for model, hits in lists.items()}
qrels = dict.fromkeys(queries, ["z"])
print(nightfuse.evaluate(runs, qrels).verdict.verdict, nightfuse.tune(runs, qrels).advises_change)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["worse", "True"], result.stderr


def test_leave_one_out_finds_the_model_that_adds_nothing(nightfuse, tmp_path):
    good = oracle.random_run(1)
    judged = "".join(f"{query} 0 {doc} 1\n" for query, docs in good.items() for doc in list(docs)[:5])
    write_files(
        tmp_path,
        {
            "good": formats.ALL["run"](good),
            "noise": formats.ALL["run"](oracle.random_run(2)),
            "qrels": judged,
            "other": "q0 0 x 1",
        },
    )
    said = nightfuse("evaluate", "good", "noise", "--qrels", "qrels").out
    assert "Fusion is worse than the best single model, good" in said
    assert "would be no worse without noise" in said
    assert "same ids" in nightfuse("evaluate", "good", "noise", "--qrels", "other").err
    block = nightfuse("tune", "good", "noise", "--qrels", "qrels").out.split("\n\n")[-1]
    weights = {name: own["weight"] for name, own in yaml.safe_load(block)["models"].items()}
    assert weights["good"] > weights["noise"]


@pytest.mark.parametrize(
    ("name", "best", "rrf", "minmax", "verdict"),
    [("cranfield", 0.3741, 0.4181, 0.4207, "better"), ("trec-dl-2019", 0.7409, 0.7370, 0.7554, "no evidence")],
)
def test_public_collections(name, best, rrf, minmax, verdict, data, nightfuse):
    result = json.loads(nightfuse("evaluate", *on(data, name)).out)
    ndcg = {system: round(measures["nDCG@10"], 4) for system, measures in result["systems"].items()}
    assert (ndcg.pop("fused"), max(ndcg.values()), result["verdict"]["verdict"]) == (rrf, best, verdict)
    assert (
        round(
            json.loads(nightfuse("evaluate", *on(data, name), "--method", "sum").out)["systems"]["fused"]["nDCG@10"], 4
        )
        == minmax
    )


def test_a_night_is_evaluated_under_other_settings_and_a_trial_model_is_no_rival(project, nightfuse):
    project.configure({"a": {}, "b": {}, "trial": {"weight": 0}}, evaluation={"qrels": "qrels"})
    runs = project.fill(models=["a", "b", "trial"])
    write_files(
        project.root, {"qrels": "".join(f"{q} 0 {d} 1\n" for q, docs in runs["trial"].items() for d in list(docs)[:3])}
    )
    project.run()

    def evaluated(*arguments):
        return json.loads(nightfuse("evaluate", "--json", *arguments).out)

    def ndcg(weights, **settings):
        return pytest.approx(oracle.ndcg_at_10(oracle.rrf(runs, weights, **settings), project.root / "qrels"))

    result = evaluated("--per-query", "each.csv")
    assert "trial" not in result["verdict"]["against"] and result["judged_share"]["trial"] == 0.3
    assert result["systems"]["fused"]["nDCG@10"] + result["would_add"]["trial"]["difference"] == ndcg({})
    assert polars.read_csv("each.csv").filter(system="fused")["nDCG@10"].mean() == ndcg({"trial": 0})
    assert evaluated("--weight", "trial=3", "--k", 1)["systems"]["fused"]["nDCG@10"] == ndcg({"trial": 3}, k=1)
    assert evaluated("--method", "sum")["systems"]["fused"] != result["systems"]["fused"]

    project.run(weights={"trial": 9}, dry_run=True)
    told = json.loads(nightfuse("diff", "--dry-run", "--json").out)["quality"]
    # The judgements were taken from the trial model's own hits, so they favour it as a click log would.
    assert told["verdict"] == "cannot compare" and told["best"][0]["ours"] > told["best"][0]["theirs"]
    assert result["systems"]["fused"]["nDCG@10"] + told["difference"] == ndcg({"trial": 9})
    project.configure({"a": {}, "b": {}, "trial": {"weight": 9}}, evaluation={"qrels": "qrels"}, store="second")
    project.run()
    assert json.loads(nightfuse("diff", "--against", "store", "--json").out)["quality"] == told
    assert "won most" in nightfuse("diff", "--against", "store").out


def test_paths_dicts_and_frames_from_python(tmp_path):
    runs = {name: oracle.random_run(name) for name in "ab"}
    judged = {query: dict.fromkeys(list(docs)[:4], 2) for query, docs in runs["a"].items()}
    rows = [{"qid": query, "docno": doc, "label": 2} for query, docs in judged.items() for doc in docs]
    write_files(
        tmp_path, {"a": formats.ALL["run"](runs["a"]), "b": formats.ALL["run"](runs["b"]), "qrels": formats.jsonl(rows)}
    )
    forms = [
        ({name: tmp_path / name for name in runs}, tmp_path / "qrels"),
        (
            {
                name: {q: {d: 1 / rank for d, rank in docs.items()} for q, docs in run.items()}
                for name, run in runs.items()
            },
            judged,
        ),
        (
            {"a": polars.DataFrame(formats.flat(runs["a"])), "b": {q: list(d) for q, d in runs["b"].items()}},
            pandas.DataFrame(rows),
        ),
    ]
    results = [library.evaluate(*form, weights={"a": 2}, k=1) for form in forms]
    assert results[0] == results[1] == results[2] and results[0].systems["a"]["nDCG@10"] == 1
    assert (
        library.tune(*forms[1]).chosen.weights["b"] < 0.5 and library.tune(*forms[2]).learned.fusion["method"] == "rrf"
    )
    with pytest.raises(NightfuseError, match="b: This model has no scores"):
        library.evaluate(*forms[2], method="sum")
    own = [library.evaluate({"m": {"q": ["q", "x"]}}, {"q": ["x"]}, ignore_own_id=flag) for flag in (False, True)]
    assert [result.systems["fused"]["MRR"] for result in own] == [1 / 2, 1]
