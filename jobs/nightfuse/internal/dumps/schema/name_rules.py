"""The vocabulary of column names: what a name such as `qid`, `hits` or `l2_distance` says about a column.

The readers use these rules to guess each column's role, such as `query_id` or `score`, when the `columns` setting does
not name it. Case, punctuation and plurals do not matter, so `Query IDs` matches `query_id`. The tables below therefore
spell each name in lower case, in the singular and without separators. Some rules compare the whole name, and others
look for one word in it, such as `gold` in `gold_docs`.
"""

import re
from functools import lru_cache

from nightfuse.internal.config.ranking import ScoreDirection


def _names(*lines: str) -> frozenset[str]:
    """Return the set of the space-separated names in the lines."""
    return frozenset(" ".join(lines).split())


_QUERY_ID_GROUPS = (
    _names("queryid qid questionid topicid queryidx qidx queryno"),
    _names("query topic question q"),
)
_DOC_ID_GROUPS = (
    _names("docid documentid docno did pid passageid corpusid chunkid itemid id docidx"),
    _names("doc document passage neighbor neighbour"),
)
_SCORE_NAMES = _names(
    "score similarity sim cosine cosinesimilarity cossim similarityscore relevancescore",
    "distance dist l2 l2distance cosinedistance",
)
_GRADE_NAMES = _names(
    "rel relevance relevant isrelevant relevancescore relevancegrade relevancelabel",
    "grade gain score label judgment judgement rating clicked",
)
QUESTION_NAMES = _names("query question querytext questiontext")

# The groups of names for the files of texts, as in `NAME_GROUPS`. The role `doc_id` is used for a question's id too.
TEXT_NAME_GROUPS: dict[str, dict[str, tuple[frozenset[str], ...]]] = {
    "queries": {
        "doc_id": (_names("id"), _names("queryid qid questionid topicid")),
        # Beside `question`, a column `text` may hold the answer, so neither takes precedence.
        "text": (_names("text") | QUESTION_NAMES, _names("content pagecontent body")),
        "title": (_names("title"),),
    },
    "corpus": {
        "doc_id": (_names("id"), _names("docid documentid docno pid passageid corpusid chunkid")),
        "text": (_names("text"), _names("content"), _names("pagecontent passage body")),
        "title": (_names("title"),),
    },
}

# For each kind of content and each role, these are the usual names, in groups from the clearest to the vaguest. A later
# group counts only if no column matches an earlier one. Beside `query_id`, for example, `query` is the query's text.
NAME_GROUPS: dict[str, dict[str, tuple[frozenset[str], ...]]] = {
    "hits": {
        "query_id": _QUERY_ID_GROUPS,
        "doc_id": _DOC_ID_GROUPS,
        "rank": (_names("rank ranking"), _names("position pos")),
        "score": (_SCORE_NAMES,),
    },
    "judgements": {
        "query_id": _QUERY_ID_GROUPS,
        "doc_id": _DOC_ID_GROUPS,
        "score": (_GRADE_NAMES,),
    },
    # These are the names that a file of either questions or documents may have.
    "texts": {role: groups + TEXT_NAME_GROUPS["queries"][role] for role, groups in TEXT_NAME_GROUPS["corpus"].items()},
}

# NumPy arrays may also have these names, which come from FAISS's convention `D, I = index.search(...)`.
FAISS_ARRAY_NAMES = {"query_id": _names(), "doc_id": _names("i indices index label"), "score": _names("d")}

# "matche" is what `normalize_name` makes of "matches".
_HIT_LIST_WORDS = _names(
    "hit result match matche candidate ctx context retrieved retrieval topk top point ranking ranked reranked",
    "prediction predicted recommendation neighbor neighbour",
)
_ANSWER_LIST_WORDS = _names(
    "gold golden relevant positive negative pos neg expected answer label truth target reference qrel"
)
_LIST_LABEL_NAMES = _names(
    "model method retriever tenant run system encoder embedding embedder variant experiment algorithm algo engine",
    "strategy dataset split night dt ds",
)
_SHARD_WORDS = _names("shard part partition worker batch chunk file bucket node gpu segment")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> frozenset[str]:
    """Return the spellings under which a name is looked up: without case or punctuation, and in its possible singulars.

    Example:
        >>> sorted(normalize_name("Doc IDs"))
        ['docid', 'docids']
    """
    key = re.sub(r"[\W_]+", "", name.casefold())
    return frozenset({key, key.removesuffix("s"), re.sub("ies$", "y", key)})


@lru_cache(maxsize=4096)
def split_name_into_words(name: str) -> frozenset[str]:
    """Return the normalized spellings of the whole name and of each word in it.

    Example:
        >>> sorted(split_name_into_words("goldDoc"))
        ['doc', 'gold', 'golddoc']
    """
    camel_case_split = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[^\W_]+", camel_case_split)
    return normalize_name(name).union(*map(normalize_name, words))


def _has_word(name: str, words: set[str] | frozenset[str]) -> bool:
    return not split_name_into_words(name).isdisjoint(words)


def is_name_for_role(name: str, role: str, content_kind: str = "hits", groups: int | None = None) -> bool:
    """Tell whether a name is one of the usual names for a role.

    Args:
        name: The name of a column or a JSON key.
        role: The role, such as `query_id`.
        content_kind: What the file holds: `hits`, `judgements` or `texts`.
        groups: How many of the role's groups in `NAME_GROUPS` to accept. The default is all, and 1 accepts only the
            clearest names.

    Example:
        >>> is_name_for_role("Topic", "query_id"), is_name_for_role("Topic", "query_id", groups=1)
        (True, False)
    """
    return any(normalize_name(name) & group for group in NAME_GROUPS[content_kind].get(role, ())[:groups])


def is_known_field_name(name: str) -> bool:
    """Tell whether a JSON key is a field's name, such as `score` or `hits`, and so is not an id used as a key."""
    for content_kind, roles in NAME_GROUPS.items():
        if any(is_name_for_role(name, role, content_kind) for role in roles):
            return True
    return bool(normalize_name(name) & _HIT_LIST_WORDS)


def is_hit_list_name(name: str) -> bool:
    """Tell whether a name suggests a list of search results, as `hits` and `retrieved_docs` do."""
    return _has_word(name, _HIT_LIST_WORDS)


def is_answer_list_name(name: str) -> bool:
    """Tell whether a name suggests a list of judged documents, as `gold_docs` and `negatives` do."""
    return _has_word(name, _ANSWER_LIST_WORDS)


def is_negative_list_name(name: str) -> bool:
    """Tell whether a name suggests a list of irrelevant documents, as `hard_negatives` does."""
    return _has_word(name, {"negative", "neg"})


def is_document_list_name(name: str) -> bool:
    """Tell whether a name suggests a list of documents of any kind, as `source_docs` does."""
    return _has_word(name, {"doc", "document", "passage"})


def is_metadata_list_name(name: str) -> bool:
    """Tell whether a name suggests a list that only describes its record, as `tags` does."""
    return _has_word(name, {"tag", "author", "keyword"})


def is_revised_rank_name(name: str) -> bool:
    """Tell whether a name suggests the rank after a reranker, as `new_rank` and `final_rank` do."""
    return _has_word(name, {"rank"}) and _has_word(name, {"new", "final", "rerank", "reranked"})


def is_identifier_name(name: str) -> bool:
    """Tell whether a name suggests an identifier of any kind, as `product_id` and `url` do."""
    return _has_word(name, {"id", "sku", "url", "uri", "key", "asin"})


def is_list_label_name(name: str) -> bool:
    """Tell whether a column says which list a hit is in, as `model` and `tenant_id` do and `model_year` does not."""
    return any(re.sub("(name|id|type|version|date)$", "", key) in _LIST_LABEL_NAMES for key in normalize_name(name))


def is_shard_name(name: str) -> bool:
    """Tell whether a column says only how the producer divided its work, as `shard` and `gpu_id` do."""
    return _has_word(name, _SHARD_WORDS)


def split_array_name(stem: str) -> tuple[str, str]:
    """Split the name of a `.npy` file, without its extension, into the array's name and the shard's name.

    Files with the same shard name belong together. If no part of the stem is a known array name, the whole stem is the
    array's name.

    Example:
        >>> split_array_name("run3_I"), split_array_name("run3_query_ids")
        (('I', 'run 3'), ('query_ids', 'run 3'))
    """
    words = re.findall(r"\d+|[^\W\d_]+", stem)
    # Pairs of words come first, so that `query_ids` is not mistaken for `ids`.
    for length in (2, 1):
        for start in reversed(range(len(words) - length + 1)):
            array_name = "_".join(words[start : start + length])
            if _is_array_name(array_name):
                return array_name, " ".join(words[:start] + words[start + length :])
    return stem, ""


def _is_array_name(name: str) -> bool:
    return any(
        is_name_for_role(name, role) or normalize_name(name) & faiss_names
        for role, faiss_names in FAISS_ARRAY_NAMES.items()
    )


def infer_score_direction(column: str) -> ScoreDirection | None:
    """Return what a score column's dotted name says about its values, or None if the name does not say.

    Example:
        >>> [infer_score_direction(column) for column in ("hits.l2", "cos_sim", "score")]
        ['distance', 'similarity', None]
    """
    words = split_name_into_words(column.rpartition(".")[2])
    if column.endswith(".value"):
        # The values of a map have no name of their own, so the map's name counts, as in `distances.value`.
        words |= split_name_into_words(column)
    if words & {"dist", "l2", "euclidean", "hamming"} or any("distance" in word for word in words):
        return "distance"
    if words & {"sim", "cossim", "relevance"} or any("similarit" in word for word in words):
        return "similarity"
    return None
