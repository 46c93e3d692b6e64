"""The Spark and Java settings that nightfuse starts with, each with the problem that it solves.

`spark.launch` writes them to Spark's properties file. They have the lowest priority: the cluster's
`spark-defaults.conf` and the config's `spark.conf` override them. The settings for cores and memory depend on the size
of the input, and come from `sizing.Sizing.spark_conf`.
"""

import os
from pathlib import Path

# This environment variable marks a Python worker that runs only nightfuse's tasks, and may therefore be tuned for them.
DEDICATED_WORKER_VARIABLE = "NIGHTFUSE_WORKER"

COMMON_CONF = {
    # Spark's progress bar would fill the log with control characters.
    "spark.ui.showConsoleProgress": "false",
    # An unmarked worker may belong to a user's own job, so it would skip the speed-ups in `workers.py`.
    f"spark.executorEnv.{DEDICATED_WORKER_VARIABLE}": "1",
    # Every task would start a thread for each core of the machine, although it has only one core to itself.
    "spark.executorEnv.OMP_NUM_THREADS": "1",
    # A shuffled row is a whole serialized batch of hits, so the default batch of 10,000 rows or 64 MiB would hold much
    # of a task's input in the heap.
    "spark.sql.execution.arrow.maxBytesPerBatch": "4m",
    # The partitions are already chosen, so planning the query again after each stage would only take time.
    "spark.sql.adaptive.enabled": "false",
}

# On one machine the JVM has very little to do, so most of its time would go into getting ready for heavy work.
_LOCAL_CONF = {
    # The UI would open a port and start a web server for an application that is soon over.
    "spark.ui.enabled": "false",
    # The shuffle crosses no network, so compressing it would cost CPU time and save little.
    "spark.shuffle.compress": "false",
    # Generating and compiling Java code for each query would take longer than interpreting its few rows.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    # Spark would set up a class loader to keep this session's artifacts apart, although there is no other session.
    "spark.sql.artifact.isolation.enabled": "false",
    # A join's workers would differ from those of `local_mode` in this one setting, so Spark would start a second set.
    "spark.sql.execution.pyspark.udf.simplifiedTraceback.enabled": "false",
}

# Each Python worker's start would include compiling PySpark, as this module explains. It is used only on this machine,
# and only if none of `OTHER_PYTHON_KEYS` is set, because the workers might otherwise not have it.
OWN_PYTHON_CONF = {"spark.python.daemon.module": "nightfuse.internal.engine.spark.installed_pyspark"}
OTHER_PYTHON_KEYS = {"spark.pyspark.python", "spark.executorEnv.PYTHONPATH"}

# Spark puts these options in front of `spark.driver.extraJavaOptions`, which therefore stays free for the user.
JAVA_OPTIONS_KEY = "spark.driver.defaultJavaOptions"
LOCAL_JAVA_OPTIONS = " ".join(
    [
        # The optimising compiler would take more CPU time from the tasks than its code could win back.
        "-XX:TieredStopAtLevel=1",
        # Parallel garbage collection would cost more than it saves on so small a heap.
        "-XX:+UseSerialGC",
        # Loading Spark's many classes would trigger one full garbage collection after another.
        "-XX:MetaspaceSize=256m",
        # A Java that does not know one of these options would refuse to start.
        "-XX:+IgnoreUnrecognizedVMOptions",
        # Verifying the bytecode of Spark's classes would slow down every start. The first option unlocks the second.
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
    ]
)


def build_local_conf(class_archive: Path) -> dict[str, str]:
    """Return the settings that are added to `COMMON_CONF` when Spark runs on this machine.

    Args:
        class_archive: Where `nightfuse warm` keeps its archive of Spark's classes. It is used if it exists.
    """
    java_options = LOCAL_JAVA_OPTIONS
    if os.path.isfile(class_archive):
        # Without the archive, Java parses Spark's classes at every start. Without the check, a damaged archive could
        # crash the JVM.
        java_options += f' "-XX:SharedArchiveFile={class_archive}" -XX:+VerifySharedSpaces'
    return _LOCAL_CONF | {JAVA_OPTIONS_KEY: java_options}
