import asyncio
import logging
import threading
from contextvars import ContextVar

import pytest

import nightfuse
from nightfuse import NightfuseError, UnknownQueryError
from nightfuse.errors import TransientError
from nightfuse.internal.search import calls
from nightfuse.internal.search.filters import MetadataFilter
from tests.support.live_lists import LiveLists, in_table
from tests.support.project import Project, write_files
from tests.support.server import endpoint
from tests.support.waiting import until

SECRET = "dummy-secret-4711"


@pytest.fixture(scope="module")
def plain(tmp_path_factory, engines):
    return LiveLists(Project(tmp_path_factory.mktemp("plain"), engines, "local")).publish()


@pytest.fixture
def release_threads():
    """An event for calls to hang on, which is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()


def fail(question, k):
    raise ConnectionError(f"postgres://user:{SECRET}@host has no {question}")


def by_length(request):
    documents = request.body["documents"]
    return {"results": [{"index": index, "relevance_score": len(text)} for index, text in enumerate(documents)]}


def test_the_table_answers_without_the_retrievers_and_they_are_asked_for_the_length_of_their_dump(plain):
    question = plain.questions[0]
    plain.calls.clear()
    result = plain.open().search(in_table(question).upper(), 2)
    assert (result.source, result.release_id, result.degraded) == ("table", plain.project.release().release_id, False)
    assert [{"text": hit.text, "metadata": hit.metadata} for hit in result.hits] == [
        plain.corpus[hit.doc_id] for hit in result.hits
    ]
    assert plain.calls == []
    plain.open().search(question, 2)
    assert sorted(plain.calls) == [(model, max(map(len, lists.values()))) for model, lists in plain.lists.items()]
    with pytest.raises(UnknownQueryError):
        nightfuse.open(plain.project.store).search(question)


def test_retrievers_run_at_once_in_the_callers_context_and_may_return_any_kind_of_list(plain):
    meeting, user = threading.Barrier(3), ContextVar("user")
    user.set("ann")

    def returning(ranking):
        return lambda question, k: (meeting.wait(60), user.get(), ranking)[2]

    kinds = {"a": iter([" d1#0 ", 7]), "b": {"d2#0": 0.1, "d1#0": 0.9}, "c": [nightfuse.Hit("new", 1, 0.5, text="Hi")]}
    hits = plain.open(**{model: returning(ranking) for model, ranking in kinds.items()}).search("New?").hits
    texts = [plain.corpus["d1#0"]["text"], "Hi", None, plain.corpus["d2#0"]["text"]]
    assert [(hit.doc_id, hit.text) for hit in hits] == list(zip(["d1#0", "new", "7", "d2#0"], texts, strict=True))


@pytest.mark.parametrize(
    ("retriever", "reason"),
    [
        (fail, "raised ConnectionError"),
        (lambda question, k: None, "did not return a list"),
        (lambda question, k: [{"id": 1, "text": SECRET}], "did not return a list"),
        (lambda question, k: {"d1#0": float("nan")}, "without a finite score"),
    ],
)
def test_a_failing_retriever_is_left_out_and_its_message_is_never_shown(plain, caplog, retriever, reason):
    caplog.set_level(logging.DEBUG, "nightfuse")
    question = plain.questions[0]
    result = plain.open(b=retriever).search(question)
    without = nightfuse.open(plain.project.store, retrievers={m: plain.retriever(m) for m in "ac"}).search(question)
    assert result.degraded and reason in result.left_out["b"] and result.hits == without.hits
    assert without.left_out == {"b": "has no retriever"}
    with pytest.raises(TransientError, match="Every live retriever failed") as raised:
        plain.open(a=retriever, b=retriever, c=retriever).search(question)
    assert raised.value.__cause__ is raised.value.__context__ is None
    assert SECRET not in f"{result} {raised.value} {caplog.text}" and question not in caplog.text


def test_a_retriever_that_hangs_is_left_out_and_cannot_pile_up_threads(plain, release_threads, monkeypatch):
    monkeypatch.setattr(calls, "MAX_OVERDUE_CALLS", 2)
    started = []
    reader = plain.open(a=lambda question, k: (started.append(k), release_threads.wait(), ["d1#0"])[2])
    reasons = [reader.search(plain.questions[0], timeout=0.5).left_out["a"] for _ in range(4)]
    assert reasons[:2] == ["was late"] * 2 and "was not called" in reasons[3] and len(started) == 2
    release_threads.set()
    until(lambda: not reader.search(plain.questions[0]).degraded)


def test_async_retrievers_run_on_the_callers_loop_and_are_cancelled_when_late(plain):
    loops, cancelled = [], threading.Event()

    async def quick(question, k):
        loops.append(asyncio.get_running_loop())
        return plain.retriever("a")(question, k)

    async def slow(question, k):
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    async def ask():
        result = await plain.open(a=quick, b=slow).asearch(plain.questions[0], timeout=0.5)
        assert loops == [asyncio.get_running_loop()] and await asyncio.to_thread(cancelled.wait, 60)
        return result

    assert asyncio.run(ask()).left_out == {"b": "was late"}
    assert plain.open(a=quick).search(plain.questions[0]) == plain.open().search(plain.questions[0])


def test_a_scope_reaches_every_retriever_or_the_search_fails(plain):
    seen = []

    def scoped(question, k, *, scope):
        seen.append(scope)
        return ["d1#0"]

    def wrapped(*arguments, **keywords):
        return plain.retriever("c")(*arguments, **keywords)

    assert plain.open(a=scoped, b=scoped, c=scoped).search(in_table(plain.questions[0]), scope=42).source == "live"
    assert seen == ["42"] * 3
    plain.calls.clear()
    for unscoped in (plain.retriever("c"), wrapped):
        with pytest.raises(NightfuseError, match="retriever c cannot take a `scope`"):
            plain.open(a=scoped, b=scoped, c=unscoped).search(plain.questions[0], scope="acme")
    assert plain.calls == []
    with pytest.raises(NightfuseError, match="If it needs a `scope`"):
        plain.open(a=scoped).search(plain.questions[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": {"langs": "en"}}, "Did you mean 'lang'"),
        ({"where": {"year": {"$gt": 1}}}, "Operators"),
        ({"where": {"lang": None}}, "Operators and None"),
        ({"where": "lang=en"}, "give a dict"),
        ({"scope": ""}, "not empty"),
        ({"k": 0}, "at least 1"),
        ({"timeout": float("nan")}, "above 0"),
    ],
)
def test_bad_options_are_refused_on_both_paths(plain, options, words):
    for question in (plain.questions[0], in_table(plain.questions[0])):
        with pytest.raises(NightfuseError, match=words):
            plain.open().search(question, **options)


def test_a_wrong_retriever_is_refused_when_the_reader_is_opened(plain):
    with pytest.raises(NightfuseError, match="unknown model 'e5'"):
        plain.open(e5=fail)
    with pytest.raises(NightfuseError, match="must be a function"):
        plain.open(a=["d1"])


def test_a_filter_drops_a_hit_whose_metadata_is_unknown_and_says_so(plain):
    ranking = ["unknown", {"doc_id": "new", "metadata": {"lang": ["en", "de"]}}]
    result = plain.open(**dict.fromkeys("abc", lambda question, k: ranking)).search("New?", where={"lang": "de"})
    assert ([hit.doc_id for hit in result.hits], list(result.left_out)) == (["new"], ["the filter"])


@pytest.mark.parametrize(
    ("stored", "wanted", "matches"),
    [
        ("10.0", 10, True),
        ("9.50", 9.5, True),
        (2026, "2026", True),
        ("TRUE", True, True),
        ("007", "7", False),
        ("9007199254740993", 9007199254740992, False),
        ("n/a", 0, False),
        (None, "None", False),
    ],
)
def test_a_filter_compares_numbers_and_booleans_with_their_text(stored, wanted, matches):
    assert MetadataFilter.parse({"field": wanted}).matches({"field": stored}) == matches


def test_a_block_covers_a_live_id_that_the_dump_would_have_read_as_a_whole_number(project):
    project.configure({"a": {"float_ids": "whole"}})
    project.dump("a", {"q": {"70.0": 1, "71.0": 2}})
    project.run()
    nightfuse.Project(project.file).block(["70"])
    reader = nightfuse.open(project.store, retrievers={"a": lambda question, k: ["70.0", "71.0"]})
    assert [hit.doc_id for hit in reader.search("New?").hits] == ["71"]
    assert [hit.doc_id for hit in reader.fuse({"a": ["70.0", "71.0"]})] == ["71"]


def test_a_blocked_or_erased_text_reaches_neither_the_caller_nor_the_endpoint(project):
    data = LiveLists(project)
    with endpoint(by_length) as (url, requests):
        data.publish(rerank={"method": "api", "endpoint": url, "model": "m"})
        nightfuse.Project(project.file).block(["d1#0"])
        nightfuse.Project(project.file).erase(["d2#0"], yes=True)
        ranking = [{"doc_id": doc_id, "text": SECRET} for doc_id in ("d1#0", "d2#0", "late")]
        ranking.append({"doc_id": "fine", "text": "Fine"})

        def block_meanwhile(question, k):
            nightfuse.Project(project.file).block(["late"])
            reader.refresh()
            return ranking

        reader = nightfuse.open(project.store, retrievers={"a": block_meanwhile})
        [hit] = reader.search("New?", timeout=None).hits
    assert (hit.doc_id, hit.rank, hit.rerank_score, requests[-1].body["documents"]) == ("fine", 1, 4, ["Fine"])


def test_a_key_comes_only_from_the_config_and_a_bad_reranker_is_left_out(project, monkeypatch, caplog, release_threads):
    monkeypatch.setenv("RERANK_KEY", SECRET)
    data, replies = LiveLists(project), [by_length]
    question = data.questions[0]
    with endpoint(lambda request: replies[-1](request)) as (url, requests):
        data.publish(rerank={"method": "api", "endpoint": url, "model": "m", "key_variable": "RERANK_KEY", "keep": 4})
        requests.clear()
        assert "Project.reader" in data.open().search(question).left_out["the reranker"] and not requests

        reader = nightfuse.Project(project.file).reader(retrievers={model: data.retriever(model) for model in "abc"})
        assert reader.search(question).hits == reader.search(in_table(question)).hits
        assert requests[0].key == f"Bearer {SECRET}"
        for reply, reason in [(lambda _: (401, {}), "failed"), (lambda _: release_threads.wait(), "was late")]:
            replies.append(reply)
            result = reader.search(question, timeout=1)
            assert result.left_out == {"the reranker": reason}
            assert [(hit.rerank_score, hit.score) for hit in result.hits] == [
                (None, h.fused_score) for h in result.hits
            ]
            assert len(result.hits) == 4
        replies.append(by_length)
        assert not reader.search(question).degraded
        release_threads.set()
    assert SECRET not in caplog.text


def test_a_custom_reranker_is_created_once_and_still_runs_when_a_retriever_is_late(project, release_threads):
    source = """
class Counting:
    def __init__(self):
        self.calls = 0

    def score(self, question, texts):
        self.calls += 1
        return [self.calls] * len(texts)
"""
    write_files(project.root, {"counting_reranker.py": source})
    data = LiveLists(project).publish(rerank={"method": "custom", "custom": {"use": "counting_reranker:Counting"}})
    retrievers = {"a": data.retriever("a"), "b": lambda question, k: release_threads.wait()}
    reader = nightfuse.Project(project.file).reader(retrievers=retrievers)
    results = [reader.search(data.questions[0], timeout=2) for _ in range(2)]
    assert [(result.hits[0].rerank_score, result.left_out["b"]) for result in results] == [
        (1, "was late"),
        (2, "was late"),
    ]


def test_no_hits_are_an_answer_and_complete_hits_need_no_stored_text(project):
    data = LiveLists(project).publish(rerank={"method": "keyword"})
    empty = data.open(**dict.fromkeys("abc", lambda question, k: [])).search("New?")
    assert (empty.hits, empty.degraded) == ([], False)
    reader, expected = data.open(), data.open().search(in_table(data.questions[0])).hits
    for pack in project.store.rglob("*.pack"):
        pack.unlink()
    assert reader.search(data.questions[0]).hits == expected
