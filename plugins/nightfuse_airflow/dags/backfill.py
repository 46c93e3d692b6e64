"""Runs a range of nights, oldest first, with the settings in the form. A night that fails does not stop the others.

The log of `plan` says what each night needs, and the log of `summary` says how each night ended. A night is skipped if
there is nothing to publish, as when it is up to date.

- **`plan`**: The backfill could not start. Fix the form's values or the config, and trigger a new run.
- **`night`**: That night has failed or is held, and readers keep its last good release. If a dump is wrong, have it
  fixed and clear the task. If a held release is right, run that night again with "Skip the audit" switched on.
- **`sync`**: The nights have run, but a sink such as PostgreSQL is behind. Bring the sink back, and clear the task.
- **`summary`**: Another task has failed.

All nights keep the settings that `plan` has frozen, so after you change the config, trigger a new run.
"""

from datetime import timedelta
from functools import partial
from typing import Any

from airflow.sdk import DAG

from nightfuse_airflow import backfill_tasks
from nightfuse_airflow.table import Table
from nightfuse_airflow.trigger_form import build_backfill_form, name_backfill_dag


def build_backfill_dag(table: Table, **dag_arguments: Any) -> DAG:
    """Build a table's backfill DAG. The module's docstring is what Airflow shows as the DAG's documentation."""
    config = table.config
    with DAG(
        name_backfill_dag(config),
        params=build_backfill_form(config),
        max_active_runs=1,
        doc_md=__doc__,
        **dag_arguments,
    ) as dag:
        plan: Any = backfill_tasks.plan(table)
        # Passed as an argument, our callback would replace those in the user's `default_args`.
        send_alert = partial(backfill_tasks.alert_about_failed_plan, table)
        plan.operator.on_failure_callback = [*plan.operator.on_failure_callback, send_alert]

        # The setting is the limit for one job, and a night has up to three: `compact`, `fuse` and `rerank`.
        timeout = 3 * timedelta(minutes=config.spark.timeout_minutes)
        nights = backfill_tasks.NightOperator.partial(
            task_id=backfill_tasks.NIGHT_TASK_ID,
            table=table,
            outlets=[table.asset],
            map_index_template="{{ task.night }}",
            trigger_rule="all_success",
            # Airflow starts mapped tasks in their order, so with this limit a night is audited after the one before.
            max_active_tis_per_dag=1,
            execution_timeout=dag.default_args.get("execution_timeout", timeout),
        ).expand_kwargs(plan)

        nights >> backfill_tasks.summary.override(trigger_rule="all_done")(table, plan)
        if config.sinks.configured:
            nights >> backfill_tasks.sync.override(trigger_rule="all_done")(table, plan)
    return dag
