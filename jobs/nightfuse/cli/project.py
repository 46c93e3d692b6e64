"""`nightfuse demo` and `nightfuse init`."""

import shlex
import shutil
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument

from nightfuse.cli import options, output, read, serve
from nightfuse.errors import NightfuseError

_STARTER = """\
# Relative paths start from this file. docs/configuration.md lists every setting.
store: warehouse                  # or s3://bucket/prefix

models:                           # a folder, file or glob for each; a folder is complete once it has _SUCCESS
  minilm: {path: "dumps/minilm/{night}"}
  e5: {path: "dumps/e5/{night}", weight: 1}

fusion: {method: rrf, k: 60, top_k: 100, score_details: false}
schedule: {cron: "0 2 * * *", timezone: UTC}
engine: spark                     # or local, which needs no Java
spark: {master: "local[*]"}       # memory and buckets are sized from the data

# evaluation: {qrels: qrels.tsv}                          # says each night whether fusion helps
# texts: {queries: queries.jsonl, corpus: corpus.jsonl}   # for reranking and RAG
# rerank: {method: keyword, top_n: 20}
"""


def init(config: options.ConfigFile = None) -> None:
    """Write a starter config."""
    path = config or Path("nightfuse.yaml")
    if path.exists():
        raise NightfuseError(f"{path} exists, and is left as it is. Name another file with -c.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_STARTER)
    output.line(f"Wrote {path}. Point its models at your dumps, then try `nightfuse check` and `nightfuse run`.")


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Write a sample project, run the real DAG on it and show the result."""
    from nightfuse.cli import sample
    from nightfuse.internal.engine.spark import launch
    from nightfuse.internal.store.records import now
    from nightfuse_airflow.local import LocalAirflow

    LocalAirflow.require_installed()
    launch.require_java()
    night = now().date()
    config = sample.write(folder, night)
    output.say(f"Wrote three models' sample dumps for three nights to {folder / 'dumps'}")
    with output.progress("Airflow"):
        LocalAirflow(config).run_once({"night": str(night)})

    output.line()
    read.show(sample.QUERY, 5, str(night), config)
    command = (
        "nightfuse" if shutil.which("nightfuse") else shlex.quote(str(Path(sys.executable).with_name("nightfuse")))
    )
    output.line(f"\nThe Delta table is {options.store_of(config).table}\n\nTry next:")
    output.line(f"  cd {shlex.quote(str(folder))}")
    for arguments, purpose in {
        f"explain {sample.QUERY}": "why each hit stands where it does",
        "evaluate": "whether fusion beats the best model",
        "check": "how each dump was read",
        "run --weight e5=2": "publish again with other weights",
        "diff": "what that changed",
        f"backfill --from {night - timedelta(days=2)} --to {night}": "the earlier nights",
        "airflow up": "Airflow's UI, with the DAG",
    }.items():
        output.line(f"  {command} {arguments:44} # {purpose}")
    output.line(f"\nTo serve the table, run this there, and the second line in another terminal:\n  {command} serve")
    output.line(f"  curl 'http://127.0.0.1:{serve.PORT}/v1/top_k?question=how+do+i+reset+my+password&k=3&texts=true'")
