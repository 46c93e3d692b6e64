"""The commands for getting started: `demo`, `init`, `doctor` and `warm`."""

import shlex
import shutil
import sys
from datetime import date, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nightfuse.cli import options, output, read
from nightfuse.errors import NightfuseError

_STARTER_CONFIG = """\
# Relative paths start from this file's folder. Every setting is described in docs/reference/settings.md.

# nightfuse keeps the fused table and its own records here. An address such as s3://bucket/prefix works too.
store: warehouse

# Each model is one retriever. Its path is a folder, file or glob, in which {night} stands for a date such as
# 2026-12-30. A folder counts as complete once it has a _SUCCESS file. A higher weight makes a model count more.
models:
  minilm: {path: "dumps/minilm/{night}"}
  e5: {path: "dumps/e5/{night}", weight: 1}

# Reciprocal Rank Fusion gives a hit weight / (k + rank) from each model, and top_k hits are kept for each query.
# With score_details, the table also records what each model contributed.
fusion: {method: rrf, k: 60, top_k: 100, score_details: false}

# Airflow starts a run at these times.
schedule: {cron: "0 2 * * *", timezone: UTC}

# The engine is spark or local. The local engine runs on one machine, and needs no Java.
engine: spark

# Spark's memory and the number of its tasks are chosen from the size of the dumps.
spark: {master: "local[*]"}

# With relevance judgements, every run reports whether fusion beats the best single model.
# evaluation: {qrels: qrels.tsv}

# The texts of the questions and the documents are needed for reranking and for serving passages.
# texts: {queries: queries.jsonl, corpus: corpus.jsonl}

# A reranker reorders the first top_n hits of each fused ranking.
# rerank: {method: keyword, top_n: 20}
"""


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="A new or empty folder for the project.")] = Path("demo"),
) -> None:
    """Write a sample project, publish a night and show the result.

    The project has three simulated retrievers, with dumps for three nights. The newest night goes through the real
    Airflow DAG on Spark, so this needs Airflow and Java. At the end, it suggests commands to try next.
    """
    from nightfuse.internal.engine.spark import launch
    from nightfuse.internal.operations.demo import NIGHT_COUNT, SAMPLE_QUERY_ID, write_sample_project
    from nightfuse.internal.store.records import now
    from nightfuse.internal.store.table_name import open_store
    from nightfuse_airflow.local import LocalAirflow

    LocalAirflow.require_installed()
    launch.require_java()
    night = now().date()
    config = write_sample_project(folder, night)
    output.print_message(f"Wrote three models' sample dumps for three nights to {folder / 'dumps'}")
    with output.show_progress("Running the DAG"):
        LocalAirflow(config).run_once({"night": str(night)})

    output.print_line()
    read.show(SAMPLE_QUERY_ID, top_k=5, night=str(night), config=config)
    output.print_line(f"\nThe Delta table is {open_store(options.load_project(config).config).table}")
    _print_next_steps(folder, SAMPLE_QUERY_ID, night - timedelta(days=NIGHT_COUNT - 1), night)


def _print_next_steps(folder: Path, query_id: str, first_night: date, last_night: date) -> None:
    program = "nightfuse"
    if not shutil.which(program):  # The virtual environment is not activated.
        program = shlex.quote(str(Path(sys.executable).with_name(program)))
    purpose_by_arguments = {
        f"explain {query_id}": "See why each hit has its rank.",
        "evaluate": "See whether fusion beats the best model.",
        "check": "See how each dump was read.",
        "run --weight e5=2": "Publish again with other weights.",
        "diff": "See what that changed.",
        f"backfill --from {first_night} --to {last_night}": "Publish the earlier nights.",
        "airflow up": "Open the DAG in Airflow's UI.",
    }
    output.print_line("\nTry these next:")
    output.print_line(f"  cd {shlex.quote(str(folder))}")
    for arguments, purpose in purpose_by_arguments.items():
        output.print_line(f"  {program} {arguments:44} # {purpose}")

    url = f"http://127.0.0.1:{read.DEFAULT_PORT}/v1/top_k?question=how+do+i+reset+my+password&k=3&texts=true"
    output.print_line("\nTo serve the table, run the first line in that folder, and the second in another terminal:")
    output.print_line(f"  {program} serve")
    output.print_line(f"  curl '{url}'")


def init(
    config: Annotated[
        Path | None,
        Option("--config", "-c", metavar="FILE", help="The file to write. The default is `./nightfuse.yaml`."),
    ] = None,
) -> None:
    """Write a starter config.

    The config has a comment on each of its settings. Edit its `models` so that they point at your dumps. An existing
    file is never overwritten.
    """
    path = config or Path("nightfuse.yaml")
    if path.exists():
        raise NightfuseError(f"{path} exists, and is left as it is. Name another file with -c.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_STARTER_CONFIG)
    output.print_line(f"Wrote {path}. Point its models at your dumps, then try `nightfuse check` and `nightfuse run`.")


def doctor(
    night: Annotated[
        str | None,
        Option(
            metavar="YYYY-MM-DD",
            help="The night whose dumps to try. The default is each model's newest dump of the last week.",
        ),
    ] = None,
    master: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The Spark master to try, such as the one in your Airflow connection. The default is the config's "
            "`spark.master`.",
        ),
    ] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Test everything that a run needs, and say what to fix.

    This tries the store, the dumps, Java and Spark, and any texts, judgements, sinks (such as PostgreSQL) and model
    endpoints in the config. It publishes nothing. The exit code is 1 if anything has to be fixed.
    """
    from nightfuse.internal.config import loading
    from nightfuse.internal.doctor import examine
    from nightfuse.internal.store.records import now

    settings = loading.load_config(config)
    if master:
        settings = settings.model_copy(update={"spark": settings.spark.model_copy(update={"master": master})})
    newest_night = loading.parse_night(night) if night else settings.schedule.night_at(now())
    project_folder = loading.find_config(config).parent
    loading.create_work_folder(project_folder)

    results = []
    with output.silence_logger("nightfuse.spark"):
        # Each result is printed as it arrives, because starting Spark takes a while.
        for result in examine(
            settings, newest_night, only_this_night=bool(night), log_file=loading.new_spark_log_path(project_folder)
        ):
            results.append(result)
            if not json:
                label = "ok" if result.is_fine else "FIX"
                output.print_line(f"{label:4}  {result.subject}: {result.finding}")
    if json:
        output.print_json(results)
    if not all(result.is_fine for result in results):
        raise Exit(1)


def warm(
    spark: Annotated[
        bool, Option(help="Also save an archive of Spark's Java classes, with which a local Spark starts faster.")
    ] = True,
) -> None:
    """Make later runs on this machine start sooner.

    This compiles nightfuse's inner loops and caches the result, which the first run would otherwise have to wait for.
    Run it once after installing or upgrading, for example while you build a container image.
    """
    from nightfuse.internal.engine import warm_up
    from nightfuse.internal.operations import writers

    warm_up.compile_loops()
    writers.compile_loops()
    output.print_line("The inner loops are compiled.")
    if spark and find_spec("pyspark"):
        output.print_line(f"Wrote the archive of Spark's classes to {warm_up.archive_jvm_classes()}")
