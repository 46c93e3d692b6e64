"""Files through the reading path, without Spark."""

from nightfuse.config.ranking import Reading
from nightfuse.engine import local
from nightfuse.errors import DumpError


def run_of(lists):
    return {row["query_id"]: dict(zip(row["doc_ids"], row["ranks"], strict=True)) for row in lists if row["doc_ids"]}


def read(path, **settings):
    """The run that a dump holds, and its summary."""
    with local.compacted({"m": (str(path), Reading(**settings))}) as results:
        dump = results["m"]
        if isinstance(dump, DumpError):
            raise dump
        return run_of(row for bucket in range(dump.buckets) for row in dump.lists(bucket).to_pylist()), dump.summary
