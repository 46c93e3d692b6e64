"""The base class of the store's JSON files, which are called *records*, and the values that they share.

Records outlive the code that wrote them, and several versions of nightfuse may use one store. So a record states its
format's version, keeps the fields that it does not know, and holds settings as plain values and not as the config's
types. It also holds a checksum of its own content. Field names are stored, so a field can be renamed only with
`stored_as`.

The package `format_1` handles the files that version 0.1.0 wrote, which have no checksums.
"""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.config.base import Settings
from nightfuse.internal.format_1 import decoding

# Raise this only for a change that an older reader would misread. Adding a field is not such a change.
FORMAT_VERSION = 2
_DIGEST_LENGTH = 16

SettingsT = TypeVar("SettingsT", bound=Settings)


def stored_as(key: str) -> Any:
    """Return the annotation for a field whose key in the stored JSON differs from its name in the code."""
    return Field(validation_alias=key, serialization_alias=key)


class Record(BaseModel):
    """An immutable value that is stored as JSON. Fields that another version wrote survive being read and rewritten.

    Attributes:
        run_record_stem: The name, without its ending, of this class's file in a run's folder (see `runs`). It is set on
            the class, and None means the class's name in lower case.

    Example:
        >>> class Greeting(Record):
        ...     text: str
        >>> content = Greeting(text="hello").to_json()
        >>> Greeting.from_json(content, "greeting.json")
        Greeting(text='hello')
        >>> Greeting.from_json(content.replace(b"hello", b"jello"), "greeting.json")
        Traceback (most recent call last):
        nightfuse.errors.DamagedError: greeting.json is damaged. ...
    """

    model_config = ConfigDict(
        frozen=True, defer_build=True, extra="allow", validate_by_name=True, serialize_by_alias=True
    )
    run_record_stem: ClassVar[str | None] = None

    def to_json(self) -> bytes:
        """Return the content of the record's file: its fields, `format_version`, and a `checksum` of both."""
        document = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        # `json.dumps` falls back on pure Python when it indents, which took a tenth of a small run's time.
        return pydantic_core.to_json(document | {"checksum": digest(document)}, indent=1)

    @classmethod
    def from_json(cls, content: bytes, location: str) -> Self:
        """Check and parse a record's file.

        Args:
            content: The file's content.
            location: The file's path or URL, for an error message.

        Raises:
            DamagedError: The content does not match its checksum, or is not a record of this class.
            NightfuseError: The file is in a newer format.
        """
        try:
            document = json.loads(content)
            checksum = document.pop("checksum", None)
            version = document.pop("format_version")
            matches_our_format = checksum == digest(document | {"format_version": FORMAT_VERSION})
            if version > FORMAT_VERSION:
                # If the checksum fits our format, then the version number itself is damaged, and can be repaired.
                error_class = DamagedError if matches_our_format else NightfuseError
                raise error_class(f"{location} says that it is in a newer format. To read it, upgrade nightfuse.")
            if (version == FORMAT_VERSION and matches_our_format) or decoding.is_old_record(version, checksum):
                return cls.model_validate(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass  # Damaged content can cause any of these errors.
        raise DamagedError.for_file(location)


class StoredSettings(Record):
    """A copy of the settings that were in effect. Its types are plain, since a later version may allow more values."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return a copy of a section of the config that can be stored."""
        return cls(**settings.model_dump())

    def to_settings(self, kind: type[SettingsT]) -> SettingsT:
        """Return the values as an instance of the config's class `kind`, without the fields that it does not have.

        Raises:
            NightfuseError: A value is one that this version of nightfuse does not allow.
        """
        try:
            return kind.model_validate(self.model_dump(include=set(kind.model_fields)))
        except ValidationError:
            raise NightfuseError(
                "This release has a setting from a later version. To use it, upgrade nightfuse."
            ) from None


class StoredFile(NamedTuple):
    """A reference to a file in the store, with what is needed to check it.

    Attributes:
        name: The file's name, relative to the store.
        checksum: The result of `checksums.compute_checksum`, or None if the content has to be validated instead.
    """

    name: str
    checksum: str | None


def digest(value: Any) -> str:
    """Return a short hash of a JSON-like value. Stored ids are made with it, so its results must never change.

    Example:
        >>> digest({"k": 60, "method": "rrf"}) == digest({"method": "rrf", "k": 60})
        True
    """
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)
