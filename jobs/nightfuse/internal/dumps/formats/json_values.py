"""Parsed JSON as Arrow, whatever its nesting and its mix of types. Every number is kept as it was written."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import compute_offsets
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.schema import name_rules

_MOST_FIELDS, _PACKED_FROM = 1000, 32


class Whole(str):
    """A number without a fraction."""


class Fractional(str):
    """A number with a fraction or an exponent, which cannot be an id."""


class Repeated(dict):
    """An object that has a key twice, of which a dict alone would silently keep the last."""

    pairs: list[tuple[str, Any]]


class Packed:
    """A long object of nothing but numbers, packed as soon as it is parsed to keep memory low."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.keys, self.values = (pa.array([pair[side] for pair in pairs], pa.string()) for side in (0, 1))
        self.kind = Fractional if any(type(value) is Fractional for _, value in pairs) else Whole

    def __repr__(self) -> str:
        return "{...}"


def _object(pairs: list[tuple[str, Any]]) -> dict | Packed:
    if (
        len(pairs) > _PACKED_FROM
        and all(isinstance(value, Whole | Fractional) for _, value in pairs)
        and not any(name_rules.is_name_for_role(key, "query_id") for key, _ in pairs[:_PACKED_FROM:8])
    ):
        return Packed(pairs)
    if len(found := dict(pairs)) < len(pairs):
        found = Repeated(found)
        found.pairs = pairs
    return found


AS_WRITTEN: dict[str, Any] = {
    "parse_int": Whole,
    "parse_float": Fractional,
    "parse_constant": lambda _: None,
    "object_pairs_hook": _object,
}


def members(value: dict | Packed) -> list[tuple[str, Any]]:
    if isinstance(value, Packed):
        return list(zip(value.keys.to_pylist(), map(value.kind, value.values.to_pylist()), strict=True))
    return value.pairs if isinstance(value, Repeated) else list(value.items())


def _pair(item: list) -> dict | None:
    """A hit that is written as an id or an object, and its score."""
    for hit, score in (item, item[::-1]) if len(item) == 2 else ():
        is_score = isinstance(score, Fractional) or (hit is item[0] and isinstance(score, Whole | None))
        if is_score and (isinstance(hit, dict) or type(hit) in (str, Whole)):
            return {**hit, "score": score} if isinstance(hit, dict) else {"id": hit, "score": score}
    return None


class Converter:
    def __init__(self, read_options: ReadOptions) -> None:
        self._declared = {
            part.lower() for path in (*read_options.columns.values(), *read_options.where) for part in path.split(".")
        }
        self._containers = {
            path.lower().removesuffix(".key").rpartition(".")[2]
            for role, path in read_options.columns.items()
            if role == "doc_id"
        }
        self.fractional: set[str] = set()
        self.broken_text: set[str] = set()
        """The paths that hold such numbers, and those that hold half of a surrogate pair."""

    def batch(self, records: list[dict]) -> pa.RecordBatch:
        return pa.record_batch(
            {name: self._column((name,), [record.get(name) for record in records]) for name in _fields(records)}
        )

    def _column(self, path: tuple[str, ...], cells: list[Any], depth: int = 0, in_list: bool = False) -> pa.Array:
        kinds = set(map(type, cells))
        if depth < limits.MAX_NESTING_DEPTH and list in kinds:
            return self._lists(path, cells, depth + 1)
        if depth < limits.MAX_NESTING_DEPTH and kinds & {dict, Repeated, Packed}:
            objects: list[Any] = [cell if isinstance(cell, dict | Packed) else {} for cell in cells]
            if Packed in kinds or (not in_list and self._is_keyed(path[-1], objects)):
                return self._maps(path, objects, depth + 1)
            fields = _fields(objects)
            inner = [self._column((*path, name), [one.get(name) for one in objects], depth + 1) for name in fields]
            return pa.StructArray.from_arrays(inner, fields) if fields else pa.nulls(len(cells))
        if Fractional in kinds:
            self.fractional.add(".".join(path))
        could_be_id = not depth or path[-1] == "id" or name_rules.is_name_for_role(path[-1], "doc_id")
        if kinds - {type(None)} == {Fractional} and not could_be_id:
            return pa.array([cell and float(cell) for cell in cells], pa.float64())
        if bool in kinds and not name_rules.is_known_field_name(path[-1]):
            cells = [str(cell).lower() if isinstance(cell, bool) else cell for cell in cells]
        texts = [cell if isinstance(cell, str) else None for cell in cells]
        return self._texts(path, texts)

    def _texts(self, path: tuple[str, ...], texts: list[str | None]) -> pa.Array:
        try:
            return pa.array(texts, pa.string())
        except UnicodeError:
            self.broken_text.add(".".join(path))
            return pa.array([text and text.encode(errors="replace").decode() for text in texts], pa.string())

    def _lists(self, path: tuple[str, ...], cells: list[Any], depth: int) -> pa.Array:
        # A plain value among lists must not vanish, so it becomes a list of one.
        lists = [cell if isinstance(cell, list) else [] if cell is None else [cell] for cell in cells]
        items = [item for cell in lists for item in cell]
        if items and isinstance(items[0], list) and not name_rules.is_name_for_role(path[-1], "score"):
            pairs = [_pair(item) if isinstance(item, list) else None for item in items]
            is_one_list_each = all(len(cell) <= 1 for cell in lists) and name_rules.is_name_for_role(path[-1], "doc_id")
            items = pairs if all(pairs) and not is_one_list_each else items
        inner = self._column(path, items, depth, max(map(len, lists)) > 1) if items else pa.nulls(0)
        return pa.ListArray.from_arrays(_offsets(map(len, lists)), inner)

    def _is_keyed(self, name: str, objects: list[dict]) -> bool:
        """Whether the objects' keys are ids, and not the names of fields."""
        keys = {key for one in objects[:100] for key in one}
        plain = all(isinstance(value, Whole | Fractional | None) for one in objects[:100] for value in one.values())
        is_hits = (
            name_rules.is_hit_list_name(name)
            or name_rules.is_name_for_role(name, "doc_id")
            or name_rules.is_name_for_role(name, "score")
            or name_rules.is_name_for_role(name, "rank")
            or name_rules.is_answer_list_name(name)
            or name.lower() in self._containers
        )
        fields = [key for key in keys if name_rules.is_known_field_name(key) or key.lower() in self._declared]
        if plain and is_hits:
            return not (
                any(
                    name_rules.is_name_for_role(key, "doc_id", groups=1) or key.lower() in self._declared
                    for key in fields
                )
                and len(keys) < 10
            )
        return not fields and (is_hits or len(keys) > 100)

    def _maps(self, path: tuple[str, ...], objects: list[dict | Packed], depth: int) -> pa.Array:
        if all(isinstance(one, Packed) for one in objects):
            packed: list[Any] = objects
            keys, items = (
                pa.concat_arrays([one.keys for one in packed]),
                pa.concat_arrays([one.values for one in packed]),
            )
            return pa.MapArray.from_arrays(_offsets(len(one.keys) for one in packed), keys, items)
        pairs = list(map(members, objects))
        keys = self._texts((*path, "key"), [key for one in pairs for key, _ in one])
        items = self._column((*path, "value"), [value for one in pairs for _, value in one], depth)
        return pa.MapArray.from_arrays(_offsets(map(len, pairs)), keys, items)


def _offsets(lengths: Iterable[int]) -> np.ndarray:
    return compute_offsets(np.fromiter(lengths, np.int64)).astype(np.int32)


def _fields(records: list[dict]) -> list[str]:
    found = list(dict.fromkeys(name for record in records for name in record))
    if len(found) > _MOST_FIELDS:
        raise DumpError(f"its records have over {_MOST_FIELDS} different fields, so they are not rows of hits.")
    return found
