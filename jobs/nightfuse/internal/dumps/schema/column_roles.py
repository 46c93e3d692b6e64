"""Which column holds the query id, the doc id, the rank and the score, as far as names can tell."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn

Leaves = Sequence[LeafColumn]


def named(wanted: str, leaves: Leaves) -> list[LeafColumn]:
    """By the whole dotted path, else by its end."""
    wanted = wanted.strip()
    found = [leaf for leaf in leaves if leaf.name.strip() == wanted]
    return found or _shallowest(
        [leaf for leaf in leaves if f".{leaf.name.strip()}".lower().endswith(f".{wanted.lower()}")]
    )


def _shallowest(leaves: Leaves) -> list[LeafColumn]:
    least = min((len(leaf.path) for leaf in leaves), default=0)
    return [leaf for leaf in leaves if len(leaf.path) == least]


def _usual(role: str, leaves: Leaves, holds: str, groups: slice = slice(None)) -> list[LeafColumn]:
    """A struct's name counts too, so `query.id` is a query id."""
    for group in name_rules.ROLES[holds].get(role, ())[groups]:
        if found := [
            leaf
            for leaf in leaves
            if (name_rules.normalize_name(leaf.path[-1]) | name_rules.normalize_name("".join(leaf.path[-2:]))) & group
        ]:
            return found
    return []


def _candidates(role: str, leaves: Leaves, read_options: ReadOptions, groups: slice = slice(None)) -> list[LeafColumn]:
    given: dict = read_options.columns
    if role in given:
        return named(given[role], leaves)
    taken = [leaf for name in given.values() for leaf in named(name, leaves)]
    free = [leaf for leaf in leaves if leaf not in taken]
    if role == "rank":
        free = [leaf for leaf in free if not _is_in_payload(leaf)]
        usual = _usual(role, free, read_options.content_kind)
        return usual and usual + [leaf for leaf in free if name_rules.is_later_rank(leaf.path[-1])]
    if role == "query_id":
        free = [leaf for leaf in free if not (leaf.depth and _is_in_payload(leaf))]
    return _usual(role, free, read_options.content_kind, groups)


def _is_in_payload(leaf: LeafColumn) -> bool:
    """In a struct such as `metadata` or `_source`, which describes the document and not the search."""
    structs = leaf.path[len(leaf.container_path) : -1]
    return not all(
        name_rules.is_hit_list_name(name) or name_rules.is_name_for_role(name, "query_id") for name in structs
    )


def is_plain_id(leaf: LeafColumn) -> bool:
    return "id" in name_rules.normalize_name(leaf.path[-1]) and not (
        len(leaf.path) > 1
        and name_rules.is_name_for_role(leaf.path[-2], "doc_id")
        and leaf.container_path != leaf.path[:-1]
    )


def flat(column_names: Sequence[str]) -> list[LeafColumn]:
    return [LeafColumn((name,), pa.string(), (number,)) for number, name in enumerate(column_names)]


def is_header_row(column_names: Sequence[str], read_options: ReadOptions, with_order: bool = False) -> bool:
    def has(*roles: str) -> bool:
        return any(_candidates(role, flat(column_names), read_options) for role in roles)

    if read_options.content_kind == "texts":
        return has("doc_id") and has("text")
    return has("query_id") and has("doc_id") and (not with_order or has("rank", "score"))


def _lists_of_hits(leaves: Leaves, read_options: ReadOptions) -> list[LeafColumn]:
    """The doc ids of each list that could be the hits. Lists that are named so rule out those that are not."""
    if "doc_id" in read_options.columns:
        wanted = read_options.columns["doc_id"].strip().lower()
        inside = [leaf for leaf in leaves if f".{'.'.join(leaf.container_path)}".lower().endswith(f".{wanted}")]
        return named(wanted, leaves) or named(read_options.columns["doc_id"], leaves) or _ids_in(inside, read_options)
    strong, weak, others = list[LeafColumn](), list[LeafColumn](), list[LeafColumn]()
    for container in dict.fromkeys(leaf.container_path for leaf in leaves):
        inside, name = [leaf for leaf in leaves if leaf.container_path == container], container[-1]
        ids, is_bare = _ids_in(inside, read_options), inside[0].path == container
        is_order = any(name_rules.is_name_for_role(name, role, read_options.content_kind) for role in ("rank", "score"))
        if not ids or (
            name_rules.is_answer_list_name(name)
            if read_options.content_kind == "hits"
            else name_rules.is_negative(name)
        ):
            continue
        if (
            name_rules.is_hit_list_name(name)
            or name_rules.is_name_for_role(name, "doc_id", groups=1)
            or name_rules.is_answer_list_name(name)
            or (ids[0].in_map and is_order)
        ):
            strong += ids
        elif name_rules.split_name_into_words(name) & {"doc", "document", "passage"} or not (is_bare or ids[0].in_map):
            is_ordered = not is_bare and any(
                _usual(role, inside, read_options.content_kind) for role in ("rank", "score")
            )
            (strong if is_ordered else weak).extend(ids)
        elif not (is_order or name_rules.is_aside(name) or ids[0].in_map):
            others += ids
    # Beside a list of ids, `ranking` holds their ranks.
    strong = [leaf for leaf in strong if len(strong) == 1 or not name_rules.is_name_for_role(leaf.path[-1], "rank")]
    return strong or (weak and weak + others)


def _ids_in(inside: Leaves, read_options: ReadOptions) -> list[LeafColumn]:
    if not inside:
        return []
    if inside[0].path == inside[0].container_path:  # a list of plain values
        return (
            []
            if pa.types.is_floating(inside[0].type) and not name_rules.is_name_for_role(inside[0].path[-1], "doc_id")
            else [inside[0]]
        )
    keys = [leaf for leaf in inside if leaf.in_map and leaf.path[-1] == "key"]
    return keys or _nearest_ids(_usual("doc_id", inside, read_options.content_kind))


def _nearest_ids(found: Leaves) -> list[LeafColumn]:
    """A `doc_id` further down is a rival of a plain `id`, which may only be the database's key."""
    nearest = _shallowest(found)
    deeper = [leaf for leaf in found if leaf not in nearest and not is_plain_id(leaf)]
    return nearest + deeper if all(map(is_plain_id, nearest)) else nearest


def _find(leaves: Leaves, read_options: ReadOptions) -> dict[str, list[LeafColumn]]:
    if read_options.content_kind == "texts":
        plain = [leaf for leaf in leaves if not leaf.depth]
        found = {
            role: _shallowest(_usual(role, _shallowest(plain), "texts") or _usual(role, plain, "texts"))
            for role in name_rules.ROLES["texts"]
        }
        return {role: sorted(matches, key=lambda leaf: leaf.name != "_id")[:1] for role, matches in found.items()}
    queries = _candidates("query_id", leaves, read_options, slice(1))
    depth = min((leaf.depth for leaf in queries), default=0)
    if above := _candidates("query_id", [leaf for leaf in leaves if leaf.depth < depth], read_options):
        return {"query_id": above + queries, "doc_id": []}
    level = [leaf for leaf in leaves if leaf.depth == depth and leaf not in queries]
    queries = _shallowest([leaf for leaf in queries if leaf.depth == depth])
    named_queries = queries or _shallowest(_candidates("query_id", level, read_options))
    level = [leaf for leaf in level if leaf not in named_queries]
    docs = _nearest_ids(_candidates("doc_id", level, read_options))
    found = {role: _shallowest(_candidates(role, level, read_options)) for role in ("rank", "score")}
    hits = _lists_of_hits([leaf for leaf in leaves if leaf.depth > depth], read_options)
    if docs and (any(found.values()) or "doc_id" in read_options.columns or not hits):
        # A hit may carry lists of its own, such as its authors. One that is called `hits` casts doubt.
        rivals = [leaf for leaf in hits if name_rules.is_hit_list_name(leaf.container_path[-1])]
        # So does any list of documents beside `id` and `question`, since that `id` may be the question's.
        if not queries and all(map(is_plain_id, docs)):
            rivals = hits
        if "doc_id" in read_options.columns:
            rivals = []
        return {"query_id": named_queries, "doc_id": docs + rivals, **found}
    # A row per query, where a plain `id` is the query's.
    ids = _nearest_ids(_usual("doc_id", level, read_options.content_kind))
    plain_id = [leaf for leaf in ids if is_plain_id(leaf) and "query_id" not in read_options.columns]
    found = {role: _beside(hits[0], role, leaves, read_options) if hits else [] for role in ("rank", "score")}
    return {"query_id": queries or plain_id or named_queries, "doc_id": hits, **found}


def _beside(doc: LeafColumn, role: str, leaves: Leaves, read_options: ReadOptions) -> list[LeafColumn]:
    """In the same list as the doc ids, or else in a parallel one."""
    level = [leaf for leaf in leaves if leaf.depth == doc.depth and leaf != doc]
    inside = [leaf for leaf in level if leaf.container_path == doc.container_path]
    given: dict = read_options.columns
    if role in given:
        whole_map = [leaf for leaf in inside if leaf.in_map and named(f"{given[role]}.value", [leaf])]
        return named(given[role], inside) or named(given[role], level) or whole_map
    if doc.in_map and (values := [leaf for leaf in inside if leaf.in_map]):
        is_taken = any(
            _beside(doc, other, leaves, read_options) == values for other in given.keys() & {"rank", "score"}
        )
        is_rank = name_rules.is_name_for_role(
            doc.container_path[-1], "rank"
        ) and "ranking" not in name_rules.normalize_name(doc.container_path[-1])
        return values if (role == "rank") == is_rank and not is_taken else []
    parallel = [leaf for leaf in level if leaf.path == leaf.container_path]
    return _shallowest(_candidates(role, inside, read_options) or _candidates(role, parallel, read_options))


def choose(
    leaves: Leaves, read_options: ReadOptions, narrowed: Callable[[LeafColumn, list[LeafColumn]], list[LeafColumn]]
) -> dict[str, LeafColumn]:
    """Give each role its column. `narrowed` lets the values rule out doc ids, given the query id's column."""
    found, given = _find(leaves, read_options), read_options.columns
    if len(found.get("query_id", [])) == 1 and "doc_id" not in given and found["doc_id"]:
        found["doc_id"] = narrowed(found["query_id"][0], found["doc_id"])
    needed = ("doc_id", "text") if read_options.content_kind == "texts" else ("query_id", "doc_id")
    has = f"it has {', '.join(repr(leaf.name) for leaf in leaves[:20]) or 'no columns'}"
    spare = [leaf for leaf in leaves if not any(leaf in taken for taken in found.values())]
    for role, matches in found.items():
        if len(matches) > 1:
            # PyTerrier's `docid` is its index's own number.
            best_first = sorted(
                matches, key=lambda leaf: ("docno" not in name_rules.normalize_name(leaf.path[-1]), is_plain_id(leaf))
            )
            fault = f"the columns {' and '.join(repr(leaf.name) for leaf in matches)} could each be the {role}."
            raise build_column_error(
                fault, read_options, *(Remedy(f"columns.{role}", leaf.name.strip()) for leaf in best_first)
            )
        if not matches and (role in given or role in needed):
            wanted = f"{given[role]!r} " if role in given else ""
            is_stranger = read_options.content_kind == "hits" and not any(found.values())
            stray = " If it is no dump, leave it out with a glob as the path." * is_stranger
            ids = [leaf.name for leaf in spare if name_rules.is_id(leaf.path[-1])]
            candidates = ids if ids and role == "doc_id" else ["NAME"]
            remedies = [Remedy(f"columns.{role}", name) for name in candidates]
            raise build_column_error(f"no column {wanted}holds the {role}; {has}.{stray}", read_options, *remedies)
    # A column that we do not know may be the grade, and taking every pair as relevant would then be wrong.
    is_pairs = read_options.content_kind == "judgements" and not found["score"]
    if is_pairs and found["doc_id"][0].depth == found["query_id"][0].depth and any(map(_could_be_grade, spare)):
        raise build_column_error(f"no column is named as the grade; {has}.", read_options)
    chosen = {role: matches[0] for role, matches in found.items() if matches}
    if len(set(chosen.values())) < len(chosen):
        raise DumpError("`columns` gives one column two roles.")
    if read_options.content_kind == "hits" and not chosen.keys() & {"rank", "score"}:
        doc = chosen["doc_id"]
        if doc.depth <= chosen["query_id"].depth or doc.in_map:
            fault = f"no column holds a rank or a score, so the hits have no order; {has}."
            raise build_column_error(
                fault, read_options, Remedy("columns.rank", "NAME"), Remedy("columns.score", "NAME")
            )
    return chosen


def _could_be_grade(leaf: LeafColumn) -> bool:
    is_index = name_rules.normalize_name(leaf.name) & {"", "index", "iteration", "unnamed0"}
    return name_rules.is_name_for_role(leaf.name, "rank") or not (
        is_index or name_rules.is_id(leaf.name) or name_rules.is_known_field_name(leaf.name)
    )


def build_column_error(fault: str, read_options: ReadOptions, *remedies: Remedy) -> DumpError:
    """Judgements and texts have no settings, so their columns must be renamed."""
    if read_options.content_kind != "hits":
        usual = "query_id, doc_id and relevance" if read_options.content_kind == "judgements" else "_id and text"
        return DumpError(f"{fault} The columns of {read_options.content_kind} are named like {usual}.")
    return DumpError(f"{fault} Choose a column with ", *join_remedies(remedies), ".")
