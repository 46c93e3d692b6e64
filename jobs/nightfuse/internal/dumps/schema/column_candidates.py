"""Find the columns that could have each role, going by their names and by how they are nested.

A role is `query_id`, `doc_id`, `rank` or `score`. A leaf is a column of plain values, and its `depth` is the number of
lists around it (see `nested_columns`). A file of hits has one of two shapes:

- A row for each hit: `{"qid": "q1", "doc_id": "d7", "score": 0.8}`.
- A row for each query, with its hits in a list or a map: `{"qid": "q1", "hits": [{"id": "d7", "score": 0.8}]}`.

The search starts from the query id. It then looks for a doc id beside it, and for a list of hits below it. A column
that the `columns` setting names is always taken. Where the names are ambiguous, every candidate is returned, so that
`column_roles` can refuse the file and offer each of them to the user.
"""

from collections.abc import Sequence

import pyarrow as pa

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn

Leaves = Sequence[LeafColumn]
CandidatesByRole = dict[str, list[LeafColumn]]

_ORDER_ROLES = ("rank", "score")


def find_candidates_by_role(leaves: Leaves, read_options: ReadOptions) -> CandidatesByRole:
    """Return the columns that could have each role. A role may have no candidate, or several.

    Example:
        >>> from nightfuse.internal.dumps.schema.nested_columns import list_leaf_columns
        >>> batch = pa.RecordBatch.from_pylist([{"qid": "q1", "hits": [{"id": "d7", "score": 0.8, "sim": 0.5}]}])
        >>> candidates = find_candidates_by_role(list_leaf_columns(batch.schema), ReadOptions())
        >>> {role: [leaf.name for leaf in columns] for role, columns in candidates.items()}
        {'query_id': ['qid'], 'doc_id': ['hits.id'], 'rank': [], 'score': ['hits.score', 'hits.sim']}
    """
    clear_query_ids = find_columns_for_role("query_id", leaves, read_options, groups=1)
    query_depth = min((leaf.depth for leaf in clear_query_ids), default=0)
    outer_leaves = [leaf for leaf in leaves if leaf.depth < query_depth]
    outer_query_ids = find_columns_for_role("query_id", outer_leaves, read_options)
    if outer_query_ids:
        # A record has, say, a `query` of its own and a `qid` inside its list. Either could be the query id.
        return {"query_id": outer_query_ids + clear_query_ids, "doc_id": []}

    siblings = [leaf for leaf in leaves if leaf.depth == query_depth and leaf not in clear_query_ids]
    clear_query_ids = keep_shortest_paths([leaf for leaf in clear_query_ids if leaf.depth == query_depth])
    query_ids = clear_query_ids or keep_shortest_paths(find_columns_for_role("query_id", siblings, read_options))
    siblings = [leaf for leaf in siblings if leaf not in query_ids]

    flat_doc_ids = _keep_nearest_ids(find_columns_for_role("doc_id", siblings, read_options))
    flat_order = {
        role: keep_shortest_paths(find_columns_for_role(role, siblings, read_options)) for role in _ORDER_ROLES
    }
    listed_doc_ids = _find_doc_ids_in_lists([leaf for leaf in leaves if leaf.depth > query_depth], read_options)
    is_doc_id_declared = "doc_id" in read_options.columns

    has_row_per_hit = bool(flat_doc_ids) and (any(flat_order.values()) or is_doc_id_declared or not listed_doc_ids)
    if has_row_per_hit:
        if is_doc_id_declared:
            competing_doc_ids = []
        elif not clear_query_ids and all(map(is_generic_id, flat_doc_ids)):
            # An `id` beside a `question` may be the question's id, so any list of documents could be the hits.
            competing_doc_ids = listed_doc_ids
        else:
            # A hit may have lists of its own, such as its authors. Only a list with a name like `hits` casts doubt.
            competing_doc_ids = [
                leaf for leaf in listed_doc_ids if name_rules.is_hit_list_name(leaf.container_path[-1])
            ]
        return {"query_id": query_ids, "doc_id": flat_doc_ids + competing_doc_ids, **flat_order}

    # The file has a row for each query. Its `id` is then a better query id than a column such as `question`.
    if not clear_query_ids and "query_id" not in read_options.columns:
        row_ids = _keep_nearest_ids(_find_by_usual_name("doc_id", siblings, read_options.content_kind))
        query_ids = [leaf for leaf in row_ids if is_generic_id(leaf)] or query_ids
    candidates = {"query_id": query_ids, "doc_id": listed_doc_ids, "rank": [], "score": []}
    if listed_doc_ids:
        for role in _ORDER_ROLES:
            candidates[role] = _find_order_columns(role, listed_doc_ids[0], leaves, read_options)
    return candidates


# Matching names


def find_columns_for_role(
    role: str, leaves: Leaves, read_options: ReadOptions, groups: int | None = None
) -> list[LeafColumn]:
    """Return the columns that the `columns` setting names for a role, or else those with a usual name for it.

    Args:
        role: The role, such as `doc_id`.
        leaves: The columns to search.
        read_options: The dump's settings. A column that they give to another role is not a candidate.
        groups: How many of the role's groups in `name_rules.NAME_GROUPS` to try, clearest first. The default is all.
    """
    declared: dict = read_options.columns
    if role in declared:
        return find_columns_by_name(declared[role], leaves)
    taken = [leaf for name in declared.values() for leaf in find_columns_by_name(name, leaves)]
    available = [leaf for leaf in leaves if leaf not in taken]

    # A rank or a query id in a hit's payload, such as `metadata.position`, describes the document and not this search.
    if role == "rank":
        available = [leaf for leaf in available if not _is_in_payload(leaf)]
    elif role == "query_id":
        available = [leaf for leaf in available if not (leaf.depth and _is_in_payload(leaf))]

    matches = _find_by_usual_name(role, available, read_options.content_kind, groups)
    if role == "rank" and matches:
        # Beside a column such as `new_rank`, it is unclear whether `rank` gives the final order.
        matches += [leaf for leaf in available if name_rules.is_revised_rank_name(leaf.field_name)]
    return matches


def find_columns_by_name(name: str, leaves: Leaves) -> list[LeafColumn]:
    """Return the columns that a name from the settings refers to.

    An exact match of the whole dotted path wins. Otherwise the name may be the end of a path, in upper or lower case,
    so `sku` finds `points.payload.sku`.
    """
    name = name.strip()
    exact_matches = [leaf for leaf in leaves if leaf.name.strip() == name]
    return exact_matches or keep_shortest_paths([leaf for leaf in leaves if _path_ends_with(leaf.name.strip(), name)])


def _path_ends_with(dotted_path: str, ending: str) -> bool:
    """Tell whether the last whole parts of a dotted path are `ending`, ignoring case."""
    return f".{dotted_path}".lower().endswith(f".{ending.lower()}")


def _find_by_usual_name(role: str, leaves: Leaves, content_kind: str, groups: int | None = None) -> list[LeafColumn]:
    """Return the columns that match the first of the role's groups of names that any column matches."""
    for group in name_rules.NAME_GROUPS[content_kind].get(role, ())[:groups]:
        matches = [leaf for leaf in leaves if _list_spellings(leaf) & group]
        if matches:
            return matches
    return []


def _list_spellings(leaf: LeafColumn) -> frozenset[str]:
    """Normalize a column's name both alone and joined to its parent's, so that `query.id` matches `query_id`."""
    return name_rules.normalize_name(leaf.field_name) | name_rules.normalize_name("".join(leaf.path[-2:]))


def _is_in_payload(leaf: LeafColumn) -> bool:
    """Tell whether a column is in a struct such as `metadata` or `_source`, and not one such as `hit` or `query`."""
    struct_names = leaf.path[len(leaf.container_path) : -1]
    return not all(
        name_rules.is_hit_list_name(name) or name_rules.is_name_for_role(name, "query_id") for name in struct_names
    )


def is_generic_id(leaf: LeafColumn) -> bool:
    """Tell whether a column is called just `id`, so that it could identify a document, a query or a database row.

    The `id` in a struct such as `document` is not generic, because the struct's name says what it identifies.
    """
    if "id" not in name_rules.normalize_name(leaf.field_name):
        return False
    parent_path = leaf.path[:-1]
    is_in_struct = bool(parent_path) and parent_path != leaf.container_path
    return not (is_in_struct and name_rules.is_name_for_role(parent_path[-1], "doc_id"))


def keep_shortest_paths(leaves: Leaves) -> list[LeafColumn]:
    """Keep the columns that are nested the least deeply."""
    shortest = min((len(leaf.path) for leaf in leaves), default=0)
    return [leaf for leaf in leaves if len(leaf.path) == shortest]


def _keep_nearest_ids(doc_ids: Leaves) -> list[LeafColumn]:
    """Keep the doc id candidates with the shortest paths, and deeper ones too if those are only called `id`.

    A generic `id` may be just the database's key, with the real id further down, as in `payload.doc_id`.
    """
    nearest = keep_shortest_paths(doc_ids)
    if not all(map(is_generic_id, nearest)):
        return nearest
    return nearest + [leaf for leaf in doc_ids if leaf not in nearest and not is_generic_id(leaf)]


# Files with a row for each query


def _find_doc_ids_in_lists(leaves: Leaves, read_options: ReadOptions) -> list[LeafColumn]:
    """Return the doc id column of each list or map that could hold the hits, given the columns inside all of them."""
    content_kind = read_options.content_kind
    if "doc_id" in read_options.columns:
        # The setting may name the column itself, as in `hits.id`, or only its list, as in `hits`.
        name = read_options.columns["doc_id"].strip()
        list_columns = [leaf for leaf in leaves if _path_ends_with(".".join(leaf.container_path), name)]
        return find_columns_by_name(name, leaves) or _find_ids_of_list(list_columns, content_kind)

    likely: list[LeafColumn] = []
    possible: list[LeafColumn] = []
    unknown: list[LeafColumn] = []
    for container_path in dict.fromkeys(leaf.container_path for leaf in leaves):
        name = container_path[-1]
        list_columns = [leaf for leaf in leaves if leaf.container_path == container_path]
        ids = _find_ids_of_list(list_columns, content_kind)
        if not ids or _is_ruled_out(name, content_kind):
            continue
        is_plain_list = list_columns[0].is_plain_list
        is_map = ids[0].in_map
        has_order_name = any(name_rules.is_name_for_role(name, role, content_kind) for role in _ORDER_ROLES)
        if _is_named_as_result_list(name) or (is_map and has_order_name):
            likely += ids
        elif name_rules.is_document_list_name(name) or not (is_plain_list or is_map):
            if not is_plain_list and any(
                _find_by_usual_name(role, list_columns, content_kind) for role in _ORDER_ROLES
            ):
                likely += ids
            else:
                possible += ids
        elif not (has_order_name or is_map or name_rules.is_metadata_list_name(name)):
            unknown += ids

    if len(likely) > 1:
        # By itself, a list called `ranking` holds doc ids. Beside another list of ids, it holds their ranks.
        likely = [leaf for leaf in likely if not name_rules.is_name_for_role(leaf.field_name, "rank")]
    if likely:
        return likely
    # A plain list with an unknown name is never taken by itself, but it makes a merely possible list ambiguous.
    return possible + unknown if possible else []


def _is_ruled_out(list_name: str, content_kind: str) -> bool:
    """Tell whether a list holds the wrong documents: the gold answers in a dump, or the negatives in judgements."""
    if content_kind == "hits":
        return name_rules.is_answer_list_name(list_name)
    return name_rules.is_negative_list_name(list_name)


def _is_named_as_result_list(list_name: str) -> bool:
    """Tell whether a list has a name like `hits` or `doc_ids`, or like `positives`, which judgements may use."""
    return (
        name_rules.is_hit_list_name(list_name)
        or name_rules.is_name_for_role(list_name, "doc_id", groups=1)
        or name_rules.is_answer_list_name(list_name)
    )


def _find_ids_of_list(list_columns: Leaves, content_kind: str) -> list[LeafColumn]:
    """Return the columns of one list or map that could be doc ids: its plain values, its keys, or a field."""
    if not list_columns:
        return []
    first = list_columns[0]
    if first.is_plain_list:
        # A list of floats holds scores or an embedding, unless its name says that it holds ids.
        if pa.types.is_floating(first.type) and not name_rules.is_name_for_role(first.field_name, "doc_id"):
            return []
        return [first]
    map_keys = [leaf for leaf in list_columns if leaf.in_map and leaf.field_name == "key"]
    return map_keys or _keep_nearest_ids(_find_by_usual_name("doc_id", list_columns, content_kind))


def _find_order_columns(role: str, doc_id: LeafColumn, leaves: Leaves, read_options: ReadOptions) -> list[LeafColumn]:
    """Return the candidates for `rank` or `score` in the doc ids' own list or map, or else in a parallel list."""
    same_depth = [leaf for leaf in leaves if leaf.depth == doc_id.depth and leaf != doc_id]
    same_list = [leaf for leaf in same_depth if leaf.container_path == doc_id.container_path]
    map_values = [leaf for leaf in same_list if leaf.in_map]
    declared: dict = read_options.columns

    if role in declared:
        name = declared[role]
        # The setting may name a whole map, which then means the map's values.
        values_of_named_map = [leaf for leaf in map_values if find_columns_by_name(f"{name}.value", [leaf])]
        return find_columns_by_name(name, same_list) or find_columns_by_name(name, same_depth) or values_of_named_map

    if doc_id.in_map and map_values:
        are_taken = any(
            _find_order_columns(other_role, doc_id, leaves, read_options) == map_values
            for other_role in _ORDER_ROLES
            if other_role in declared
        )
        if are_taken or role != _infer_role_of_map_values(doc_id.container_path[-1]):
            return []
        return map_values

    parallel_lists = [leaf for leaf in same_depth if leaf.is_plain_list]
    matches = find_columns_for_role(role, same_list, read_options)
    return keep_shortest_paths(matches or find_columns_for_role(role, parallel_lists, read_options))


def _infer_role_of_map_values(map_name: str) -> str:
    """Return `rank` for a map with a name like `ranks`, and `score` for any other, including one called `ranking`."""
    if name_rules.is_name_for_role(map_name, "rank") and "ranking" not in name_rules.normalize_name(map_name):
        return "rank"
    return "score"


# Alternatives to a generic `id`


def find_other_identifiers(leaves: Leaves, query_id: LeafColumn, doc_id: LeafColumn) -> list[LeafColumn]:
    """Return the columns beside the doc id that are named like identifiers too, such as `sku` or `url`."""
    return [
        leaf
        for leaf in leaves
        if leaf.container_path == doc_id.container_path
        and leaf.depth == doc_id.depth
        and not leaf.is_partition
        and leaf not in (query_id, doc_id)
        and name_rules.is_identifier_name(leaf.field_name)
    ]


def list_doc_id_alternatives(leaves: Leaves, column_by_role: dict[str, LeafColumn]) -> tuple[str, ...]:
    """Name the unused columns that could replace `id` as the doc id: other identifiers, or else all but the floats."""
    doc_id = column_by_role["doc_id"]
    alternatives = find_other_identifiers(leaves, column_by_role["query_id"], doc_id)
    if not alternatives:
        siblings = [leaf for leaf in leaves if leaf.container_path == doc_id.container_path and not leaf.is_partition]
        alternatives = [leaf for leaf in siblings if not pa.types.is_floating(leaf.type)]
    return tuple(leaf.name for leaf in alternatives if leaf not in column_by_role.values())
