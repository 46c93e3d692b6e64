"""Set up Jinja, with the filters and constants that all templates share.

The templates are those of a release's HTML report, and of the pages in Airflow's UI (`internal.pages`). Ids, questions
and texts come from outside, so every value is escaped. A value that a template uses but was not given is an error, and
not an empty string.
"""

import re
from base64 import b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import jinja2
from jinja2 import BytecodeCache, ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.bccache import Bucket
from jinja2.runtime import Context
from markupsafe import Markup

from nightfuse.internal.cache_folder import get_cache_folder
from nightfuse.internal.store.checksums import append_checksum, strip_checksum
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.suggested_commands import add_config_option

# This is the only script on the pages in Airflow's UI, and they work without it. It follows the theme that Airflow
# keeps in `localStorage`, and it tells the style sheet whether the page is inside Airflow's frame.
_THEME_SCRIPT = """
const followTheme = () => {
  const theme = localStorage.getItem('theme');
  document.documentElement.style.colorScheme = ['light', 'dark'].includes(theme) ? theme : '';
};
followTheme();
addEventListener('storage', followTheme);
document.documentElement.classList.toggle('in-frame', top !== self);
"""
# The Content Security Policy allows the script with this hash, and no other.
_THEME_SCRIPT_HASH = b64encode(sha256(_THEME_SCRIPT.encode()).digest()).decode()
# In a table, the style sheet wraps a longer name, which would otherwise push the figures out of sight.
_MAX_UNWRAPPED_NAME_LENGTH = 24


class _StateLabel(NamedTuple):
    """How a release's state is shown. `tone` is the CSS class that gives it a colour."""

    tone: str
    meaning: str


_STATE_LABELS = {
    ReleaseState.LIVE: _StateLabel("good", "Readers get it by default: it is the current release of the newest night."),
    ReleaseState.CURRENT: _StateLabel("plain", "The table holds it for its night, but a newer night is live."),
    ReleaseState.SUPERSEDED: _StateLabel("plain", "A later release of its night has replaced it."),
    ReleaseState.ROLLED_BACK: _StateLabel("warn", "It was taken out of the table by a rollback."),
    ReleaseState.EXPIRED: _StateLabel("plain", "Its night is no longer in the table."),
    ReleaseState.HELD: _StateLabel("bad", "The audit kept it from being published."),
    ReleaseState.DRY_RUN: _StateLabel("plain", "It was fused and audited, and not meant to be published."),
    ReleaseState.NOT_PUBLISHED: _StateLabel("warn", "It passed the audit, but no run has published it."),
}


class _TemplateCache(BytecodeCache):
    """Keeps compiled templates in the user's cache folder, because compiling the report's takes a tenth of a second.

    Jinja itself notices a changed template. A cache that is damaged or cannot be written is done without.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            code = strip_checksum(self._locate(bucket).read_bytes())
            if code:
                bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            path = self._locate(bucket)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(append_checksum(bucket.bytecode_to_string()))

    def _locate(self, bucket: Bucket) -> Path:
        # The compiled code also depends on Jinja's version, and on the options and filters that this module gives it.
        module_digest = sha256(Path(__file__).read_bytes()).hexdigest()[:16]
        return get_cache_folder() / f"templates-{module_digest}-{jinja2.__version__}" / bucket.key


def create_environment(*other_packages: str) -> Environment:
    """Create a Jinja environment for the report's templates. Callers keep it, since it caches compiled templates.

    Args:
        *other_packages: The names of packages whose `templates` folders are searched as well.
    """
    packages = ["nightfuse.internal.report", *other_packages]
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        bytecode_cache=_TemplateCache(),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = format_or_dash
    environment.filters["mark_code"] = _mark_code_for_table
    environment.filters["name"] = format_name
    environment.globals["STATE_LABELS"] = _STATE_LABELS
    environment.globals["THEME_SCRIPT"] = _THEME_SCRIPT
    environment.globals["THEME_SCRIPT_HASH"] = _THEME_SCRIPT_HASH
    return environment


def format_or_dash(value: object, format_spec: str) -> str:
    """Format a value as `format` does, and None as a dash. Templates write this as `rows|as(",")`."""
    return "-" if value is None else format(value, format_spec)


def format_name(name: str) -> Markup:
    """Escape a model's name, and let a line break after each underscore. A browser does so by itself at a hyphen.

    Example:
        >>> print(format_name("e5_large"))
        e5_<wbr>large
    """
    html = Markup("_<wbr>").join(name.split("_"))
    return Markup('<span class="long">{}</span>').format(html) if len(name) > _MAX_UNWRAPPED_NAME_LENGTH else html


@pass_context
def _mark_code_for_table(context: Context, message: str) -> Markup:
    """Like `mark_code`, but the commands on a named table's page get `-c`. The pages do not know the config's path."""
    site = context.get("site")
    return mark_code(add_config_option(message, "CONFIG_FILE" if site and site.table_name else None))


def mark_code(message: str) -> Markup:
    """Escape a message, and turn the commands and settings that it has in backticks into `<code>` elements.

    Example:
        >>> print(mark_code("<e5> is damaged. Run `nightfuse verify`."))
        &lt;e5&gt; is damaged. Run <code>nightfuse verify</code>.
    """
    html = Markup()
    # The pattern has one group, so the pieces alternate between plain text and what was between backticks.
    for index, piece in enumerate(re.split(r"`([^`\n]+)`", message)):
        is_code = index % 2 == 1
        html += Markup("<code>{}</code>").format(piece) if is_code else piece
    return html
