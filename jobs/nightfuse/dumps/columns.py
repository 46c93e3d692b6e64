"""Which column holds the query id, the doc id, the rank and the score."""

import re
from collections.abc import Mapping, Sequence

from nightfuse.errors import DumpError
from nightfuse.settings import Role

# A later group counts only where no earlier one matches: beside `query_id`, a column `query` is the query's text.
_USUAL: dict[Role, tuple[str, ...]] = {
    "query_id": ("queryid qid questionid topicid queryidx qidx queryno", "query topic question q"),
    "doc_id": (
        "docid documentid docno did pid passageid corpusid chunkid itemid id docidx",
        "doc document passage neighbor neighbour label",
    ),
    "rank": ("rank ranking", "position pos"),
    "score": (
        "score similarity sim distance dist l2 l2distance cosine cosinesimilarity cosinedistance cossim"
        " similarityscore relevancescore",
    ),
}
_LISTS_OF_HITS = {"hit", "result", "match", "matche", "candidate", "ctx", "retrieved", "topk", "point"}


def _keys(name: str) -> set[str]:
    """A name without case, punctuation or plural."""
    key = re.sub(r"[\W_]+", "", name.casefold())
    return {key, key.removesuffix("s"), re.sub("ies$", "y", key)}


def candidates(role: Role, names: Sequence[str], given: Mapping[Role, str]) -> list[str]:
    """The names that could hold a role. A field inside a list of hits is named `list.field`."""
    if role in given:
        wanted = given[role].strip()
        exact = [name for name in names if name.strip() == wanted]
        return exact or [name for name in names if wanted.lower() in (name.strip().lower(), _field(name).lower())]
    taken = {name for other in given for name in candidates(other, names, given)}
    for group in _USUAL[role]:
        usual = set(group.split())
        if found := [name for name in names if name not in taken and _keys(_field(name)) & usual]:
            return found
    return []


def _field(name: str) -> str:
    return name.rpartition(".")[2]


def is_header(names: Sequence[str], given: Mapping[Role, str]) -> bool:
    return bool(candidates("query_id", names, given) and candidates("doc_id", names, given))


def choose(names: Sequence[str], given: Mapping[Role, str], lists: Sequence[str] = ()) -> dict[Role, str]:
    """Give each role its column. `lists` are those of `names` that hold a list in each row."""
    flat = [name for name in names if name not in lists]
    found = {role: candidates(role, flat if role == "query_id" else names, given) for role in _USUAL}
    if lists:
        # With a row per query, only lists can hold hits, and a plain `id` is the query's.
        per_query: dict[Role, list[str]] = {
            role: candidates(role, lists, given) for role in _USUAL if role != "query_id"
        }
        if "doc_id" not in given and not per_query["doc_id"]:
            per_query["doc_id"] = [name for name in lists if _keys(name) & (_LISTS_OF_HITS | {"ranking"})]
            per_query["rank"] = [name for name in per_query["rank"] if name not in per_query["doc_id"]]
        if per_query["doc_id"] and not (found["query_id"] and set(found["doc_id"]) - {"id", *lists}):
            own_id = [] if "query_id" in given else [name for name in flat if "id" in _keys(name)]
            found = {"query_id": found["query_id"] or own_id, **per_query}
    for role, matches in found.items():
        if len(matches) > 1:
            raise DumpError(
                f"the columns {' and '.join(map(repr, matches))} could each be the {role}. "
                f"Choose with `columns: {{{role}: {matches[0].strip()}}}`."
            )
        if not matches and (role in given or role in ("query_id", "doc_id")):
            wanted = f"{given[role]!r} " if role in given else ""
            raise DumpError(
                f"no column {wanted}holds the {role}; it has {', '.join(map(repr, names[:20]))}. "
                f"Name it with `columns: {{{role}: NAME}}`."
            )
    chosen = {role: matches[0] for role, matches in found.items() if matches}
    if len(set(chosen.values())) < len(chosen):
        raise DumpError("`columns` gives one column two roles.")
    if chosen["doc_id"] not in lists and not chosen.keys() & {"rank", "score"}:
        raise DumpError(
            f"no column holds a rank or a score, so the hits have no order; it has {', '.join(map(repr, names[:20]))}. "
            "Name one with `columns: {rank: NAME}` or `columns: {score: NAME}`."
        )
    return chosen
