"""A record's checksum is computed from one JSON library's text, and its file is written by another."""

from hypothesis import given
from hypothesis import strategies as st
from pydantic import JsonValue

from nightfuse.internal.store.records import Record

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


class Anything(Record):
    value: JsonValue
    number: float


@given(value=values, number=st.floats(allow_nan=False))
def test_any_record_passes_its_checksum_and_keeps_its_values(value, number):
    record = Anything(value=value, number=number)
    assert Anything.from_json(record.to_json(), "file") == record
