"""Where a table's pages are. A page that is written to the store has no site, and so no links."""

from dataclasses import dataclass
from urllib.parse import urlencode

from nightfuse.internal.store.manifest import Manifest


@dataclass(frozen=True)
class SiteLinks:
    name: str | None
    root: str
    tables: dict[str, str]
    """The addresses of all tables that this user may read."""
    dag: str
    """The address of its nightly DAG."""

    def release(self, release: Manifest) -> str:
        return f"{self.root}/reports/{key_of(release)}"

    def query(self, release: Manifest, query_id: str, **more: object) -> str:
        return f"{self.root}/explain?{urlencode({'query_id': query_id, 'release': key_of(release), **more})}"


def key_of(release: Manifest) -> str:
    return f"{release.night}/{release.report_name}"
