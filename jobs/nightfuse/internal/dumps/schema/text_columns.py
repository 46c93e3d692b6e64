"""Choose the columns of a file of questions or documents, or refuse the file with a message that says how to choose.

The roles are `doc_id`, which is the id of a question too, `text`, `title` and a question's `scope`. A wrong id column
would give every hit another document's text, so a column that is called just `id` is not trusted if one such as
`doc_id` stands beside it.
"""

from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.config.texts import TextFiles, TextKind
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.column_candidates import Leaves, find_columns_by_name, keep_shortest_paths
from nightfuse.internal.dumps.schema.column_roles import describe_columns
from nightfuse.internal.dumps.schema.conversion import WHITESPACE
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings

_REQUIRED_ROLES = ("doc_id", "text")


class TextReadOptions(ReadOptions):
    """Read options that make the format readers look for the columns of texts, and not for those of hits.

    Attributes:
        kind: Whether the file holds questions or documents.
        text_format: The `format` setting as the user wrote it. Several of its values are read by the CSV reader.
        metadata: The names of the further columns to read.
    """

    content_kind: ClassVar[Literal["texts"]] = "texts"
    kind: TextKind
    text_format: str | None = None
    metadata: tuple[str, ...] = ()

    @classmethod
    def for_files(cls, texts: TextFiles, metadata: tuple[str, ...] = ()) -> "TextReadOptions":
        """Translate the config's settings for the readers."""
        columns = texts.columns.model_dump(exclude_none=True)
        if "id" in columns:
            columns["doc_id"] = columns.pop("id")
        format = "csv" if texts.format in ("tsv", "msmarco", "lines") else texts.format
        return cls.model_construct(
            kind=texts.kind, text_format=texts.format, format=format, columns=columns, metadata=metadata
        )

    def describe_settings(self, *alternatives: str) -> str:
        """Return the end of a message that offers some settings, such as "format: lines", as alternatives."""
        return " or ".join(f"`texts.{self.kind}: {{path: ..., {setting}}}`" for setting in alternatives)


def choose_text_columns(leaves: Leaves, read_options: TextReadOptions) -> dict[str, LeafColumn]:
    """Return the column for each role that the file has.

    Raises:
        DumpError: The id, the text or a declared column is missing, or a role has several columns.
    """
    column_by_role = {}
    for role in name_rules.TEXT_NAME_GROUPS[read_options.kind]:
        matches = find_text_columns(role, leaves, read_options)
        setting = "id" if role == "doc_id" else role
        if len(matches) > 1:
            raise _build_ambiguity_error([leaf.name for leaf in matches], setting, read_options)
        if matches:
            column_by_role[role] = matches[0]
        elif role in _REQUIRED_ROLES or role in read_options.columns:
            declared: dict = read_options.columns
            column = f"column {declared[role]!r}" if role in declared else "column"
            advice = read_options.describe_settings(f"columns: {{{setting}: NAME}}")
            raise DumpError(f"no {column} holds the {setting}. {describe_columns(leaves)} Choose one with {advice}.")
    # A column such as `question` holds the whole question, so a title beside it is a category or a heading.
    if "title" not in read_options.columns and _has_name_in(column_by_role["text"], name_rules.QUESTION_NAMES):
        column_by_role.pop("title", None)
    if read_options.kind == "queries":
        column_by_role |= _choose_scope_column(leaves, column_by_role, read_options)
    return column_by_role


def _choose_scope_column(
    leaves: Leaves, column_by_role: dict[str, LeafColumn], read_options: TextReadOptions
) -> dict[str, LeafColumn]:
    """Return the role `scope` with its column, or nothing if the questions have no scopes.

    A column that seems to hold scopes is never passed over, because its questions would then be found without one.
    """
    declared: dict = read_options.columns
    name = declared.get("scope", "scope")
    available = [leaf for leaf in leaves if "scope" in declared or leaf not in column_by_role.values()]
    matches = find_columns_by_name(name, available)
    is_nested = any(leaf.path[0].strip().lower() == name.lower() for leaf in available)
    if len(matches) > 1:
        raise _build_ambiguity_error([leaf.name for leaf in matches], "scope", read_options)
    if matches and not matches[0].depth:
        return {"scope": matches[0]}
    if matches or is_nested:
        raise DumpError(f"the column {name!r} holds lists or objects. Give each question one scope, as plain text.")
    if "scope" in declared:
        raise DumpError(f"no column {name!r} holds the scope. {describe_columns(leaves)}")
    return {}


def find_text_columns(role: str, leaves: Leaves, read_options: TextReadOptions) -> list[LeafColumn]:
    """Return the columns that the `columns` setting names for a role, or else those with its clearest usual name."""
    outside_lists = [leaf for leaf in leaves if not leaf.depth]
    declared: dict = read_options.columns
    if role in declared:
        return find_columns_by_name(declared[role], outside_lists)
    taken = [leaf for name in declared.values() for leaf in find_columns_by_name(name, outside_lists)]
    available = [leaf for leaf in outside_lists if leaf not in taken]
    for candidates in (keep_shortest_paths(available), available):
        for group in name_rules.TEXT_NAME_GROUPS[read_options.kind][role]:
            matches = keep_shortest_paths([leaf for leaf in candidates if _has_name_in(leaf, group)])
            if matches:
                # BEIR's `_id` wins if the file also has an `id`.
                return [leaf for leaf in matches if leaf.name == "_id"] or matches
    return []


def find_id_alternatives(leaves: Leaves, id_column: LeafColumn, read_options: TextReadOptions) -> list[LeafColumn]:
    """Return the columns such as `doc_id` that stand beside an id column which was chosen only for its name `id`."""
    is_certain = "doc_id" in read_options.columns or id_column.name == "_id"
    if is_certain or "id" not in name_rules.normalize_name(id_column.field_name):
        return []
    _, specific_names = name_rules.TEXT_NAME_GROUPS[read_options.kind]["doc_id"]
    siblings = [leaf for leaf in leaves if leaf.path[:-1] == id_column.path[:-1] and leaf != id_column]
    return [leaf for leaf in siblings if not leaf.depth and _has_name_in(leaf, specific_names)]


def choose_ids(rows: RawRows, read_options: TextReadOptions) -> tuple[str, pa.Array]:
    """Return the name and the values of the column that identifies a batch's texts.

    A column `id` of integers may be a database's own key. It gives way to a column such as `doc_id` if it counts the
    rows and the other column has a different id in each row. An `id` that is no integer, such as `d7#2`, is kept.

    Raises:
        DumpError: Either column could be the id.
    """
    name = rows.layout.columns["doc_id"]
    alternatives = rows.layout.doc_id_alternatives
    if not alternatives:
        return name, rows.doc_ids
    ids = _trim(rows.doc_ids)
    if not pc.all(pc.match_substring_regex(ids, r"^\d{1,18}$")).as_py():
        return name, rows.doc_ids

    if len(alternatives) == 1:
        other_ids = _trim(rows.extra_columns[alternatives[0]])
        counts_rows = np.all(np.diff(ids.cast(pa.int64()).to_numpy()) == 1)
        if other_ids.equals(ids) or (counts_rows and len(other_ids.unique()) == len(other_ids)):
            return alternatives[0], rows.extra_columns[alternatives[0]]
    raise _build_ambiguity_error([*alternatives, name], "id", read_options)


def _trim(values: pa.Array) -> pa.Array:
    return pc.utf8_trim(cast_to_strings(values), WHITESPACE)


def _has_name_in(leaf: LeafColumn, names: frozenset[str]) -> bool:
    return bool(name_rules.normalize_name(leaf.field_name) & names)


def _build_ambiguity_error(names: list[str], setting: str, read_options: TextReadOptions) -> DumpError:
    advice = read_options.describe_settings(*(f"columns: {{{setting}: {name.strip()}}}" for name in names))
    return DumpError(f"the columns {' and '.join(map(repr, names))} could each be the {setting}. Choose with {advice}.")
