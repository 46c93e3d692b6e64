"""The parts from which nightfuse's Airflow DAGs are built, and the tools that install and start those DAGs.

Each config defines one table, a Delta table of fused rankings, which has its own DAGs. The DAG files in `dags/` only
connect tasks. Each task in turn only calls `nightfuse.Project` or `nightfuse.night_run.NightRun`, which do the work.

| Module | Holds |
|---|---|
| `dag_settings`, `trigger_form` | A table's schedule, Asset and task defaults, and the form that starts a run |
| `tasks`, `operators` | The tasks. Those that need more than a plain function are operators. |
| `outcomes` | How a task reports a skip, a failure or a change to the table |
| `stage_runner`, `spark_connection` | How a stage reaches Spark, and which master it uses |
| `web`, `links` | The pages in Airflow's UI, and their addresses |
| `installer`, `local` | The code behind `nightfuse airflow install`, `nightfuse airflow up` and `nightfuse demo` |

Airflow parses the DAG files again and again. A module that they import must therefore not load Arrow, Delta Lake or
PySpark at its top, which is why some imports are inside functions.
"""
