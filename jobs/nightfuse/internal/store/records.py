"""What all stored records share. They outlive the code that wrote them, so they embed none of the config's types."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.config.base import Settings
from nightfuse.internal.format_1 import decoding

# Raise it only for a change that an older reader would misread. A new field is none.
FORMAT_VERSION = 2
S = TypeVar("S", bound=Settings)


def stored_as(key: str) -> Any:
    """Return the annotation for a field whose key in the stored JSON differs from its name in the code."""
    return Field(validation_alias=key, serialization_alias=key)


class Record(BaseModel):
    """Fields that another version wrote are carried along, so rewriting a record loses none."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, extra="allow", validate_by_name=True, serialize_by_alias=True
    )
    run_record_stem: ClassVar[str | None] = None
    """The stem of this record's file in a run's folder. The default is the class's name in lower case."""

    def to_json(self) -> bytes:
        document = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        return json.dumps(document | {"checksum": digest(document)}, ensure_ascii=False, indent=1).encode()

    @classmethod
    def from_json(cls, content: bytes, location: str) -> Self:
        try:
            document = json.loads(content)
            checksum, version = document.pop("checksum", None), document.pop("format_version")
            is_ours = checksum == digest(document | {"format_version": FORMAT_VERSION})
            if version > FORMAT_VERSION:
                # If the checksum is right for our format, the version itself was hit, and the file can be repaired.
                kind = DamagedError if is_ours else NightfuseError
                raise kind(f"{location} says that it is in a newer format. To read it, upgrade nightfuse.")
            if (version == FORMAT_VERSION and is_ours) or decoding.is_old_record(version, checksum):
                return cls.model_validate(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise DamagedError.for_file(location)


class StoredSettings(Record):
    """Settings as they were resolved. Their values are plain, since a later version may allow more."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(**settings.model_dump())

    def to_settings(self, kind: type[S]) -> S:
        try:
            return kind.model_validate(self.model_dump(include=set(kind.model_fields)))
        except ValidationError:
            raise NightfuseError(
                "This release has a setting from a later version. To use it, upgrade nightfuse."
            ) from None


class StoredFile(NamedTuple):
    name: str
    checksum: str | None
    """None for a file whose content has to be validated instead."""


def digest(value: Any) -> str:
    """A short id that follows from plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def now() -> datetime:
    return datetime.now(UTC)
