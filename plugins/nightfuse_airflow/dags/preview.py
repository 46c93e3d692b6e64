"""Fuses and audits a night with the settings in the form, and publishes nothing.

To see the result, open the link "Report" in the Details of the task `audit`. If that task has failed because the
release is held, the nightly DAG would not publish these settings either. This DAG sends no alerts.

If the settings give the release that is already published, nothing is fused. The log of `audit` says so, and its link
leads to the published release's report.
"""

from typing import Any

from airflow.sdk import DAG

from nightfuse_airflow.run_request import RequestSource
from nightfuse_airflow.stages import add_preview_tasks
from nightfuse_airflow.table import Table
from nightfuse_airflow.trigger_form import build_preview_form


def build_preview_dag(table: Table, **dag_arguments: Any) -> DAG:
    """Build a table's preview DAG. The module's docstring is what Airflow shows as the DAG's documentation."""
    form = build_preview_form(table.config)
    with DAG(f"{table.config.prefix}_preview", params=form, max_active_runs=1, doc_md=__doc__, **dag_arguments) as dag:
        add_preview_tasks(table, RequestSource(is_preview=True))
    return dag
