"""The errors that nightfuse raises. Each message says what is wrong, where, and what to do next.

Catch `NightfuseError` to handle all of them. A `TransientError` is worth a retry, and the others are not.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self


@dataclass(frozen=True)
class Remedy:
    """A setting that an error message offers as the fix.

    It is kept as data, because each interface writes it differently. `Remedy("skip_audit", True)` is `--skip-audit` on
    the command line, and a switch in Airflow's trigger form.

    Attributes:
        setting: The setting's name, with its section if it has one, such as `columns.doc_id`.
        value: The value to use. It is True for a switch, and None if the user has to choose.
        takes_reason: Whether the switch is given together with the user's reason.
    """

    setting: str
    value: str | bool | None = None
    takes_reason: bool = False

    @property
    def flag(self) -> str:
        """A switch as it is written on the command line."""
        flag = f"--{self.setting.replace('_', '-')}"
        return f'{flag} "your reason"' if self.takes_reason else flag

    def __str__(self) -> str:
        """Return a switch as an argument in Python, and any other setting as it is written in the config."""
        if self.value is True:
            return f'`{self.setting}="your reason"`' if self.takes_reason else f"`{self.setting}=True`"
        if self.value is None:
            return f"`{self.setting}`"
        if "." not in self.setting:
            return f"`{self.setting}: {self.value}`"
        section, name = self.setting.split(".", 1)
        return f"`{section}: {{{name}: {self.value}}}`"


def join_remedies(remedies: Iterable[Remedy], between: str = " or ") -> list[str | Remedy]:
    """Return the remedies with `between` between them, ready to be unpacked into an error's arguments."""
    parts: list[str | Remedy] = []
    for remedy in remedies:
        if parts:
            parts.append(between)
        parts.append(remedy)
    return parts


class NightfuseError(Exception):
    """A problem that a person has to fix. It is the base class of all of nightfuse's errors.

    The arguments are the parts of the message: strings, and a `Remedy` wherever the message offers a setting.

    Example:
        >>> print(NightfuseError("The scores rise down each list. Set ", Remedy("scores", "distance"), "."))
        The scores rise down each list. Set `scores: distance`.
    """

    def __str__(self) -> str:
        """Return the message, with its remedies as they are written in Python or in the config."""
        return self.format_message(str)

    def format_message(self, format_remedy: Callable[[Remedy], str]) -> str:
        """Return the message, with each remedy written by `format_remedy`."""
        return "".join(format_remedy(part) if isinstance(part, Remedy) else str(part) for part in self.args)

    def with_context(self, place: str) -> Self:
        """Return a copy of the error, with the file or model that it concerns in front of its message."""
        error = copy.copy(self)
        error.args = (f"{place}: ", *self.args)
        return error


class DumpError(NightfuseError):
    """A dump is invalid or ambiguous. The night fails if the model is required, and otherwise goes on without it."""


class LateError(DumpError):
    """A required dump is missing or incomplete, and the time to wait for it has passed."""


class HeldError(NightfuseError):
    """A release failed a check of the audit, so it is held back and not published.

    Attributes:
        release_id: The id of the held release, which `Project.explain` and `Project.diff` accept.
        findings: A sentence for each check that failed.
    """

    def __init__(self, *parts: str | Remedy, release_id: str | None = None, findings: Sequence[str] = ()) -> None:
        super().__init__(*parts)
        self.release_id = release_id
        self.findings = list(findings)


class DamagedError(NightfuseError):
    """A file in the store is missing, or is not as it was written."""

    @classmethod
    def for_file(cls, location: str, problem: str = "is damaged") -> Self:
        """Return the error for one file. In it, `args[0]` states the problem and `args[1]` gives the advice."""
        return cls(f"{location} {problem}.", " Run `nightfuse verify --repair`.")


class TransientError(NightfuseError):
    """A failure after which a retry may succeed, such as an outage or a dump that changed while it was read."""


class OutOfMemoryError(TransientError):
    """A job needs more buckets or more memory than it was given."""


class IncompleteError(TransientError):
    """An operation was only partly done, such as a block that one night has not taken. Calling it again completes it.

    Attributes:
        result: What the operation would have returned, or None if it returns nothing.
    """

    result: Any = None


class SinkError(IncompleteError):
    """A sink, such as PostgreSQL, could not be updated and has stale rows. The Delta table is up to date."""


class UnknownQueryError(NightfuseError, LookupError):
    """No model's dump had this query. A query that was in a dump but has no hits gives an empty list instead."""


class AmbiguousQuestionError(UnknownQueryError):
    """Several queries have this question and their hits differ, so the table cannot answer it. Ask by query id."""


@contextmanager
def errors_about(place: str, format_remedy: Callable[[str, Remedy], str] | None = None) -> Iterator[None]:
    """Put a file's or a model's name in front of any `NightfuseError` that is raised inside the block.

    Args:
        place: The name.
        format_remedy: Writes a remedy in the caller's terms, such as a keyword argument. It is given `place` too.
    """
    try:
        yield
    except NightfuseError as error:
        if format_remedy:
            message = error.format_message(partial(format_remedy, place))
            raise type(error)(message).with_context(place) from None
        raise error.with_context(place) from None


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise NightfuseError(f"This needs {error.name}. Install nightfuse with the extra [{extra}].") from None
