"""A run's dumps and table, as OpenLineage names datasets."""

from airflow.providers.common.compat.openlineage.facet import Dataset
from airflow.providers.openlineage.extractors import OperatorLineage


def _dataset(location: str) -> Dataset:
    scheme, is_remote, rest = location.partition("://")
    bucket, _, path = rest.partition("/")
    return Dataset(f"{scheme}://{bucket}", path) if is_remote else Dataset("file", location)


def lineage(dumps: list[str], table: str) -> OperatorLineage:
    """Nothing, if nothing was published."""
    return OperatorLineage(inputs=list(map(_dataset, dumps)), outputs=[_dataset(table)] if table else [])
