"""Which of our errors Airflow retries."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from nightfuse.errors import NightfuseError, TransientError
from nightfuse_airflow.triggering import in_the_forms_words


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except NightfuseError as error:
        kind = TransientError if isinstance(error, TransientError) else AirflowFailException
        raise kind(error.spelled(in_the_forms_words)) from None
