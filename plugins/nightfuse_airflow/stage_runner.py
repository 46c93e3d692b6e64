"""Run the stages that need an engine (`compact`, `fuse` and `rerank`) from an Airflow task.

The classes in `operators` use it. On the local engine (threads, without Spark) and on Spark Connect, the task's own
process is in charge of the stage. On any other master, the stage is handed to `spark-submit` through the hook of
Airflow's Spark provider.
"""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING

from nightfuse.internal.engine.spark import launch
from nightfuse_airflow.spark_connection import resolve_spark_settings

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun
    from nightfuse.results import Skip
    from nightfuse_airflow.spark_submit import StageSubmitHook

log = logging.getLogger("nightfuse.airflow")


class StageRunner:
    """Runs stages for one task, and remembers its Spark job so that the job can be killed with the task."""

    def __init__(self) -> None:
        self._hook: StageSubmitHook | None = None

    def run_stage(self, run: NightRun, stage: str) -> Skip | None:
        """Run one stage, and wait for it to end.

        Args:
            run: The run, whose stage `size` has already chosen the number of tasks and their memory.
            stage: `"compact"`, `"fuse"` or `"rerank"`.

        Returns:
            A `Skip` if the stage had nothing to do, in which case no JVM was started.
        """
        spark = resolve_spark_settings(run)
        if run.record.engine == "local" or launch.is_connect(spark.master):
            with run.open_engines(spark) as engines:
                return run.compute(stage, engines)
        return run.submit(stage, partial(self._submit_job, run, stage, spark.master))

    def catch_up(self, run: NightRun) -> bool:
        """Repeat the stages from `ingest` to `rerank` if a dump has arrived or changed since the run read it.

        After fixing a dump, the person on call clears only the task that failed, and Airflow does not repeat the tasks
        before it. Without this, the cleared task would still see the rankings from the old dump.

        Returns:
            Whether the stages were repeated.
        """
        from nightfuse.internal.operations.runs import read_and_fuse

        if not run.has_outdated_dumps():
            return False
        log.info("A dump has changed since this run read it, so the night is read and fused again.")
        read_and_fuse(run, resolve_spark_settings(run), partial(self.run_stage, run))
        return True

    def kill(self) -> None:
        """Kill the `spark-submit` job, if there is one."""
        if self._hook:
            self._hook.on_kill()

    def _submit_job(self, run: NightRun, stage: str, master: str, memory_conf: dict[str, str]) -> None:
        from nightfuse.internal.stages.submit import temporary_handover_file
        from nightfuse_airflow.spark_submit import StageSubmitHook

        conf = memory_conf | run.config.spark.conf  # The user's own settings take precedence.
        with (
            launch.temporary_properties_file(master, conf) as properties_file,
            temporary_handover_file(run.record, run.config.table_connections) as handover_file,
        ):
            self._hook = StageSubmitHook(run, stage, master, properties_file, handover_file)
            self._hook.submit_and_wait()
