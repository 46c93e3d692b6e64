"""A generated night in a folder, and the ways to run nightfuse and its peers on it."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
import yaml

from benchmarks.measure import Measured, measure
from benchmarks.night import NIGHT, Shape, generate
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import find_release_in_table
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

NIGHTFUSE = (sys.executable, "-m", "nightfuse")


@dataclass
class Bench:
    root: Path
    shape: Shape

    def __post_init__(self) -> None:
        self.folders = generate(self.shape, self.root)
        self.configure()

    def configure(self, **sections: object) -> None:
        """Start again from an empty store."""
        shutil.rmtree(self.root / "store", ignore_errors=True)
        models = {name: {"path": f"dumps/{name}/{{night}}"} for name in self.folders}
        (self.root / "nightfuse.yaml").write_text(yaml.safe_dump({"store": "store", "models": models, **sections}))

    def run(self, *arguments: str) -> Measured:
        return measure(*NIGHTFUSE, "run", "--night", NIGHT, *arguments, cwd=self.root)

    def release(self) -> Manifest:
        return find_release_in_table(Snapshot(Store(str(self.root / "store"))))

    def published(self) -> list[str]:
        return [str(self.root / "store/fused" / file.path) for file in self.release().files]

    def peer(self, name: str, ours: list[str]) -> Measured:
        """Run a peer, and stop unless its result agrees with ours, where those are given."""
        out = self.root / "peer"
        shutil.rmtree(out, ignore_errors=True)
        measured = measure(sys.executable, "-m", "benchmarks.peers", name, out, *self.folders.values())
        if ours and not measured.capped:
            require_agreement(name, ours, [f"{out}/*.parquet"])
        shutil.rmtree(out, ignore_errors=True)
        return measured


def require_agreement(name: str, ours: list[str], theirs: list[str]) -> None:
    """The same score at every rank, and for every document that both list.

    Peers add in any order, so their last digits, and with them the order within ties, may differ.
    """

    def differing(key: str, join: str) -> int:
        return duckdb.execute(f"""
            SELECT count(*) FROM read_parquet({ours}) a {join} JOIN read_parquet({theirs}) b USING (query_id, {key})
            WHERE NOT coalesce(abs(a.score - b.score) < 1e-12, false)
        """).fetchall()[0][0]

    if wrong := differing("rank", "FULL") + differing("doc_id", "INNER"):
        raise SystemExit(f"{name} and nightfuse disagree on {wrong:,} rows.")
