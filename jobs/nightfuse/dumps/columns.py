"""Which column holds the query id, the doc id, the rank and the score."""

import re
from collections.abc import Mapping, Sequence

from nightfuse.config.ranking import Role
from nightfuse.errors import DumpError, Remedy

# A later group counts only where no earlier one matches: beside `query_id`, a column `query` is the query's text.
_USUAL: dict[Role, tuple[str, ...]] = {
    "query_id": ("queryid qid questionid topicid queryidx qidx queryno", "query topic question q"),
    "doc_id": (
        "docid documentid docno did pid passageid corpusid chunkid itemid id docidx",
        "doc document passage neighbor neighbour",
    ),
    "rank": ("rank ranking", "position pos"),
    "score": (
        "score similarity sim distance dist l2 l2distance cosine cosinesimilarity cosinedistance cossim"
        " similarityscore relevancescore",
    ),
}
_LISTS_OF_HITS = {"hit", "result", "match", "matche", "candidate", "ctx", "retrieved", "topk", "point", "ranking"}


def _keys(name: str) -> set[str]:
    """A name without case, punctuation or plural."""
    key = re.sub(r"[\W_]+", "", name.casefold())
    return {key, key.removesuffix("s"), re.sub("ies$", "y", key)}


def candidates(role: Role, names: Sequence[str], given: Mapping[Role, str], groups: int = 2) -> list[str]:
    """The names that could hold a role. A field inside a list of hits is named `list.field`."""
    if role in given:
        wanted = given[role].strip()
        exact = [name for name in names if name.strip() == wanted]
        return exact or [name for name in names if wanted.lower() in (name.strip().lower(), _field(name).lower())]
    taken = {name for other in given for name in candidates(other, names, given)}
    for group in _USUAL[role][:groups]:
        usual = set(group.split())
        if found := [name for name in names if name not in taken and _keys(_field(name)) & usual]:
            return found
    return []


def _field(name: str) -> str:
    return name.rpartition(".")[2]


def is_header(names: Sequence[str], given: Mapping[Role, str]) -> bool:
    return bool(candidates("query_id", names, given) and candidates("doc_id", names, given))


def is_flat_hit(names: Sequence[str], given: Mapping[Role, str]) -> bool:
    """Whether these columns alone make a row per hit."""
    return is_header(names, given) and any(candidates(role, names, given) for role in ("rank", "score"))


def lists_of_hits(lists: Sequence[str], given: Mapping[Role, str]) -> list[str]:
    if "doc_id" in given:
        return candidates("doc_id", lists, given)
    named = [name for name in lists if _keys(name) & _LISTS_OF_HITS]
    found = candidates("doc_id", lists, given, groups=1)
    # Beside a list of ids, `ranking` holds their ranks.
    found += [name for name in named if not (found and "ranking" in _keys(name))]
    return found or candidates("doc_id", lists, given)


def _per_query(flat: list[str], lists: Sequence[str], given: Mapping[Role, str]) -> dict[Role, list[str]] | None:
    """The candidates if this is a row per query, where only lists hold hits and a plain `id` is the query's."""
    hits = lists_of_hits(lists, given)
    if is_flat_hit(flat, given):
        # A hit may carry lists of its own, such as its authors. One that is called `hits` casts doubt.
        rivals = [name for name in hits if _keys(name.partition(".")[0]) & _LISTS_OF_HITS]
        return {"doc_id": candidates("doc_id", flat, given) + rivals} if rivals else None
    if not hits:
        return None
    plain_id = [name for name in flat if "id" in _keys(name) and "query_id" not in given]
    others = [name for name in lists if name not in hits]
    return {
        "query_id": candidates("query_id", flat, given, groups=1) or plain_id or candidates("query_id", flat, given),
        "doc_id": hits,
        "rank": candidates("rank", others, given),
        "score": candidates("score", others, given),
    }


def choose(names: Sequence[str], given: Mapping[Role, str], lists: Sequence[str] = ()) -> dict[Role, str]:
    """Give each role its column. `lists` are those of `names` that hold a list in each row."""
    flat = [name for name in names if name not in lists]
    found = _per_query(flat, lists, given) or {role: candidates(role, flat, given) for role in _USUAL}
    for role, matches in found.items():
        if len(matches) > 1:
            raise DumpError(
                f"the columns {' and '.join(map(repr, matches))} could each be the {role}. Choose with ",
                Remedy(f"columns.{role}", matches[0].strip()),
                ".",
            )
        if not matches and (role in given or role in ("query_id", "doc_id")):
            wanted = f"{given[role]!r} " if role in given else ""
            raise DumpError(
                f"no column {wanted}holds the {role}; it has {', '.join(map(repr, names[:20]))}. Name it with ",
                Remedy(f"columns.{role}", "NAME"),
                ".",
            )
    chosen = {role: matches[0] for role, matches in found.items() if matches}
    if len(set(chosen.values())) < len(chosen):
        raise DumpError("`columns` gives one column two roles.")
    if chosen["doc_id"] not in lists and not chosen.keys() & {"rank", "score"}:
        raise DumpError(
            f"no column holds a rank or a score, so the hits have no order; it has {', '.join(map(repr, names[:20]))}. "
            "Name one with ",
            *(Remedy("columns.rank", "NAME"), " or ", Remedy("columns.score", "NAME"), "."),
        )
    return chosen
