"""How the results and errors of Spark's tasks get back to the driver, in `spark.engine` and `spark.local_mode`."""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.engine.protocol import classify_job_failure


def pickle_result(task: Callable[[], Any]) -> bytes:
    """Run a task on an executor, and return its result or its `NightfuseError`, pickled."""
    try:
        result = task()
    except NightfuseError as error:
        # If the error were raised, Spark would retry the task and then bury the message in a stack trace.
        result = error
    return pickle.dumps(result)


def load_results(pickled_results: Iterable[bytes]) -> list[Any]:
    """Return what the tasks gave to `pickle_result`, or raise the first of their errors."""
    results = [pickle.loads(pickled) for pickled in pickled_results]
    for result in results:
        if isinstance(result, NightfuseError):
            raise result
    return results


@contextmanager
def report_job_failure(job: str) -> Iterator[None]:
    """Turn an error of Spark inside the block into a short `NightfuseError` that names the job."""
    try:
        yield
    except Exception as error:
        error_text = _format_spark_error(error)
        # The whole text goes to Spark's log, since the raised error keeps only one line of it.
        print(error_text, file=sys.stderr)
        raise classify_job_failure(job, error_text) from None


def _format_spark_error(error: Exception) -> str:
    """Return the text of an error from PySpark, even if the JVM has died."""
    # The text of a Java error is fetched from the JVM. If that fails, `traceback` writes "str() failed" instead.
    text = "".join(traceback.format_exception_only(error))
    if isinstance(error, ConnectionError) or "str() failed" in text:
        return "Py4JNetworkError: the JVM is gone"
    return text
