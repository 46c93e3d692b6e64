"""`where`, which keeps only the hits that have certain metadata."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import describe_unknown
from nightfuse.internal.serving.hit import Hit

_LIST_TYPES = (list, tuple, set, frozenset)


class _WantedValues:
    """The values that a filter accepts in one field. They are kept in sets, because a caller may list thousands.

    Either side may be text from a CSV file, so 9.5 equals "9.50" and True equals "TRUE". Two texts must be identical.
    """

    def __init__(self, values: list[Any]) -> None:
        self._texts = {value for value in values if isinstance(value, str)}
        self._booleans = {str(value).lower() for value in values if isinstance(value, bool)}
        self._numbers = {_parse_number(value) for value in values if not isinstance(value, str)} - {None}
        self._texts_in_lower_case = {text.lower() for text in self._texts}
        self._texts_as_numbers = {_parse_number(text) for text in self._texts} - {None}

    def __contains__(self, value: Any) -> bool:
        if value is None:
            return False
        if str(value).lower() in self._booleans or _parse_number(value) in self._numbers:
            return True
        if isinstance(value, bool):
            return str(value).lower() in self._texts_in_lower_case
        if isinstance(value, Real):
            return _parse_number(value) in self._texts_as_numbers
        return str(value) in self._texts


@dataclass(frozen=True)
class MetadataFilter:
    """The values that a hit may have in each of some fields. A number or a boolean also matches its text.

    Example:
        >>> where = MetadataFilter.parse({"lang": ["en", "de"], "year": 2024})
        >>> where.matches({"lang": "de", "year": "2024"}), where.matches({"lang": "de"})
        (True, False)
    """

    values_by_field: dict[str, _WantedValues]

    @classmethod
    def parse(cls, where: Mapping[str, Any] | None) -> "MetadataFilter | None":
        """Validate a caller's `where`, and return None if it has no condition."""
        if where is None:
            return None
        if not isinstance(where, Mapping):
            raise NightfuseError(f"where: give a dict such as {{'lang': 'en'}}, not a {type(where).__name__}.")
        values_by_field = {}
        for field, given in where.items():
            values = _to_list(given)
            if not all(isinstance(value, str | Real) for value in values):
                raise NightfuseError(
                    f"where: {field!r} needs a string, a number, a boolean or a list of those. "
                    "Operators and None are not supported."
                )
            values_by_field[str(field)] = _WantedValues(values)
        return cls(values_by_field) if values_by_field else None

    def require_fields_among(self, kept_fields: Collection[str]) -> None:
        """Raise a NightfuseError if the filter names a field that the release does not keep."""
        for field in self.values_by_field:
            if field not in kept_fields:
                problem = describe_unknown("field", field, kept_fields) if kept_fields else "the release has none."
                raise NightfuseError(
                    f"where: the filter on {field!r} needs metadata, but {problem} "
                    "List the field in `texts.corpus.metadata`, and run the night again."
                )

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        """Return whether every field has a wanted value. A field that holds a list needs only one."""
        for field, wanted in self.values_by_field.items():
            if not any(value in wanted for value in _to_list(metadata.get(field))):
                return False
        return True

    def can_decide(self, hit: Hit) -> bool:
        """Return whether anything is known about a hit's values in the filter's fields."""
        return not self.values_by_field.keys().isdisjoint(hit.metadata)


def take_best_hits(hits: Iterable[Hit], k: int, where: MetadataFilter | None) -> list[Hit]:
    """Return the first `k` hits that pass a filter, with their ranks closed up."""
    kept = [hit for hit in hits if where is None or where.matches(hit.metadata)]
    return [replace(hit, rank=rank) for rank, hit in enumerate(kept[:k], start=1)]


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, _LIST_TYPES) else [value]


def _parse_number(value: Any) -> Decimal | None:
    """Return a value as a number, or None if it is not one. Unlike a float, a Decimal keeps every digit of an id."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return None if number.is_nan() else number
