"""The base class of all settings, which turns an unknown or invalid setting into a message that names it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from nightfuse.errors import NightfuseError

# Ranks are stored as 32-bit integers, and one value is left free so that a rank can be raised by one.
MAX_RANK = 2**31 - 2

Count = Annotated[int, Field(ge=1, le=MAX_RANK)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A frozen group of settings. Build one from a user's input with `parse`."""

    # With `defer_build`, a command pays only for the validators that it uses.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_settings(cls, values: Any) -> Any:
        """Refuse a misspelt setting with a suggestion, which pydantic's own message would not give."""
        if isinstance(values, dict):
            unknown_names = [name for name in values if name not in cls.model_fields]
            if unknown_names:
                raise ValueError(describe_unknown("setting", str(unknown_names[0]), cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Any, source: str) -> Self:
        """Validate a user's settings.

        Args:
            values: The settings by name.
            source: What the error message starts with, such as the config file's path or a model's name.

        Returns:
            The validated settings.

        Raises:
            NightfuseError: A setting is invalid. The message names it, but leaves out its value, which may be a secret.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = []
            for detail in error.errors():
                setting = ".".join(str(part) for part in detail["loc"] if part != "[key]")
                problem = detail["msg"].removeprefix("Value error, ")
                if detail["type"] == "model_type":
                    problem = "expected settings of the form `name: value`"
                problems.append(f"{setting}: {problem}" if setting else problem)
            raise NightfuseError(f"{source}: " + "\n  ".join(problems)) from None


def one_of(kind: str, choices: Collection[str]) -> AfterValidator:
    """Return a validator that accepts only the names in `choices`. `kind` is what its message calls such a name."""

    def validate(name: str) -> str:
        if name not in choices:
            raise ValueError(describe_unknown(kind, name, choices))
        return name

    return AfterValidator(validate)


def describe_unknown(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return the words for a name that is not known, with the closest known name or else all of them.

    Example:
        >>> describe_unknown("setting", "topk", ["k", "top_k"])
        "unknown setting 'topk'. Did you mean 'top_k'?"
    """
    names = list(known_names)
    closest = get_close_matches(name, names, n=1)
    hint = f"Did you mean {closest[0]!r}?" if closest else f"Known: {', '.join(names)}."
    return f"unknown {kind} {name!r}. {hint}"
