"""What all settings share: an unknown or wrong one is refused by name."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from nightfuse.errors import NightfuseError

MAX_RANK = 2**31 - 2
Count = Annotated[int, Field(ge=1, le=MAX_RANK)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_settings(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for name in given.keys() - cls.model_fields.keys():
                raise ValueError(describe_unknown("setting", str(name), cls.model_fields))
        return given

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate, with a message that names each wrong setting but not its value, which may be a secret."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
                problem = fault["msg"].removeprefix("Value error, ")
                if fault["type"] == "model_type":
                    problem = "expected settings of the form `name: value`"
                faults.append(f"{place}: {problem}" if place else problem)
            raise NightfuseError(f"{where}: " + "\n  ".join(faults)) from None


def one_of(kind: str, table: Collection[str]) -> AfterValidator:
    def known(name: str) -> str:
        if name not in table:
            raise ValueError(describe_unknown(kind, name, table))
        return name

    return AfterValidator(known)


def describe_unknown(kind: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f"unknown {kind} {name!r}. " + (f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(names)}.")
