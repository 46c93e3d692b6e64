"""A test project in a folder, with helpers to write its config and dumps, run it, and read its table."""

import os
import shutil
import subprocess
import sys
from datetime import date

import polars
import yaml

import nightfuse
from nightfuse.internal.config import loading
from nightfuse.internal.operations.runs import run_night
from nightfuse.internal.stages.resolve_night import RunRequest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from tests.support import formats, oracle

NIGHT = date(2026, 1, 10)
TEXTS = {"queries": "queries.jsonl", "corpus": "corpus.jsonl"}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


class Project:
    def __init__(self, root, engines=None, engine="spark"):
        self.root, self.engines, self.engine = root, engines, engine
        self.file, self.store = root / "nightfuse.yaml", root / "store"
        self.configure()

    def configure(self, models=None, **sections):
        """Write the config. `models` maps each model's name to its settings, and defaults to the models a and b."""
        models = models or {"a": {}, "b": {}}
        paths = {name: {"path": f"dumps/{name}/{{night}}", **settings} for name, settings in models.items()}
        self.file.write_text(yaml.safe_dump({"store": "store", "models": paths, "engine": self.engine, **sections}))

    @property
    def config(self):
        return loading.load_config(self.file)

    def folder(self, model, night=NIGHT):
        return self.root / "dumps" / model / str(night)

    def put(self, model, files, night=NIGHT, marker=True):
        """Replace a model's dump with these files, and add `_SUCCESS` if `marker` is true."""
        shutil.rmtree(self.folder(model, night), ignore_errors=True)
        self.folder(model, night).mkdir(parents=True)
        write_files(self.folder(model, night), files | ({"_SUCCESS": ""} if marker else {}))

    def dump(self, model, run, night=NIGHT, marker=True):
        """Replace a model's dump with a Parquet file of `run`, which is `{query: {doc: rank}}`."""
        self.put(model, {"part-0.parquet": formats.parquet(formats.flat(run))}, night, marker)

    def fill(self, night=NIGHT, models="ab", **shape):
        """Write a random dump for each model, and return the runs. The same arguments give the same runs."""
        runs = {model: oracle.random_run(f"{model}{night}", **shape) for model in models}
        for model, run in runs.items():
            self.dump(model, run, night)
        return runs

    def write_texts(self, word="text", questions=None, docs=range(25)):
        """Write the questions and the corpus that the setting `texts=TEXTS` refers to."""
        questions = questions or {f"q{n}": f"What is {n}?" for n in range(20)}
        corpus = formats.jsonl([{"_id": f"d{n}", "text": f"{word} of d{n}"} for n in docs])
        queries = formats.jsonl([{"_id": query, "text": text} for query, text in questions.items()])
        write_files(self.root, {"corpus.jsonl": corpus, "queries.jsonl": queries})

    def run(self, night=NIGHT, **request):
        return run_night(self.config, RunRequest(**{"night": night, "no_wait": True} | request), self.engines)

    def command(self, *arguments, **environment):
        """Run the command line in a new process, with these extra environment variables."""
        return subprocess.run(
            [sys.executable, "-m", "nightfuse", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def rows(self, night=NIGHT):
        """Return a night's rows as Polars reads them from the Delta table, without nightfuse's reader."""
        return polars.read_delta(str(self.store / "fused")).filter(polars.col("night") == night).to_dicts()

    def published(self, night=NIGHT):
        """Return a night's rankings as Polars reads them from the Delta table."""
        return oracle.ranking_of(self.rows(night))

    @property
    def stored(self):
        return Store(self.config.store)

    def snapshot(self):
        return Snapshot(self.stored)

    def release(self, night=NIGHT):
        return self.snapshot().current_release(night)

    def served(self, night=None, queries=range(20)):
        """Return the rankings of these numbered queries, as nightfuse's reader serves them."""
        found = nightfuse.open(self.store, night).top_k_many([f"q{number}" for number in queries], k=1000)
        return {query: [(hit.doc_id, hit.score) for hit in hits] for query, hits in found.items()}

    def data_files(self):
        return {path for ending in ("night=*/*.parquet", "*.arrow") for path in self.store.rglob(ending)}
