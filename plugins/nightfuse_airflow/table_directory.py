"""How the pages learn which tables there are, and which of them a user may see.

Airflow's API server, which serves the pages, has no copy of the DAG files or of the configs beside them. Each DAG that
publishes a table therefore carries the settings that the pages need in its `default_args`, which Airflow keeps in its
database. The pages read them back through Airflow's REST API, as the user who is signed in. A user thus sees a table
only if they may read such a DAG.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nightfuse.internal.config.schema import Config

if TYPE_CHECKING:
    from airflow.sdk import DAG
    from httpx import AsyncClient

_TAG = "nightfuse"
_KEY_SUFFIX = "_page_settings"
# Anyone who may read the DAG can see these sections, so none of them may hold a secret.
_SECTIONS = {"name", "store", "connections", "models", "schedule", "fusion", "audit", "evaluation", "sinks"}
_PRIVATE_SETTINGS: Any = {
    "models": {"__all__": {"encoder"}},
    "audit": {"custom": {"__all__": {"options"}}},
    "sinks": {"custom": {"__all__": {"options"}}},
}
# These DAGs have the tag but no settings, so a request for each of them can be saved.
_MANUAL_DAG_ID = re.compile(r"nightfuse(_\w+)?_(preview|rollback|block|backfill)")


@dataclass(frozen=True)
class ListedTable:
    """A table that a user may see.

    Attributes:
        dag_id: The DAG that publishes it.
        settings: The part of its config that the pages need.
    """

    dag_id: str
    settings: dict[str, Any]


def register(dag: DAG, config: Config) -> None:
    """Record in a DAG that it publishes the table of this config."""
    settings = config.model_dump_json(include=_SECTIONS, exclude=_PRIVATE_SETTINGS, exclude_unset=True)
    dag.default_args = {**dag.default_args, config.prefix + _KEY_SUFFIX: settings}
    dag.tags.add(_TAG)


async def list_tables(api: AsyncClient) -> dict[str | None, ListedTable]:
    """Return the tables that a user may see, by name. The table without a name has the key None.

    Args:
        api: A client of Airflow's REST API that sends the user's credentials.

    Raises:
        httpx.HTTPStatusError: Airflow refused a request.
    """
    tables: dict[str | None, ListedTable] = {}
    for dag_id in await _list_tagged_dags(api):
        if _MANUAL_DAG_ID.fullmatch(dag_id):
            continue
        details = await _get(api, f"dags/{dag_id}/details")
        for key, value in (details["default_args"] or {}).items():
            if key.startswith(_TAG) and key.endswith(_KEY_SUFFIX):
                settings = json.loads(value)
                tables.setdefault(settings.get("name"), ListedTable(dag_id, settings))
    return tables


async def _list_tagged_dags(api: AsyncClient) -> list[str]:
    dag_ids: list[str] = []
    while True:
        page = await _get(api, "dags", tags=_TAG, offset=len(dag_ids))
        dag_ids.extend(dag["dag_id"] for dag in page["dags"])
        if not page["dags"] or len(dag_ids) >= page["total_entries"]:
            return dag_ids


async def _get(api: AsyncClient, path: str, **query: Any) -> Any:
    response = await api.get(path, params=query)
    return response.raise_for_status().json()
