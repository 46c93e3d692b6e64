"""Try what a first night needs. Nothing that is published changes, and no message holds a secret."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from nightfuse.errors import NightfuseError
from nightfuse.internal import files, sinks
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.config.endpoints import ChatModel, Encoder, Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import Config, EvaluationSettings, Model
from nightfuse.internal.dumps.compaction.size_estimate import estimate_dump_size
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.models.embeddings import open_embedder
from nightfuse.internal.rerank import scoring
from nightfuse.internal.store import probe, table_name
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files
from nightfuse.version import __version__

_NIGHTS_BACK, _EXECUTOR_SECONDS = 7, 120
_SHARED = "Under a cluster, it must be in an object store, or mounted at the same path on every executor."


@dataclass(frozen=True)
class Result:
    subject: str
    is_fine: bool
    finding: str


def _tried(subject: str, attempt: Callable[..., str], *arguments: object) -> Result:
    try:
        return Result(subject, True, attempt(*arguments))
    except (NightfuseError, OSError) as error:
        return Result(subject, False, " ".join(str(error).split()))


def examine(config: Config, night: date, is_exact: bool, log_file: Path) -> Iterator[Result]:
    """Unless `is_exact`, each dump is looked for in the week up to `night`."""
    yield (store := _tried("store", _store, config))
    nights = [night - timedelta(days=days) for days in range(1 if is_exact else _NIGHTS_BACK + 1)]
    found: dict[str, None] = {}
    for name, model in config.models.items():
        if (model.first_night or night) <= night <= (model.last_night or night):
            yield _tried(f"dump {name}", _dump, model, config.fusion, nights, found)
    for kind in (kind for kind, location in config.texts if location):
        yield _tried(f"texts.{kind}", _texts, [getattr(config.texts.for_night(each), kind) for each in nights], found)
    if config.evaluation:
        yield _tried("judgements", _judgements, config.evaluation)
    yield from _engine(config, list(found), store.is_fine, log_file)
    for kind in config.sinks.configured:
        yield _tried(f"sink {kind}", _sink, kind, config)
    for name, model in config.models.items():
        if model.encoder and model.encoder.endpoint:
            yield _tried(f"encoder {name}", _encoder, model.encoder)
    for subject, settings in {"ask": config.ask, "judge": config.judge}.items():
        if settings:
            yield _tried(subject, _chat, settings)
    for subject, variable in {"alerts": config.alerts.webhook_variable, "serve": config.serve.token_variable}.items():
        if variable:
            is_set = bool(os.environ.get(variable, "").strip())
            yield Result(
                subject, is_set, f"{variable} is set." if is_set else f"Set the environment variable {variable}."
            )


def _store(config: Config) -> str:
    store = table_name.open_store(config)
    live = Snapshot(store).live_night
    probe.try_commit(store)
    return f"{store.root} takes commits. " + (f"Its live night is {live}." if live else "Nothing is published yet.")


def _dump(model: Model, fusion: Fusion, nights: list[date], found: dict[str, None]) -> str:
    for night in nights:
        path, evidence = model.path_for(night), DumpEvidence(model.read_options_for(night))
        listing = list_dump(path, evidence.read_options.where)
        if not listing.files:
            continue
        if not (dump := [file for file in listing.files if file.size]):
            raise NightfuseError(f"The files at {path} are empty.")
        found[dump[0].location] = None
        rows = estimate_dump_size(dump, evidence).rows
        if listing.folder and model.marker and not files.exists(f"{path}/{model.marker}"):
            raise NightfuseError(f"{path} has no {model.marker}. Have its producer write one, or set `marker: null`.")
        if evidence.layouts:  # large JSON is not sampled
            evidence.decide_order()
            if fusion.method_info.needs_scores and model.weight and not evidence.layouts_with_scores:
                raise NightfuseError(f"{path} has no scores, which `method: {fusion.method}` needs.")
        return f"{path} can be read. Files: {len(dump):,}. Rows: about {rows:,}."
    files.require_bucket(model.path_for(nights[0]))
    earlier = f", nor for the {_NIGHTS_BACK} nights before" * (len(nights) > 1)
    raise NightfuseError(f"There is no dump at {model.path_for(nights[0])}{earlier}. Mend `path`, or name a night.")


def _texts(locations: list[str], found: dict[str, None]) -> str:
    location = next((each for each in locations if list_dump(each).files), locations[0])
    file = text_files.find_text_files(location)[0]
    found[file.location] = None
    if next(text_files.read_text_file(file), None) is None:
        raise NightfuseError(f"{file.location} holds no text.")
    return f"{location} can be read."


def _judgements(settings: EvaluationSettings) -> str:
    Evaluator.from_settings(settings)
    return "They can be read."


def _engine(config: Config, inputs: list[str], has_store: bool, log_file: Path) -> Iterator[Result]:
    master = config.spark.master
    if config.engine == "local":
        yield Result("engine", True, "The local engine needs neither Spark nor Java.")
        yield from [_tried("rerank", _reranker, config.rerank)] if config.rerank else []
        return
    if not launch.is_connect(master):
        yield (java := _tried("Java", _java))
        if not java.is_fine:
            return
    with EngineProvider(config.spark, log_file) as engines:
        started: list[Engine] = []
        yield _tried("master", _master, engines, started)
        for engine in started:
            yield (package := _tried("executor", _on_executor, engines, engine, _package))
            if not package.is_fine:
                return
            if has_store:
                yield _tried("store, from an executor", _shared_store, engines, engine, Store(config.store))
            if inputs:
                yield _tried("inputs, from an executor", _on_executor, engines, engine, partial(_sees, inputs))
            if config.rerank:
                yield _tried(
                    "rerank, from an executor", _on_executor, engines, engine, partial(_reranker, config.rerank)
                )


def _java() -> str:
    launch.find_spark_home()
    launch.require_java()
    return "It is version 17 or later."


def _master(engines: EngineProvider, started: list[Engine]) -> str:
    spark = engines.spark
    started.append(
        engines.get(
            sizing.plan_sizing(sizing.Workload(0), resources.detect_spark_resources(spark.master, spark.conf)), "doctor"
        )
    )
    return f"Spark starts on {spark.master.partition('/;')[0]}."


def _on_executor(engines: EngineProvider, engine: Engine, task: Callable[[], str]) -> str:
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(engine.map, [partial(_told, task)]).result(_EXECUTOR_SECONDS)[0]
        except (TimeoutError, KeyboardInterrupt) as error:
            engines.stop(gently=False)
            if isinstance(error, KeyboardInterrupt):
                raise
    raise NightfuseError(
        f"No executor answered within {_EXECUTOR_SECONDS} seconds. Has the cluster free cores and memory, and can it "
        f"reach this machine? See {engines.log_file}."
    )


def _told(task: Callable[[], str]) -> str:
    try:
        return task()
    except OSError as error:  # Spark would try again, and then bury it
        raise NightfuseError(str(error)) from None


def _package() -> str:
    return f"It has nightfuse {__version__}, in {sys.executable}."


def _shared_store(engines: EngineProvider, engine: Engine, store: Store) -> str:
    folder = store.new_probe_folder()
    try:
        store.write(f"{folder}/driver", b"probe")
        return _on_executor(engines, engine, partial(_commits, store, f"{folder}/driver"))
    finally:
        with suppress(OSError):
            store.delete(folder)


def _commits(store: Store, drivers_file: str) -> str:
    if not store.exists(drivers_file):
        raise NightfuseError(f"It does not see what the driver has written to {store.root}. {_SHARED}")
    probe.try_commit(store)
    return "It sees the driver's files, and can commit."


def _sees(locations: list[str]) -> str:
    for location in locations:
        if not files.exists(location):
            raise NightfuseError(f"It does not see {location}. {_SHARED}")
    return "It sees the dumps and the texts."


def _sink(kind: str, config: Config) -> str:
    with sinks.opened(kind, config) as sink:
        sink.probe()
    return "It can be reached, and tables can be made there."


def _reranker(settings: Rerank) -> str:
    with scoring.open_scorer(settings) as scorer:
        (score,) = scorer([("What colour is the sky?", "The sky is blue.")])
    if isinstance(score, str):
        raise NightfuseError(score)
    return "It scores a pair."


def _encoder(encoder: Encoder) -> str:
    with open_embedder(encoder) as model:
        model.embed_texts(["A text."], are_queries=False)
    return "It embeds a text."


def _chat(settings: ChatModel) -> str:
    from nightfuse.internal.models.chat import complete_chat
    from nightfuse.internal.models.endpoint import Endpoint

    with Endpoint(settings) as endpoint:
        complete_chat(endpoint, "Reply with one word.", "Ready?")
    return "It answers."
