"""The suite that compares an incremental night with the full night that gives the same rankings."""

import resource
import shutil
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks import Table
from benchmarks.measure import ROUNDS, measure
from benchmarks.night import NIGHT, Shape, append_as_text
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject

_NEXT_NIGHT = str(date.fromisoformat(NIGHT) + timedelta(days=1))
# The queries whose number ends in these digits change, which is one in a hundred.
_CHANGED_ENDING = "07"


def time_incremental_night(root: Path, shape: Shape) -> Table:
    """Time a night on which 1% of the queries have changed, from full dumps and from incremental ones."""
    project = BenchProject(root / "night", shape)
    yield [f"{shape.rows:,} rows", "Full, seconds", "Incremental", "Share", "Full, CPU seconds", "Incremental", "Share"]
    for file_format, engine in (("parquet", "local"), ("trec", "local"), ("parquet", "spark")):
        full_seconds, full_cpu_seconds, full_id = _time_next_night(project, "full", file_format, engine)
        seconds, cpu_seconds, release_id = _time_next_night(project, "incremental", file_format, engine)
        if release_id != full_id:
            raise SystemExit("The incremental night did not give the release of the full one.")
        yield [
            f"`{file_format}`, `engine: {engine}`",
            *_format_comparison(full_seconds, seconds),
            # The command does not wait for Spark's processes, so their CPU time cannot be counted.
            *(_format_comparison(full_cpu_seconds, cpu_seconds) if engine == "local" else ["", "", ""]),
        ]


def _format_comparison(full: float, incremental: float) -> list[str]:
    return [f"{full:.1f}", f"{incremental:.1f}", f"{incremental / full:.0%}"]


def _write_dumps(project: BenchProject, kind: str, file_format: str) -> None:
    """Write two nights to a folder named `kind`. On the second, each changed list has lost its last hit."""
    shutil.rmtree(project.root / kind, ignore_errors=True)
    for model, generated_folder in project.dump_folders.items():
        first_folder, next_folder = (project.root / kind / model / night for night in (NIGHT, _NEXT_NIGHT))
        first_folder.mkdir(parents=True)
        next_folder.mkdir()
        changes = []
        for file in sorted(generated_folder.glob("*.parquet")):
            rows = pq.read_table(file)
            _write_file(rows, first_folder / file.stem, file_format)
            is_changed = pc.ends_with(pc.field("query_id"), _CHANGED_ENDING)
            rows = rows.filter(~is_changed | (pc.field("rank") < project.shape.hits))
            if kind == "full":
                _write_file(rows, next_folder / file.stem, file_format)
            else:
                changes.append(rows.filter(is_changed))
        if changes:
            _write_file(pa.concat_tables(changes), next_folder / "changes", file_format)
        (first_folder / "_SUCCESS").touch()
        (next_folder / "_SUCCESS").touch()


def _write_file(rows: pa.Table, stem: Path, file_format: str) -> None:
    path = stem.with_suffix(f".{file_format}")
    if file_format == "parquet":
        pq.write_table(rows, path)
    else:
        append_as_text(rows, path, file_format)


def _time_next_night(project: BenchProject, kind: str, file_format: str, engine: str) -> tuple[float, float, str]:
    """Return the median seconds and CPU seconds of the second night, and the id of its release."""
    _write_dumps(project, kind, file_format)
    models = {
        name: {"path": f"{kind}/{name}/{{night}}", "incremental": kind == "incremental"}
        for name in project.dump_folders
    }
    project.reset()
    project.config_path.write_text(yaml.safe_dump({"store": "store", "engine": engine, "models": models}))
    project.measure_run("--engine", "local")
    first_night = project.root / "first-night"
    shutil.rmtree(first_night, ignore_errors=True)
    project.store_path.rename(first_night)

    seconds = []
    cpu_seconds = []
    for _ in range(ROUNDS):
        shutil.rmtree(project.store_path, ignore_errors=True)
        shutil.copytree(first_night, project.store_path)
        cpu_before = _read_cpu_seconds_of_children()
        seconds.append(measure(*NIGHTFUSE_COMMAND, "run", "--night", _NEXT_NIGHT, cwd=project.root).seconds)
        cpu_seconds.append(_read_cpu_seconds_of_children() - cpu_before)
    shutil.rmtree(first_night)
    shutil.rmtree(project.root / kind)
    return median(seconds), median(cpu_seconds), project.read_manifest().release_id


def _read_cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
