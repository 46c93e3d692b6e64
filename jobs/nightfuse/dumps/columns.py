"""Which column holds the query id, the doc id, the rank and the score, as far as names can tell."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from nightfuse.config.ranking import Reading
from nightfuse.dumps import names
from nightfuse.dumps.nested import Leaf
from nightfuse.errors import DumpError, Remedy, listed

Leaves = Sequence[Leaf]


def named(wanted: str, leaves: Leaves) -> list[Leaf]:
    """By the whole dotted path, else by its end."""
    wanted = wanted.strip()
    found = [leaf for leaf in leaves if leaf.name.strip() == wanted]
    return found or _shallowest(
        [leaf for leaf in leaves if f".{leaf.name.strip()}".lower().endswith(f".{wanted.lower()}")]
    )


def _shallowest(leaves: Leaves) -> list[Leaf]:
    least = min((len(leaf.path) for leaf in leaves), default=0)
    return [leaf for leaf in leaves if len(leaf.path) == least]


def _usual(role: str, leaves: Leaves, holds: str, groups: slice = slice(None)) -> list[Leaf]:
    """A struct's name counts too, so `query.id` is a query id."""
    for group in names.ROLES[holds].get(role, ())[groups]:
        if found := [
            leaf for leaf in leaves if (names.keys(leaf.path[-1]) | names.keys("".join(leaf.path[-2:]))) & group
        ]:
            return found
    return []


def _candidates(role: str, leaves: Leaves, reading: Reading, groups: slice = slice(None)) -> list[Leaf]:
    given: dict = reading.columns
    if role in given:
        return named(given[role], leaves)
    taken = [leaf for name in given.values() for leaf in named(name, leaves)]
    free = [leaf for leaf in leaves if leaf not in taken]
    if role == "rank":
        free = [leaf for leaf in free if not _is_in_payload(leaf)]
        usual = _usual(role, free, reading.holds)
        return usual and usual + [leaf for leaf in free if names.is_later_rank(leaf.path[-1])]
    if role == "query_id":
        free = [leaf for leaf in free if not (leaf.depth and _is_in_payload(leaf))]
    return _usual(role, free, reading.holds, groups)


def _is_in_payload(leaf: Leaf) -> bool:
    """In a struct such as `metadata` or `_source`, which describes the document and not the search."""
    structs = leaf.path[len(leaf.container) : -1]
    return not all(names.is_hits(name) or names.is_role(name, "query_id") for name in structs)


def is_plain_id(leaf: Leaf) -> bool:
    return "id" in names.keys(leaf.path[-1]) and not (
        len(leaf.path) > 1 and names.is_role(leaf.path[-2], "doc_id") and leaf.container != leaf.path[:-1]
    )


def flat(column_names: Sequence[str]) -> list[Leaf]:
    return [Leaf((name,), pa.string(), (number,)) for number, name in enumerate(column_names)]


def is_header(column_names: Sequence[str], reading: Reading, with_order: bool = False) -> bool:
    def has(*roles: str) -> bool:
        return any(_candidates(role, flat(column_names), reading) for role in roles)

    if reading.holds == "texts":
        return has("doc_id") and has("text")
    return has("query_id") and has("doc_id") and (not with_order or has("rank", "score"))


def _lists_of_hits(leaves: Leaves, reading: Reading) -> list[Leaf]:
    """The doc ids of each list that could be the hits. Lists that are named so rule out those that are not."""
    if "doc_id" in reading.columns:
        wanted = reading.columns["doc_id"].strip().lower()
        inside = [leaf for leaf in leaves if f".{'.'.join(leaf.container)}".lower().endswith(f".{wanted}")]
        return named(wanted, leaves) or named(reading.columns["doc_id"], leaves) or _ids_in(inside, reading)
    strong, weak, others = list[Leaf](), list[Leaf](), list[Leaf]()
    for container in dict.fromkeys(leaf.container for leaf in leaves):
        inside, name = [leaf for leaf in leaves if leaf.container == container], container[-1]
        ids, is_bare = _ids_in(inside, reading), inside[0].path == container
        is_order = any(names.is_role(name, role, reading.holds) for role in ("rank", "score"))
        if not ids or (names.is_answers(name) if reading.holds == "hits" else names.is_negative(name)):
            continue
        if (
            names.is_hits(name)
            or names.is_role(name, "doc_id", groups=1)
            or names.is_answers(name)
            or (ids[0].in_map and is_order)
        ):
            strong += ids
        elif names.words(name) & {"doc", "document", "passage"} or not (is_bare or ids[0].in_map):
            is_ordered = not is_bare and any(_usual(role, inside, reading.holds) for role in ("rank", "score"))
            (strong if is_ordered else weak).extend(ids)
        elif not (is_order or names.is_aside(name) or ids[0].in_map):
            others += ids
    # Beside a list of ids, `ranking` holds their ranks.
    strong = [leaf for leaf in strong if len(strong) == 1 or not names.is_role(leaf.path[-1], "rank")]
    return strong or (weak and weak + others)


def _ids_in(inside: Leaves, reading: Reading) -> list[Leaf]:
    if not inside:
        return []
    if inside[0].path == inside[0].container:  # a list of plain values
        return (
            []
            if pa.types.is_floating(inside[0].type) and not names.is_role(inside[0].path[-1], "doc_id")
            else [inside[0]]
        )
    keys = [leaf for leaf in inside if leaf.in_map and leaf.path[-1] == "key"]
    return keys or _nearest_ids(_usual("doc_id", inside, reading.holds))


def _nearest_ids(found: Leaves) -> list[Leaf]:
    """A `doc_id` further down is a rival of a plain `id`, which may only be the database's key."""
    nearest = _shallowest(found)
    deeper = [leaf for leaf in found if leaf not in nearest and not is_plain_id(leaf)]
    return nearest + deeper if all(map(is_plain_id, nearest)) else nearest


def _find(leaves: Leaves, reading: Reading) -> dict[str, list[Leaf]]:
    if reading.holds == "texts":
        plain = [leaf for leaf in leaves if not leaf.depth]
        found = {
            role: _shallowest(_usual(role, _shallowest(plain), "texts") or _usual(role, plain, "texts"))
            for role in names.ROLES["texts"]
        }
        return {role: sorted(matches, key=lambda leaf: leaf.name != "_id")[:1] for role, matches in found.items()}
    queries = _candidates("query_id", leaves, reading, slice(1))
    depth = min((leaf.depth for leaf in queries), default=0)
    if above := _candidates("query_id", [leaf for leaf in leaves if leaf.depth < depth], reading):
        return {"query_id": above + queries, "doc_id": []}
    level = [leaf for leaf in leaves if leaf.depth == depth and leaf not in queries]
    queries = _shallowest([leaf for leaf in queries if leaf.depth == depth])
    named_queries = queries or _shallowest(_candidates("query_id", level, reading))
    level = [leaf for leaf in level if leaf not in named_queries]
    docs = _nearest_ids(_candidates("doc_id", level, reading))
    found = {role: _shallowest(_candidates(role, level, reading)) for role in ("rank", "score")}
    hits = _lists_of_hits([leaf for leaf in leaves if leaf.depth > depth], reading)
    if docs and (any(found.values()) or "doc_id" in reading.columns or not hits):
        # A hit may carry lists of its own, such as its authors. One that is called `hits` casts doubt.
        rivals = [leaf for leaf in hits if names.is_hits(leaf.container[-1])]
        # So does any list of documents beside `id` and `question`, since that `id` may be the question's.
        if not queries and all(map(is_plain_id, docs)):
            rivals = hits
        if "doc_id" in reading.columns:
            rivals = []
        return {"query_id": named_queries, "doc_id": docs + rivals, **found}
    # A row per query, where a plain `id` is the query's.
    ids = _nearest_ids(_usual("doc_id", level, reading.holds))
    plain_id = [leaf for leaf in ids if is_plain_id(leaf) and "query_id" not in reading.columns]
    found = {role: _beside(hits[0], role, leaves, reading) if hits else [] for role in ("rank", "score")}
    return {"query_id": queries or plain_id or named_queries, "doc_id": hits, **found}


def _beside(doc: Leaf, role: str, leaves: Leaves, reading: Reading) -> list[Leaf]:
    """In the same list as the doc ids, or else in a parallel one."""
    level = [leaf for leaf in leaves if leaf.depth == doc.depth and leaf != doc]
    inside = [leaf for leaf in level if leaf.container == doc.container]
    given: dict = reading.columns
    if role in given:
        whole_map = [leaf for leaf in inside if leaf.in_map and named(f"{given[role]}.value", [leaf])]
        return named(given[role], inside) or named(given[role], level) or whole_map
    if doc.in_map and (values := [leaf for leaf in inside if leaf.in_map]):
        is_taken = any(_beside(doc, other, leaves, reading) == values for other in given.keys() & {"rank", "score"})
        is_rank = names.is_role(doc.container[-1], "rank") and "ranking" not in names.keys(doc.container[-1])
        return values if (role == "rank") == is_rank and not is_taken else []
    parallel = [leaf for leaf in level if leaf.path == leaf.container]
    return _shallowest(_candidates(role, inside, reading) or _candidates(role, parallel, reading))


def choose(leaves: Leaves, reading: Reading, narrowed: Callable[[Leaf, list[Leaf]], list[Leaf]]) -> dict[str, Leaf]:
    """Give each role its column. `narrowed` lets the values rule out doc ids, given the query id's column."""
    found, given = _find(leaves, reading), reading.columns
    if len(found.get("query_id", [])) == 1 and "doc_id" not in given and found["doc_id"]:
        found["doc_id"] = narrowed(found["query_id"][0], found["doc_id"])
    needed = ("doc_id", "text") if reading.holds == "texts" else ("query_id", "doc_id")
    has = f"it has {', '.join(repr(leaf.name) for leaf in leaves[:20]) or 'no columns'}"
    spare = [leaf for leaf in leaves if not any(leaf in taken for taken in found.values())]
    for role, matches in found.items():
        if len(matches) > 1:
            # PyTerrier's `docid` is its index's own number.
            best_first = sorted(matches, key=lambda leaf: ("docno" not in names.keys(leaf.path[-1]), is_plain_id(leaf)))
            fault = f"the columns {' and '.join(repr(leaf.name) for leaf in matches)} could each be the {role}."
            raise refusal(fault, reading, *(Remedy(f"columns.{role}", leaf.name.strip()) for leaf in best_first))
        if not matches and (role in given or role in needed):
            wanted = f"{given[role]!r} " if role in given else ""
            is_stranger = reading.holds == "hits" and not any(found.values())
            stray = " If it is no dump, leave it out with a glob as the path." * is_stranger
            ids = [leaf.name for leaf in spare if names.is_id(leaf.path[-1])]
            candidates = ids if ids and role == "doc_id" else ["NAME"]
            remedies = [Remedy(f"columns.{role}", name) for name in candidates]
            raise refusal(f"no column {wanted}holds the {role}; {has}.{stray}", reading, *remedies)
    # A column that we do not know may be the grade, and taking every pair as relevant would then be wrong.
    is_pairs = reading.holds == "judgements" and not found["score"]
    if is_pairs and found["doc_id"][0].depth == found["query_id"][0].depth and any(map(_could_be_grade, spare)):
        raise refusal(f"no column is named as the grade; {has}.", reading)
    chosen = {role: matches[0] for role, matches in found.items() if matches}
    if len(set(chosen.values())) < len(chosen):
        raise DumpError("`columns` gives one column two roles.")
    if reading.holds == "hits" and not chosen.keys() & {"rank", "score"}:
        doc = chosen["doc_id"]
        if doc.depth <= chosen["query_id"].depth or doc.in_map:
            fault = f"no column holds a rank or a score, so the hits have no order; {has}."
            raise refusal(fault, reading, Remedy("columns.rank", "NAME"), Remedy("columns.score", "NAME"))
    return chosen


def _could_be_grade(leaf: Leaf) -> bool:
    is_index = names.keys(leaf.name) & {"", "index", "iteration", "unnamed0"}
    return names.is_role(leaf.name, "rank") or not (is_index or names.is_id(leaf.name) or names.is_known(leaf.name))


def refusal(fault: str, reading: Reading, *remedies: Remedy) -> DumpError:
    """Judgements and texts have no settings, so their columns must be renamed."""
    if reading.holds != "hits":
        usual = "query_id, doc_id and relevance" if reading.holds == "judgements" else "_id and text"
        return DumpError(f"{fault} The columns of {reading.holds} are named like {usual}.")
    return DumpError(f"{fault} Choose a column with ", *listed(remedies), ".")
