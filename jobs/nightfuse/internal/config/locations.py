"""Locations in the config, which are local paths or addresses in an object store, and may contain `{night}`."""

import re
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, Field

CLOUD_PREFIXES = ("s3://", "gs://", "abfss://")

_AZURE_EXAMPLE = "abfss://container@account.dfs.core.windows.net/prefix"
_AZURE_AUTHORITY = re.compile(r"[a-z0-9-]+@[a-z0-9]+\.dfs\.core\.windows\.net")
# A scheme followed by `://authority` or by `:/`. Databricks also writes `dbfs:` without a slash.
_SCHEME = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(?://(?P<authority>[^/]*)|/)|(?P<dbfs>dbfs):")
# Either `{night}`, or `{night:FORMAT}` with a format for strftime.
_NIGHT_PLACEHOLDER = re.compile(r"\{night(?::(?P<format>[^{}]+))?\}")


def validate_location(location: str) -> str:
    """Return a location without its trailing slashes.

    Raises:
        ValueError: The location has an unsupported scheme or no bucket, or it holds credentials.
    """
    match = _SCHEME.match(location)
    if match is None:
        return location.rstrip("/")
    if not location.startswith(CLOUD_PREFIXES):
        raise ValueError(
            f"{match['scheme'] or match['dbfs']}: is not supported. Use a local path, s3://bucket/prefix, "
            f"gs://bucket/prefix or {_AZURE_EXAMPLE}"
        )
    authority = match["authority"]
    is_azure = location.startswith("abfss://")
    has_login = ":" in authority or ("@" in authority and not is_azure)
    if has_login or "?" in location:
        raise ValueError("give credentials and options in a connection or environment variables, not in the address")
    if is_azure and not _AZURE_AUTHORITY.fullmatch(authority):
        raise ValueError(f"an address in Azure is written {_AZURE_EXAMPLE}")
    if not authority:
        raise ValueError("the address names no bucket")
    return location.rstrip("/")


Location = Annotated[str, Field(min_length=1), AfterValidator(validate_location)]


def fill_in_night(template: str, night: date) -> str:
    """Replace each `{night}` in a text with the date.

    Example:
        >>> fill_in_night("dumps/{night}/{night:%Y%m%d}.csv", date(2026, 12, 30))
        'dumps/2026-12-30/20261230.csv'
    """
    return _NIGHT_PLACEHOLDER.sub(lambda match: format(night, match["format"] or ""), template)
