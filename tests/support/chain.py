"""A project whose models are incremental, and helpers to deliver its nights. Nights are numbered from 0."""

from datetime import timedelta

import nightfuse
from tests.support import formats, oracle
from tests.support.project import NIGHT, write_files


def night(number):
    return NIGHT + timedelta(number)


def ranked(*docs):
    return {doc: rank for rank, doc in enumerate(docs, 1)}


class Chain:
    def __init__(self, project):
        self.project = project
        self.configure()

    @property
    def api(self):
        return nightfuse.Project(self.project.file)

    def configure(self, a=None, b=None, **sections):
        models = {"a": {"incremental": True, **(a or {})}, "b": {"incremental": True, **(b or {})}}
        self.project.configure(models, **sections)

    def deliver(self, number, runs, full=False):
        """Write each model's dump. A model that `runs` does not have gets a folder with nothing but the marker."""
        for model in "ab":
            files = {"hits.parquet": formats.parquet(formats.flat(runs[model]))} if runs.get(model) else {}
            self.project.put(model, files | ({"_FULL": ""} if full else {}), night(number))

    def run(self, number, **request):
        return self.project.run(night(number), **request)

    def publish(self, number, runs, full=False, **request):
        self.deliver(number, runs, full)
        assert self.run(number, **request).published

    def start(self, **shape):
        """Publish night 0 from full dumps, and return them."""
        runs = {model: oracle.random_run(model, **shape) for model in "ab"}
        self.publish(0, runs)
        return runs

    def published(self, number):
        return self.project.published(night(number))

    def release(self, number):
        return self.project.release(night(number))

    def write_questions(self, questions, name="queries.jsonl"):
        records = [{"_id": query, "text": text} for query, text in questions.items()]
        write_files(self.project.root, {name: formats.jsonl(records)})

    def write_corpus(self, docs, name="corpus.jsonl"):
        write_files(self.project.root, {name: formats.jsonl([{"_id": doc, "text": f"About {doc}"} for doc in docs])})


def overlay(runs, *changes):
    """Return the full dumps that are equivalent to `runs` followed by some incremental dumps."""
    for change in changes:
        runs = {model: run | change.get(model, {}) for model, run in runs.items()}
    return runs
