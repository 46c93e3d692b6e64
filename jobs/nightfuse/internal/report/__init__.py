"""HTML pages: a release's report, and those that the Airflow plugin serves. Every value is escaped."""

import re
from base64 import b64encode
from datetime import timedelta
from functools import cache
from hashlib import sha256
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nightfuse.internal.report import charts
from nightfuse.internal.report.site import key_of

# Airflow keeps the user's choice of theme here. It is the pages' only script, and they work without it.
_THEME_SCRIPT = (
    "const follow = () => { const theme = localStorage.getItem('theme'); "
    "document.documentElement.style.colorScheme = ['light', 'dark'].includes(theme) ? theme : ''; }; "
    "follow(); addEventListener('storage', follow); document.documentElement.classList.toggle('in', top !== self);"
)
_THEME_HASH = b64encode(sha256(_THEME_SCRIPT.encode()).digest()).decode()
# Each state's tone, and what it means.
_STATES = {
    "live": ("good", "Readers get it by default: it is the current release of the newest night."),
    "current": ("plain", "The table holds it for its night, but a newer night is live."),
    "superseded": ("plain", "A later release of its night has replaced it."),
    "rolled back": ("warn", "It was taken out of the table by a rollback."),
    "expired": ("plain", "Its night is no longer in the table."),
    "held": ("bad", "The audit kept it from being published."),
    "dry run": ("plain", "It was fused and audited, and not meant to be published."),
    "not published": ("warn", "It passed the audit, but no run has published it."),
}


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("nightfuse.internal.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = lambda value, spec: "-" if value is None else format(value, spec)
    environment.filters |= {"ago": _ago, "key": key_of, "coded": _coded}
    environment.globals |= {"box": charts, "STATES": _STATES, "THEME_SCRIPT": _THEME_SCRIPT, "THEME_HASH": _THEME_HASH}
    return environment


def _coded(message: str) -> Markup:
    """A message marks commands and settings with backticks."""
    parts = re.split(r"`([^`\n]+)`", message)
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


def _ago(age: timedelta) -> str:
    seconds = max(age.total_seconds(), 0)
    size, unit = next(
        ((size, unit) for size, unit in ((86400, "day"), (3600, "hour")) if seconds >= 2 * size), (60, "minute")
    )
    count = int(seconds // size)
    return f"{count:,} {unit}{'s' * (count != 1)} ago"


def render_page(page: str, **values: Any) -> str:
    return _templates().get_template(f"{page}.html").render(**values)
