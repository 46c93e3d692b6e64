"""An example Airflow DAG that starts whenever nightfuse commits a night. Copy it and put your own work in."""

from typing import Any

from airflow.sdk import DAG, Asset, task

with DAG("nightfuse_consumer", schedule=[Asset("nightfuse_fused")], doc_md=__doc__, tags={"nightfuse"}):

    @task
    def refresh(triggering_asset_events: Any = None) -> list[dict[str, Any]]:
        # One run can carry several events, as during a backfill.
        changes = [event.extra for events in triggering_asset_events.values() for event in events]
        for change in changes:
            print(f"{change['action']}: {change['night']} is now {change['release_id']}; live: {change['live']}")
        return changes

    refresh()
