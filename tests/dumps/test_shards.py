import pytest

from nightfuse.internal.dumps.discovery.shards import find_missing_shards


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["train-00000-of-00002.parquet", "train-00001-of-00002.parquet"], None),
        (["part-1-of-2.csv", "part-2-of-2.csv"], None),
        (["hits-2026-01-10.csv", "20260110.csv", "e5-v2.csv", "top100.csv"], None),
        (["part-0-of-4.csv", "part-1-of-4.csv", "part-3-of-4.csv"], ("part-2 of 4", 0.25, True)),
        (["part-00000-a1-c000.parquet", "part-00003-a1-c000.parquet"], ("part-1", 0.5, False)),
        (["a/0.csv", "a/1.csv", "b/0.csv", "b/3.csv"], ("b/1", 0.25, False)),
    ],
)
def test_names_show_missing_shards(names, missing):
    found = find_missing_shards(names)
    assert (found and (found.example, found.share, found.is_certain)) == missing
