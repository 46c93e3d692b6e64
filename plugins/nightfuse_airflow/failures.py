"""Which of our errors Airflow retries."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from nightfuse.errors import NightfuseError, TransientError


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except TransientError:
        raise
    except NightfuseError as error:
        raise AirflowFailException(str(error)) from None
