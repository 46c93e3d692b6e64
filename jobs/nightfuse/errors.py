"""Errors whose message is written for the user: what is wrong, where, and what to do next."""

from collections.abc import Iterator
from contextlib import contextmanager


class NightfuseError(Exception):
    """Something that a person must put right. Trying again unchanged would fail the same way."""


class DumpError(NightfuseError):
    """A dump cannot be trusted. It fails the night if its model is required, and is left out otherwise."""


class TransientError(NightfuseError):
    """A fault that another attempt may not meet, such as a dump that changed while it was read."""


class UnknownQueryError(NightfuseError, LookupError):
    """No model's dump had this query. A query that was asked but has no hits gives an empty list instead."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise NightfuseError(f"This needs {error.name}. Install nightfuse with the extra [{extra}].") from None
