"""Convert parsed JSON records into an Arrow batch, whatever their nesting and their mix of types.

`records` does this for both JSON readers. An Arrow column has one type, whereas a JSON field can have another type in
each record. The values of a field are therefore converted together, by the first rule that applies:

1. If any of them is a list, the column is a list. Pairs such as `["d7", 0.83]` in it become structs.
2. If any is an object, the column is a map if the keys are ids, as in `{"d7": 0.83}`, and otherwise a struct.
3. If all are numbers with a fraction, and the field cannot be an id, the column holds floats.
4. Otherwise the column holds text, so that the ids 42 and "42" are equal and no digit is lost.
"""

from collections.abc import Iterable
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import compute_offsets
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.json_files.parsing import (
    FloatText,
    IntegerText,
    ObjectWithRepeatedKeys,
    PackedObject,
    list_members,
)
from nightfuse.internal.dumps.schema import name_rules

# Each field becomes a column with a cell for every record, so ids that are mistaken for fields would exhaust memory.
_MAX_FIELDS = 1000
# This many objects are examined to decide between a map and a struct.
_SAMPLE_OBJECTS = 100
# Objects with more different keys than this are maps, unless one of the keys is a known field's name.
_MAX_UNKNOWN_FIELDS = 100
# An object of numbers with more keys than this is a map of hits, even if one of its keys is a name such as `id`.
_MAX_FIELDS_OF_NUMERIC_HIT = 9

# The names that lead from a record to a value, such as ("hits", "id").
_Path = tuple[str, ...]


class RecordConverter:
    """Converts records to Arrow, and notes the columns whose values would be unsafe as ids.

    Which columns hold the ids is only decided afterwards, so the caller has to check `columns_with_floats` and
    `columns_with_invalid_text`.

    Args:
        read_options: The names in its `columns` and `where` settings help to tell fields from ids.

    Attributes:
        columns_with_floats: The dotted paths of the columns that have a number with a fraction or an exponent.
        columns_with_invalid_text: The dotted paths of the columns that have half of a surrogate pair, which UTF-8
            cannot encode. It is replaced with a question mark.

    Example:
        >>> records = [{"qid": "q1", "hits": [["d7", FloatText("0.83")]]}]
        >>> RecordConverter(ReadOptions()).convert(records).to_pylist()
        [{'qid': 'q1', 'hits': [{'id': 'd7', 'score': 0.83}]}]
    """

    def __init__(self, read_options: ReadOptions) -> None:
        declared_paths = [*read_options.columns.values(), *read_options.where]
        self._declared_names = {name.lower() for path in declared_paths for name in path.split(".")}
        # Both `doc_id: found` and `doc_id: found.key` say that the field `found` holds the hits.
        self._declared_hits_name = None
        if "doc_id" in read_options.columns:
            doc_path = read_options.columns["doc_id"].lower().removesuffix(".key")
            self._declared_hits_name = doc_path.rpartition(".")[2]
        self.columns_with_floats: set[str] = set()
        self.columns_with_invalid_text: set[str] = set()

    def convert(self, records: list[dict]) -> pa.RecordBatch:
        """Return a batch with a row for each record, and a column for each field that any record has.

        Raises:
            DumpError: The records have too many different fields.
        """
        columns = {}
        for name in _collect_field_names(records):
            columns[name] = self._convert_values((name,), [record.get(name) for record in records], depth=0)
        return pa.record_batch(columns)

    def _convert_values(self, path: _Path, values: list[Any], depth: int, are_list_items: bool = False) -> pa.Array:
        """Convert all the values of one field. Lists and objects beyond the nesting limit become nulls.

        Args:
            path: The field's path.
            values: The field's value in each record, or in each item of the enclosing lists.
            depth: How many lists and objects enclose the values, not counting the record.
            are_list_items: Whether the values come from lists of several items. Objects there are taken as hits with
                fields, and not as maps.
        """
        types = set(map(type, values))
        if depth < limits.MAX_NESTING_DEPTH:
            if list in types:
                return self._convert_lists(path, values, depth + 1)
            if types & {dict, ObjectWithRepeatedKeys, PackedObject}:
                objects: list[Any] = [value if isinstance(value, dict | PackedObject) else {} for value in values]
                if PackedObject in types or (not are_list_items and self._are_keys_ids(path[-1], objects)):
                    return self._convert_maps(path, objects, values, depth + 1)
                return self._convert_structs(path, objects, depth + 1)
        return self._convert_scalars(path, values, types, depth)

    def _convert_scalars(self, path: _Path, values: list[Any], types: set[type], depth: int) -> pa.Array:
        name = path[-1]
        if FloatText in types:
            self.columns_with_floats.add(".".join(path))
        could_be_id = depth == 0 or name == "id" or name_rules.is_name_for_role(name, "doc_id")
        if types - {NoneType} == {FloatText} and not could_be_id:
            return pa.array([None if value is None else float(value) for value in values], pa.float64())
        # A boolean becomes text, so that `where` can select by it. As an id, a rank or a score it counts as missing.
        if bool in types and not name_rules.is_known_field_name(name):
            values = [str(value).lower() if isinstance(value, bool) else value for value in values]
        return self._convert_texts(path, [value if isinstance(value, str) else None for value in values])

    def _convert_texts(self, path: _Path, texts: list[str | None]) -> pa.Array:
        try:
            return pa.array(texts, pa.string())
        except UnicodeError:
            self.columns_with_invalid_text.add(".".join(path))
            valid_texts = [None if text is None else text.encode(errors="replace").decode() for text in texts]
            return pa.array(valid_texts, pa.string())

    def _convert_lists(self, path: _Path, values: list[Any], depth: int) -> pa.Array:
        lists = [value if isinstance(value, list) else _wrap_in_list(value) for value in values]
        items = [item for one_list in lists for item in one_list]
        offsets = _compute_arrow_offsets(map(len, lists), values)
        if not items:
            return pa.ListArray.from_arrays(offsets, pa.nulls(0))

        has_several_items = max(map(len, lists)) > 1
        if isinstance(items[0], list) and _could_hold_pairs(path[-1], has_several_items):
            hits = [_convert_pair_to_hit(item) for item in items]
            if all(hits):
                items = hits
        return pa.ListArray.from_arrays(
            offsets, self._convert_values(path, items, depth, are_list_items=has_several_items)
        )

    def _convert_structs(self, path: _Path, objects: list[dict], depth: int) -> pa.Array:
        names = _collect_field_names(objects)
        if not names:
            return pa.nulls(len(objects))
        fields = [self._convert_values((*path, name), [item.get(name) for item in objects], depth) for name in names]
        return pa.StructArray.from_arrays(fields, names)

    def _convert_maps(self, path: _Path, objects: list[Any], originals: list[Any], depth: int) -> pa.Array:
        if all(isinstance(item, PackedObject) for item in objects):
            offsets = _compute_arrow_offsets((len(packed.keys) for packed in objects), originals)
            keys = pa.concat_arrays([packed.keys for packed in objects])
            values = pa.concat_arrays([packed.values for packed in objects])
        else:
            maps = list(map(list_members, objects))
            offsets = _compute_arrow_offsets(map(len, maps), originals)
            keys = self._convert_texts((*path, "key"), [key for members in maps for key, _ in members])
            values = self._convert_values((*path, "value"), [value for members in maps for _, value in members], depth)
        return pa.MapArray.from_arrays(offsets, keys, values)

    def _are_keys_ids(self, name: str, objects: list[dict]) -> bool:
        """Return whether the keys of the objects in the field `name` are ids, and not the names of further fields."""
        sample = objects[:_SAMPLE_OBJECTS]
        keys = {key for item in sample for key in item}
        known_keys = [key for key in keys if name_rules.is_known_field_name(key) or key.lower() in self._declared_names]
        has_only_numbers = all(
            isinstance(value, IntegerText | FloatText | None) for item in sample for value in item.values()
        )
        is_named_like_hits = self._is_named_like_hits(name)

        if has_only_numbers and is_named_like_hits:
            # This is a map of scores, unless it is a single hit such as {"id": 7, "score": 0.83}.
            has_id_field = any(
                name_rules.is_name_for_role(key, "doc_id", groups=1) or key.lower() in self._declared_names
                for key in known_keys
            )
            return not has_id_field or len(keys) > _MAX_FIELDS_OF_NUMERIC_HIT
        if known_keys:
            return False
        return is_named_like_hits or len(keys) > _MAX_UNKNOWN_FIELDS

    def _is_named_like_hits(self, name: str) -> bool:
        """Return whether a field's name suggests that it has an entry for each of several documents."""
        return (
            name_rules.is_hit_list_name(name)
            or any(name_rules.is_name_for_role(name, role) for role in ("doc_id", "score", "rank"))
            or name_rules.is_answer_list_name(name)
            or name.lower() == self._declared_hits_name
        )


def _wrap_in_list(value: Any) -> list:
    """Turn a plain value among lists into a list of one item, so that it does not vanish."""
    return [] if value is None else [value]


def _could_hold_pairs(name: str, has_several_items: bool) -> bool:
    """Return whether the inner lists of a field may be pairs of a hit and its score.

    Chroma wraps each query's values in a second list, as in `"ids": [[7, 2]]` and `"distances": [[0, 0.2]]`. With two
    hits, those would look like pairs.
    """
    if name_rules.is_name_for_role(name, "score"):
        return False
    return has_several_items or not name_rules.is_name_for_role(name, "doc_id")


def _convert_pair_to_hit(item: Any) -> dict | None:
    """Turn `[hit, score]` or `[score, hit]` into one object, or return None if the item is no such pair.

    The hit is an id or an object. A score that comes first must have a fraction, or it could be the id.
    """
    if not isinstance(item, list) or len(item) != 2:
        return None
    hit, score = item
    if isinstance(hit, FloatText):
        score, hit = item
    if not isinstance(score, FloatText | IntegerText | None):
        return None
    if isinstance(hit, dict):
        return {**hit, "score": score}
    if type(hit) in (str, IntegerText):
        return {"id": hit, "score": score}
    return None


def _compute_arrow_offsets(lengths: Iterable[int], originals: list[Any]) -> pa.Array:
    """Return the offsets of lists or maps. A null offset tells Arrow that the original value was null."""
    is_null = np.array([*(value is None for value in originals), False])
    return pa.array(compute_offsets(np.fromiter(lengths, np.int64)).astype(np.int32), mask=is_null)


def _collect_field_names(records: list[dict]) -> list[str]:
    """Return the names of the records' fields, in the order of their first appearance."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) > _MAX_FIELDS:
        raise DumpError(f"the file's records have over {_MAX_FIELDS} different fields, so they are not rows of hits.")
    return names
