"""A nightfuse project around a generated night, on which the suites run nightfuse and its peers.

The project's folder holds the config `nightfuse.yaml`, the dumps in `dumps/` and the store in `store/`.
"""

import shutil
import sys
from pathlib import Path

import yaml

from benchmarks.measure import Measurement, measure
from benchmarks.night import NIGHT, Shape, generate
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import find_release_in_table
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

NIGHTFUSE_COMMAND = (sys.executable, "-m", "nightfuse")


class BenchProject:
    """A folder with one night's dumps, a config and a store that starts out empty.

    Attributes:
        root: The project's folder. Dumps of the same shape that are already in it are used again.
        shape: The size and layout of the night.
        config_path: The config file, which `reset` writes.
        store_path: The store's folder.
        dump_folders: The folder of each model's dump, by the model's name.
    """

    def __init__(self, root: Path, shape: Shape) -> None:
        self.root = root
        self.shape = shape
        self.config_path = root / "nightfuse.yaml"
        self.store_path = root / "store"
        self.dump_folders = generate(shape, root)
        self.reset()

    def reset(self, **settings: object) -> None:
        """Delete the store, and write a new config that has the night's models and these top-level settings."""
        shutil.rmtree(self.store_path, ignore_errors=True)
        models = {name: {"path": f"dumps/{name}/{{night}}"} for name in self.dump_folders}
        self.config_path.write_text(yaml.safe_dump({"store": "store", "models": models, **settings}))

    def measure_run(self, *arguments: str) -> Measurement:
        """Measure `nightfuse run` on the night, with these extra command-line arguments."""
        return measure(*NIGHTFUSE_COMMAND, "run", "--night", NIGHT, *arguments, cwd=self.root)

    def open_snapshot(self) -> Snapshot:
        """Open the latest version of the store's table."""
        return Snapshot(Store(str(self.store_path)))

    def read_manifest(self) -> Manifest:
        """Return the manifest of the live release."""
        return find_release_in_table(self.open_snapshot())

    def list_published_files(self) -> list[str]:
        """Return the paths of the Parquet files that hold the live release's rows."""
        return [str(self.store_path / "fused" / file.path) for file in self.read_manifest().files]
