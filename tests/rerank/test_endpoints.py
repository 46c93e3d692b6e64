"""Endpoints as their makers document them, each as a mock on loopback."""

import html
import json
import math
from urllib.parse import quote

import numpy as np
import pytest

from nightfuse import NightfuseError
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models import endpoint as endpoints
from nightfuse.internal.rag.search import search_corpus
from nightfuse.internal.store.store import Store
from tests.rerank.test_methods import PAIRS, scored
from tests.stages.test_rerank import prepare, worth
from tests.support import oracle
from tests.support.server import chat, endpoint


def error(status, message, **fields):
    return status, {}, {"error": {"message": message, **fields}}


def by_llm(reply, pairs=PAIRS, **settings):
    with endpoint(reply) as (url, requests):
        return scored(pairs, method="llm", model="m", endpoint=url, **settings), requests


def test_a_reasoning_model_needs_no_setting_and_is_asked_for_structured_output():
    def reply(request):
        if "max_tokens" in request.body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", param="max_tokens")
        if "temperature" in request.body:
            return error(400, "Unsupported value.", param="temperature")
        assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["score"]
        return chat('{"score": 7}') if request.body["max_completion_tokens"] > 4000 else chat("", "length")

    scores, requests = by_llm(reply)
    assert (scores, len(requests)) == ([7] * 6, 2 + 6)


@pytest.mark.parametrize("status", [400, 422, 500])
def test_a_server_without_structured_output_is_asked_plainly(status):
    refusal = error(status, "This response_format type is unavailable now")
    scores, requests = by_llm(lambda request: refusal if "response_format" in request.body else chat("4"))
    assert (scores, len(requests)) == ([4] * 6, 1 + 6)


def test_backing_off_outlasts_a_minute(monkeypatch):
    assert sum(endpoints.RATE_LIMIT_PAUSES) > 60
    monkeypatch.setattr(endpoints, "RATE_LIMIT_PAUSES", [pause / 100 for pause in endpoints.RATE_LIMIT_PAUSES])
    with endpoint(lambda request: chat("5") if request.at > seen[0].at + 0.6 else (429, {})) as (url, seen):
        assert scored(PAIRS, method="llm", model="m", endpoint=url) == [5] * 6
    scores, requests = by_llm(lambda _: (429, {}))
    assert all("rate limit" in score for score in scores) and len(requests) == 1 + len(endpoints.RATE_LIMIT_PAUSES)


def test_a_wrong_setting_costs_a_request_for_each_query():
    pairs = [(query, str(text)) for query in "ab" for text in range(20)]
    scores, requests = by_llm(lambda _: chat("", "length"), pairs)
    assert ["cut off" in score for score in scores] == [True] * len(pairs) and len(requests) == 2
    with pytest.raises(NightfuseError, match="refused the key"):
        by_llm(lambda _: error(400, "API key not valid. Please pass a valid API key."))


def test_the_reply_leaves_room_in_a_small_context():
    refusal = error(400, "The maximum context length is 1024 tokens (90 in the messages, 1024 in the completion).")
    scores, requests = by_llm(lambda request: refusal if request.body["max_tokens"] > 900 else chat("4"))
    assert (scores, len(requests)) == ([4] * 6, 1 + 6)


def test_vectors_of_zeros_rank_nothing(tmp_path):
    with endpoint(lambda request: {"data": [{"embedding": [0, 0]} for _ in request.body["input"]]}) as (url, _):
        found = search_corpus(
            Store(str(tmp_path)), Encoder(model="m", endpoint=url), {"a": "a"}, ["q"], 9, lambda *_: None
        )
        with pytest.raises(NightfuseError, match="only zeros"):
            list(found)


def test_an_exhausted_quota_stops_at_once():
    with (
        endpoint(lambda _: error(429, "Check your plan.", code="insufficient_quota")) as (url, requests),
        pytest.raises(NightfuseError, match="quota is used up"),
    ):
        scored(PAIRS, method="llm", model="m", endpoint=url)
    assert len(requests) == 1


def test_an_error_inside_a_200_is_one():
    answers = iter([{"error": {"code": 502, "message": "Provider returned error"}}, chat("3")])
    assert by_llm(lambda _: next(answers), PAIRS[:1])[0] == [3]


@pytest.mark.parametrize(
    "echo",
    [
        str,
        json.dumps,
        html.escape,
        lambda key: quote(key, safe=""),
        lambda key: "".join(f"\\u{ord(c):04x}" for c in key),
    ],
)
def test_no_key_is_printed_however_it_is_echoed(echo, monkeypatch):
    monkeypatch.setenv("KEY", key := 'a/"<b&\\c+d/e')
    for reply in (error(400, f"Bad header {echo(key)}"), chat(f"Your key is {echo(key)}")):
        (said,), _ = by_llm(lambda _, reply=reply: reply, PAIRS[:1], key_variable="KEY")
        assert "not shown" in said


def test_a_long_and_a_flagged_document_fail_no_query_and_are_counted(project, caplog):
    fused = oracle.rrf(project.fill(queries=1))
    flagged, long = (doc for doc, _ in fused["q0"][1:3])
    texts = {f"d{n}": f"document {n}" + " and so on" * 300 * (f"d{n}" == long) for n in range(25)}
    (project.root / "corpus.jsonl").write_text(
        "".join(json.dumps({"_id": k, "text": v}) + "\n" for k, v in texts.items())
    )

    def reply(request):
        if f"{texts[flagged]}<" in request.message:
            return error(403, "This model requires moderation. Your input was flagged.")
        return (
            error(400, "This model's maximum context length is 512") if len(request.message) > 1000 else worth(request)
        )

    with endpoint(reply) as (url, _):
        prepare(project, method="llm", model="m", endpoint=url)
        project.run()
    top, reranked = [doc for doc, _ in project.published()["q0"][:5]], project.release().rerank
    assert top.pop(1) == flagged and [int(doc[1:]) % 4 for doc in top] == sorted(
        (int(d[1:]) % 4 for d in top), reverse=True
    )
    assert (reranked.failed, reranked.cut, reranked.flagged) == (0, 1, 1)


def test_answers_before_a_stop_are_not_bought_again_and_one_score_for_all_is_reported(project):
    project.fill()
    with endpoint(lambda _: error(402, "Pay") if len(requests) == 30 else chat("5")) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url)
        with pytest.raises(NightfuseError, match="payment"):
            project.run()
        project.run()
    assert len(requests) == 101 and "the reranker gives all hits one score" in project.release().notes


def ranked(texts, key="relevance_score"):
    return [{"index": n, key: int(text[0])} for n, text in enumerate(texts)][::-1]


def voyage(body):
    return error(400, "Argument 'top_n' is not supported") if "top_n" in body else {"data": ranked(body["documents"])}


def tei(body):
    if "texts" not in body:
        return 422, {}, "Failed to deserialize the JSON body into the target type: missing field `texts`"
    too_many = error(413, f"batch size {len(body['texts'])} > maximum allowed batch size 4")
    return too_many if len(body["texts"]) > 4 else ranked(body["texts"], "score")


def with_context(status, message):
    return lambda body: (
        error(status, message) if max(map(len, body["documents"])) > 200 else {"results": ranked(body["documents"])}
    )


@pytest.mark.parametrize(
    "server",
    [
        voyage,
        tei,
        with_context(400, "This model's maximum context length is 512 tokens."),
        with_context(500, "input is too large to process. increase the physical batch size"),
    ],
)
def test_each_kind_of_rerank_server(server):
    pairs = [("q", str(number) * (1000 if number == 3 else 1)) for number in range(10)]
    with endpoint(lambda request: server(request.body)) as (url, _):
        assert scored(pairs, method="api", model="m", endpoint=url) == list(range(10))


def embeddings(body, turn=1):
    """Answer an embeddings request with the limits of DashScope, Voyage and OpenRouter.

    Like Gemini, the reply leaves out the index of the first embedding.
    """
    if "encoding_format" in body:
        return error(400, "encoding_format must be base64")
    if len(body["input"]) > 10:
        return error(400, "batch size is invalid, it should not be larger than 10")
    if max(map(len, body["input"])) > 200:
        return error(400, "This model's maximum context length is 8192 tokens")
    if "13 " in body["input"]:
        return error(403, "Your input was flagged")
    angles = [turn * int(text.split()[0]) / 50 for text in body["input"]]
    return {
        "data": [{"embedding": [math.cos(a), math.sin(a)]} | ({"index": n} if n else {}) for n, a in enumerate(angles)][
            ::-1
        ]
    }


def test_embeddings_respect_limits_and_are_not_reused_for_another_model(tmp_path, monkeypatch):
    corpus, model, warnings = {f"d{n}": f"{n} " + "long " * 100 * (n == 7) for n in range(40)}, {"turn": 1}, []
    monkeypatch.setattr("nightfuse.internal.models.embeddings.log.warning", lambda *said: warnings.append(said[-1]))

    def best():
        encoder, before = Encoder(model="m", endpoint=url), len(requests)
        found = search_corpus(Store(str(tmp_path)), encoder, corpus, ["7", "20", "0"], 99, lambda *_: None)
        return [dict(hits) for hits in found], len(requests) - before

    with endpoint(lambda request: embeddings(request.body, **model)) as (url, requests):
        (seven, twenty, _), cost = best()
        assert (seven["d7"], twenty["d20"], "d13" in seven, warnings) == (
            pytest.approx(1),
            pytest.approx(1),
            False,
            [1, 1],
        )
        assert best()[1] == 3 < cost  # the check of the model, the flagged text and the queries
        model["turn"] = 2
        assert best()[0][2]["d20"] == pytest.approx(np.cos(2 * 20 / 50))
