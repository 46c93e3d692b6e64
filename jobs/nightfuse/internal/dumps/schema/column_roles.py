"""Settle on one column for each role, or refuse the file with a message that says how to choose.

`row_extraction` calls this for each schema. `column_candidates` finds the columns that could have each role: the query
id, the doc id, the rank and the score. This module accepts that result only if it is complete and unambiguous, because
a wrong guess would silently give wrong rankings.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.schema import column_candidates, name_rules
from nightfuse.internal.dumps.schema.column_candidates import CandidatesByRole, Leaves
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn

_MAX_COLUMNS_IN_MESSAGE = 20
# These are the normalized names of pandas' index column and of TREC's unused `iteration` column.
_INDEX_COLUMN_NAMES = {"", "index", "iteration", "unnamed0"}


def choose_columns(
    leaves: Leaves,
    read_options: ReadOptions,
    review_doc_ids: Callable[[LeafColumn, list[LeafColumn]], list[LeafColumn]],
) -> dict[str, LeafColumn]:
    """Return the column for each role that the file has.

    Args:
        leaves: All of the file's columns, including nested ones (see `nested_columns`).
        read_options: The dump's settings.
        review_doc_ids: A function that takes the query id column and the doc id candidates, and returns the candidates
            that remain after a look at their values. It is not called if the settings name the doc id.

    Raises:
        DumpError: A role that is needed has no column, a role has several, or the hits have no order.
    """
    candidates = column_candidates.find_candidates_by_role(leaves, read_options)
    query_ids = candidates.get("query_id", [])
    if len(query_ids) == 1 and candidates["doc_id"] and "doc_id" not in read_options.columns:
        candidates["doc_id"] = review_doc_ids(query_ids[0], candidates["doc_id"])

    column_by_role = {}
    for role, matches in candidates.items():
        if len(matches) > 1:
            raise _build_ambiguous_role_error(role, matches, read_options)
        if matches:
            column_by_role[role] = matches[0]
        elif role in ("query_id", "doc_id") or role in read_options.columns:
            raise _build_missing_role_error(role, leaves, candidates, read_options)

    if read_options.content_kind == "judgements":
        _refuse_unrecognized_grade(column_by_role, leaves, read_options)
    if len(set(column_by_role.values())) < len(column_by_role):
        raise DumpError("`columns` gives one column two roles. Name a different column for each role.")
    if read_options.content_kind == "hits":
        _require_order(column_by_role, leaves, read_options)
    return column_by_role


def _build_ambiguous_role_error(role: str, matches: Leaves, read_options: ReadOptions) -> DumpError:
    def offer_order(leaf: LeafColumn) -> tuple[bool, bool]:
        # `docno` is offered first, because the `docid` that PyTerrier writes beside it is only its index's own number.
        # A generic `id` is offered last.
        is_docno = "docno" in name_rules.normalize_name(leaf.field_name)
        return not is_docno, column_candidates.is_generic_id(leaf)

    names = " and ".join(repr(leaf.name) for leaf in matches)
    remedies = [Remedy(f"columns.{role}", leaf.name.strip()) for leaf in sorted(matches, key=offer_order)]
    return build_column_error(f"the columns {names} could each be the {role}.", read_options, *remedies)


def _build_missing_role_error(
    role: str, leaves: Leaves, candidates: CandidatesByRole, read_options: ReadOptions
) -> DumpError:
    declared: dict = read_options.columns
    column = f"column {declared[role]!r}" if role in declared else "column"
    problem = f"no {column} holds the {role}. {describe_columns(leaves)}"

    used = [leaf for matches in candidates.values() for leaf in matches]
    if read_options.content_kind == "hits" and not used:
        problem += " If this file is not part of the dump, leave it out by using a glob as the path."

    suggestions = []
    if role == "doc_id":
        unused = [leaf for leaf in leaves if leaf not in used]
        suggestions = [leaf.name for leaf in unused if name_rules.is_identifier_name(leaf.field_name)]
    remedies = [Remedy(f"columns.{role}", name) for name in suggestions or ["NAME"]]
    return build_column_error(problem, read_options, *remedies)


def _refuse_unrecognized_grade(
    column_by_role: dict[str, LeafColumn], leaves: Leaves, read_options: ReadOptions
) -> None:
    """Refuse judgements that have a row for each pair and no grade, if one of their other columns might be the grade.

    Without a grade every pair counts as relevant, which would be wrong if the grade merely has an unknown name.
    """
    if "score" in column_by_role or column_by_role["doc_id"].depth != column_by_role["query_id"].depth:
        return
    if any(_could_be_grade(leaf.name) for leaf in leaves if leaf not in column_by_role.values()):
        raise build_column_error(f"no column is named as the grade. {describe_columns(leaves)}", read_options)


def _could_be_grade(name: str) -> bool:
    if name_rules.is_name_for_role(name, "rank"):
        return True
    is_index = bool(name_rules.normalize_name(name) & _INDEX_COLUMN_NAMES)
    return not (is_index or name_rules.is_identifier_name(name) or name_rules.is_known_field_name(name))


def _require_order(column_by_role: dict[str, LeafColumn], leaves: Leaves, read_options: ReadOptions) -> None:
    if "rank" in column_by_role or "score" in column_by_role or has_list_positions(column_by_role):
        return
    problem = f"no column holds a rank or a score, so the hits have no order. {describe_columns(leaves)}"
    raise build_column_error(problem, read_options, Remedy("columns.rank", "NAME"), Remedy("columns.score", "NAME"))


def has_list_positions(column_by_role: dict[str, LeafColumn]) -> bool:
    """Tell whether each query's hits are in a list, whose order can serve as the ranks. A map's order cannot."""
    doc_id = column_by_role["doc_id"]
    return doc_id.depth > column_by_role["query_id"].depth and not doc_id.in_map


def resolve_where_conditions(leaves: Leaves, read_options: ReadOptions) -> tuple[tuple[LeafColumn, str], ...]:
    """Return the conditions of the `where` setting, as pairs of a column and the text that it has to equal.

    Raises:
        DumpError: A condition does not name exactly one of `leaves`.
    """
    conditions = []
    for name, value in read_options.where.items():
        matches = column_candidates.find_columns_by_name(name, leaves)
        if len(matches) != 1:
            raise DumpError(f"`where` names {name!r}, which is not one of the columns: {_join_names(leaves)}.")
        conditions.append((matches[0], value))
    return tuple(conditions)


def is_header_row(column_names: Sequence[str], read_options: ReadOptions, with_order: bool = False) -> bool:
    """Tell whether the cells of a row in a text file are the names of the columns that the file needs.

    Args:
        column_names: The row's cells.
        read_options: The dump's settings, whose `columns` may add to the usual names.
        with_order: Also require the name of a rank or a score.

    Example:
        >>> is_header_row(["qid", "docno"], ReadOptions()), is_header_row(["q1", "d7"], ReadOptions())
        (True, False)
    """
    leaves = [LeafColumn((name,), pa.string(), (index,)) for index, name in enumerate(column_names)]

    def has_role(role: str) -> bool:
        return bool(column_candidates.find_columns_for_role(role, leaves, read_options))

    if not (has_role("query_id") and has_role("doc_id")):
        return False
    return not with_order or has_role("rank") or has_role("score")


def build_column_error(problem: str, read_options: ReadOptions, *remedies: Remedy) -> DumpError:
    """Return the error for a file whose columns cannot be identified.

    Args:
        problem: The sentences that say what is wrong.
        read_options: The file's settings, which say whether it holds hits or judgements.
        *remedies: The `columns` settings to offer for hits. Judgements have no such setting, so their message says how
            to name the columns instead.
    """
    if read_options.content_kind == "hits":
        return DumpError(f"{problem} Choose a column with ", *join_remedies(remedies), ".")
    return DumpError(f"{problem} Give the columns of judgements names such as query_id, doc_id and relevance.")


def describe_columns(leaves: Leaves) -> str:
    """Return a sentence that lists a file's columns."""
    return f"The columns are {_join_names(leaves)}." if leaves else "There are no columns."


def _join_names(leaves: Leaves) -> str:
    return ", ".join(repr(leaf.name) for leaf in leaves[:_MAX_COLUMNS_IN_MESSAGE])
