"""Errors whose message is written for the user: what is wrong, where, and what to do next."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self


@dataclass(frozen=True)
class Remedy:
    """A setting that would mend an error. A switch has the value True, and None leaves the value to the user."""

    setting: str
    value: str | bool | None = None

    def __str__(self) -> str:
        """As the config has it."""
        section, _, name = self.setting.partition(".") if "." in self.setting else ("", "", self.setting)
        if self.value is None:
            return f"`{self.setting}`"
        pair = f"{name}: {'true' if self.value is True else self.value}"
        return f"`{section}: {{{pair}}}`" if section else f"`{pair}`"


def listed(remedies: Iterable[Remedy], between: str = " or ") -> list[str | Remedy]:
    """As parts of a message."""
    parts: list[str | Remedy] = []
    for remedy in remedies:
        parts += [between, remedy]
    return parts[1:]


class NightfuseError(Exception):
    """Something that a person must put right. Trying again unchanged would fail the same way.

    Its arguments are the message's words, with a `Remedy` wherever it offers a setting.
    """

    def __str__(self) -> str:
        return self.spelled(str)

    def spelled(self, spell: Callable[[Remedy], str]) -> str:
        return "".join(spell(part) if isinstance(part, Remedy) else str(part) for part in self.args)

    def within(self, place: str) -> Self:
        return type(self)(f"{place}: ", *self.args)


class DumpError(NightfuseError):
    """A dump cannot be trusted. It fails the night if its model is required, and is left out otherwise."""


class LateError(DumpError):
    """A required dump is missing or incomplete, and the waiting is over."""


class HeldError(NightfuseError):
    """The audit keeps a release from being published."""


class DamagedError(NightfuseError):
    """A file of the store is missing, or is not what was written."""

    @classmethod
    def of(cls, location: str, problem: str = "is damaged") -> Self:
        return cls(f"{location} {problem}.", " Run `nightfuse verify --repair`.")


class TransientError(NightfuseError):
    """A fault that another attempt may not meet, such as a dump that changed while it was read."""


class OutOfMemoryError(TransientError):
    """A job needs more buckets or more memory than it was given."""


class SinkError(TransientError):
    """A sink does not have what the table has. The table itself is in order."""


class UnknownQueryError(NightfuseError, LookupError):
    """No model's dump had this query. A query that was asked but has no hits gives an empty list instead."""


@contextmanager
def about(place: str, spell: Callable[[str, Remedy], str] | None = None) -> Iterator[None]:
    """Say in each error which file or model it concerns. `spell` puts its remedies into the caller's words."""
    try:
        yield
    except NightfuseError as error:
        told = type(error)(error.spelled(partial(spell, place))) if spell else error
        raise told.within(place) from None


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise NightfuseError(f"This needs {error.name}. Install nightfuse with the extra [{extra}].") from None
