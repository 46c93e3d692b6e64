"""Hand a stage to `spark-submit`, through the hook of Airflow's Spark provider.

The provider imports the Kubernetes client, which takes longer than the rest of a DAG file. `stage_runner` therefore
imports this module only when it submits a job.
"""

import os
from contextlib import suppress

import psutil
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection

from nightfuse.internal.engine import process_tree
from nightfuse.internal.engine.protocol import classify_job_failure
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.stages import submit as script
from nightfuse.night_run import NightRun
from nightfuse_airflow.compat import AirflowException
from nightfuse_airflow.spark_connection import find_connection


class StageSubmitHook(SparkSubmitHook):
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
