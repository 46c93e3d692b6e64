import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.internal.arrays import SortedStringIndex

WORDS = st.text("abé", max_size=2)


@given(words=st.lists(WORDS, min_size=20, max_size=70) | st.lists(WORDS, max_size=9), wanted=WORDS)
def test_the_first_equal_string_is_found_wherever_the_samples_fall(words, wanted):
    words.sort(key=str.encode)
    position = SortedStringIndex(pa.array(words, pa.string())).find_position(wanted)
    assert position == (words.index(wanted) if wanted in words else None)
