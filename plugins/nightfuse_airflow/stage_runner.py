"""Run the stages that need an engine (`compact`, `fuse` and `rerank`) from an Airflow task.

The classes in `operators` use it. On the local engine (threads, without Spark) and on Spark Connect, the task's own
process is in charge of the stage. On any other master, the stage is handed to `spark-submit` through the hook of
Airflow's Spark provider.
"""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import psutil
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection

from nightfuse.internal.engine import process_tree
from nightfuse.internal.engine.spark import launch
from nightfuse_airflow.compat import AirflowException
from nightfuse_airflow.spark_connection import find_connection, resolve_spark_settings

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun
    from nightfuse.results import Skip

log = logging.getLogger("nightfuse.airflow")


class StageRunner:
    """Runs stages for one task, and remembers its Spark job so that the job can be killed with the task."""

    def __init__(self) -> None:
        self._hook: _StageSubmitHook | None = None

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

        conf = memory_conf | run.config.spark.conf  # The user's own settings take precedence.
        with (
            launch.temporary_properties_file(master, conf) as properties_file,
            temporary_handover_file(run.record, run.config.table_connections) as handover_file,
        ):
            self._hook = _StageSubmitHook(run, stage, master, properties_file, handover_file)
            self._hook.submit_and_wait()


class _StageSubmitHook(SparkSubmitHook):
    """One `spark-submit` job, which runs one stage through the script `nightfuse/internal/stages/submit.py`."""

    def __init__(self, run: NightRun, stage: str, master: str, properties_file: str, handover_file: str) -> None:
        # The parent's constructor calls `get_connection`, so these have to be set first.
        self._night_run = run
        self._master = master
        self._job_name = run.record.job_name(stage)
        self._was_killed = False
        super().__init__(
            name=f"nightfuse {self._job_name}",
            properties_file=properties_file,
            application_args=[stage, run.location, master, handover_file],
        )

    def get_connection(self, conn_id: str) -> Connection:  # type: ignore[override]
        """Return the table's connection. The provider's own lookup would take a missing connection to mean YARN."""
        return find_connection(self._night_run)

    def submit_and_wait(self) -> None:
        """Submit the job, and wait for it to end.

        Raises:
            NightfuseError: The job failed. The error's type says whether a retry or more memory may help.
            AirflowException: The job was killed with its task.
        """
        from nightfuse.internal.engine.protocol import classify_job_failure
        from nightfuse.internal.stages import submit as script

        # Only an exit code comes back from `spark-submit`, so the script leaves its error in the store.
        failure_file = self._night_run.record.record_file(script.Failure)
        failure_file.delete()
        launch.require_reachable_master(self._master)
        # The provider looks for `spark-submit` on the PATH, where it is missing unless the environment is activated.
        path = os.pathsep.join([str(launch.find_spark_home() / "bin"), os.environ.get("PATH", "")])
        environment = os.environ | launch.build_environment(self._master) | {"PATH": path}
        try:
            self.submit(script.__file__, env=environment)
        except AirflowException as error:
            if self._was_killed:
                raise
            failure = failure_file.find()
            if failure:
                raise failure.error from None
            raise classify_job_failure(self._job_name, str(error)) from None

    def on_kill(self) -> None:
        """Kill the whole job. The provider kills only the JVM, which leaves the Python driver and workers running."""
        self._was_killed = True
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if self._night_run.location in child.cmdline():
                    process_tree.kill_children(child.pid)
        super().on_kill()
