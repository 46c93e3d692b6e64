"""What the names of columns and lists say. Case, punctuation and plurals do not matter."""

import re
from functools import lru_cache

from nightfuse.internal.config.ranking import ScoreDirection


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A later group counts only where no earlier one matches: beside `query_id`, a column `query` is the query's text.
_QUERY = (_set("queryid qid questionid topicid queryidx qidx queryno"), _set("query topic question q"))
_DOC = (
    _set("docid documentid docno did pid passageid corpusid chunkid itemid id docidx"),
    _set("doc document passage neighbor neighbour"),
)
_SCORE = """score similarity sim distance dist l2 l2distance cosine cosinesimilarity cosinedistance cossim
    similarityscore relevancescore"""
_GRADE = """rel relevance relevant isrelevant relevancescore relevancegrade relevancelabel grade gain score label
    judgment judgement rating clicked"""
ROLES: dict[str, dict[str, tuple[frozenset[str], ...]]] = {
    "hits": {
        "query_id": _QUERY,
        "doc_id": _DOC,
        "rank": (_set("rank ranking"), _set("position pos")),
        "score": (_set(_SCORE),),
    },
    "judgements": {
        "query_id": _QUERY,
        "doc_id": _DOC,
        "score": (_set(_GRADE),),
    },
    "texts": {
        "doc_id": tuple(map(_set, ("id", "docid", "pid", "queryid", "qid", "docno documentid passageid chunkid"))),
        "text": tuple(map(_set, ("text", "content", "query", "question", "pagecontent passage body"))),
        "title": (_set("title"),),
    },
}
_HITS = _set(
    "hit result match matche candidate ctx context retrieved retrieval topk top point ranking ranked reranked "
    "prediction predicted recommendation neighbor neighbour"
)
_ANSWERS = _set("gold golden relevant positive negative pos neg expected answer label truth target reference qrel")
_ASIDES = _set("tag author keyword")
_SPLITTERS = _set(
    "model method retriever tenant run system encoder embedding embedder variant experiment algorithm algo engine "
    "strategy dataset split night dt ds"
)
_SHARDS = _set("shard part partition worker batch chunk file bucket node gpu segment")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> frozenset[str]:
    key = re.sub(r"[\W_]+", "", name.casefold())
    return frozenset({key, key.removesuffix("s"), re.sub("ies$", "y", key)})


@lru_cache(maxsize=4096)
def split_name_into_words(name: str) -> frozenset[str]:
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return normalize_name(name).union(*map(normalize_name, parts))


def is_name_for_role(name: str, role: str, holds: str = "hits", groups: int | None = None) -> bool:
    return any(normalize_name(name) & group for group in ROLES[holds].get(role, ())[:groups])


def is_known_field_name(name: str) -> bool:
    """Whether this is a field's name, and so no id that serves as a key."""
    return any(is_name_for_role(name, role, holds) for holds, roles in ROLES.items() for role in roles) or bool(
        normalize_name(name) & _HITS
    )


def is_hit_list_name(name: str) -> bool:
    return bool(split_name_into_words(name) & _HITS)


def is_answer_list_name(name: str) -> bool:
    return bool(split_name_into_words(name) & _ANSWERS)


def is_negative(name: str) -> bool:
    return bool(split_name_into_words(name) & {"negative", "neg"})


def is_later_rank(name: str) -> bool:
    return "rank" in split_name_into_words(name) and bool(
        split_name_into_words(name) & {"new", "final", "rerank", "reranked"}
    )


def is_aside(name: str) -> bool:
    return bool(split_name_into_words(name) & _ASIDES)


def is_id(name: str) -> bool:
    return bool(split_name_into_words(name) & {"id", "sku", "url", "uri", "key", "asin"})


def is_list_label_name(name: str) -> bool:
    """Such as `model` or `tenant_id`, but not `model_year`."""
    return any(re.sub("(name|id|type|version|date)$", "", key) in _SPLITTERS for key in normalize_name(name))


def is_shard(name: str) -> bool:
    return bool(split_name_into_words(name) & _SHARDS)


FAISS_ARRAY_NAMES = {"query_id": _set(""), "doc_id": _set("i indices index label"), "score": _set("d")}


def split_array_name(stem: str) -> tuple[str, str]:
    """A `.npy` file's name as the part that says what it holds, and the rest, which tells shards apart."""
    parts = re.findall(r"\d+|[^\W\d_]+", stem)
    for length in (2, 1):
        for start in reversed(range(len(parts) - length + 1)):
            name = "_".join(parts[start : start + length])
            if any(
                is_name_for_role(name, role) or normalize_name(name) & FAISS_ARRAY_NAMES[role]
                for role in FAISS_ARRAY_NAMES
            ):
                return name, " ".join(parts[:start] + parts[start + length :])
    return stem, ""


def direction_of(name: str) -> ScoreDirection | None:
    found = split_name_into_words(name.rpartition(".")[2]) | (
        split_name_into_words(name) if name.endswith(".value") else frozenset()
    )
    if found & {"dist", "l2", "euclidean", "hamming"} or any("distance" in word for word in found):
        return "distance"
    return (
        "similarity" if found & {"sim", "cossim", "relevance"} or any("similarit" in word for word in found) else None
    )
