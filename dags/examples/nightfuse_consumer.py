"""An example Airflow DAG that starts whenever nightfuse's DAGs change the table of rankings.

Copy it into your DAGs folder, and put your own work into `refresh`. For a table with a name, such as `shop`, change
the Asset to `nightfuse_shop_fused`.
"""

from typing import Any

from airflow.sdk import DAG, Asset, task

with DAG("nightfuse_consumer", schedule=[Asset("nightfuse_fused")], doc_md=__doc__, tags={"nightfuse"}):

    @task
    def refresh(triggering_asset_events: Any = None) -> list[dict[str, Any]]:
        """Print the changes that started this run. There can be several, for example during a backfill.

        Args:
            triggering_asset_events: The events of each Asset, which Airflow passes in.

        Returns:
            A dict for each change, with the keys `action`, `night`, `release_id`, `degraded`, `live` and `live_night`.
        """
        changes = [event.extra for events in triggering_asset_events.values() for event in events]
        for change in changes:
            print(f"{change['action']}: {change['night']} is now {change['release_id']}; live: {change['live']}")
        return changes

    refresh()
