"""`nightfuse doctor`, which tries everything that a first night needs and reports what to fix.

That covers the store (nightfuse's own folder), the models' dumps (their files of hits), Spark, the sinks (copies of the
rankings in systems such as PostgreSQL) and any remote models.

Each `_probe_*` function tries one thing. It returns a sentence that says what works, or raises an error that says what
to fix, and `_run_probe` turns either into a `Result`. Under Spark, some probes run on an executor, which may have other
files, packages and environment variables than the driver.

A probe must not change anything that is published, and no message may hold a secret.
"""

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
from nightfuse.extensions import Check
from nightfuse.internal import connections, files, sinks, user_code
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.config.endpoints import ChatModel, Encoder, Rerank
from nightfuse.internal.config.extensions import Extension
from nightfuse.internal.config.locations import fill_in_night
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import Alerts, Config, EvaluationSettings, Model
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.dumps.compaction.size_estimate import estimate_dump_size
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.models.embeddings import open_embedder
from nightfuse.internal.rerank import scoring
from nightfuse.internal.stages import webhook
from nightfuse.internal.store import probe, table_name
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts import text_files
from nightfuse.version import __version__

# Tonight's dumps may not exist yet, so those of the week before will do.
_EARLIER_NIGHTS = 7
# Spark waits for ever if the cluster has no room for an executor.
_EXECUTOR_TIMEOUT_SECONDS = 120
_SHARED_PATH_ADVICE = "Under a cluster, it must be in an object store, or mounted at the same path on every executor."


@dataclass(frozen=True)
class Result:
    """The outcome of one probe. Its fields are the keys that `--json` prints.

    Attributes:
        subject: What was tried, such as `store` or `dump e5`.
        is_fine: Whether it works.
        finding: One line that says what works, or what is wrong and how to fix it.
    """

    subject: str
    is_fine: bool
    finding: str


def examine(config: Config, night: date, only_this_night: bool, log_file: Path) -> Iterator[Result]:
    """Probe the store, the inputs, the engine, the sinks and the remote models that a config names.

    Args:
        config: The project's settings.
        night: The night whose dumps and texts are tried.
        only_this_night: Whether to try only `night`. Otherwise the 7 nights before it are tried too, newest first.
        log_file: The file for Spark's log.

    Yields:
        Each probe's result as soon as it is known. A probe is left out if one that it depends on has failed.
    """
    for prefix in config.connections:
        yield _run_probe(f"connection for {prefix}", _probe_connection, config, prefix)
    store_result = _run_probe("store", _probe_store, config)
    yield store_result

    earlier_nights = 0 if only_this_night else _EARLIER_NIGHTS
    nights = [night - timedelta(days=days) for days in range(earlier_nights + 1)]
    # The probes of the inputs add a file of each to this list, so that an executor can look for the same files.
    input_files: list[str] = []
    yield from _examine_inputs(config, nights, input_files)

    if config.engine == "local":
        yield Result("engine", is_fine=True, finding="The local engine needs neither Spark nor Java.")
        if config.rerank:
            yield _run_probe("rerank", _probe_reranker, config.rerank)
    else:
        yield from _examine_spark(config, input_files, store_result.is_fine, log_file)

    for name, extension in config.audit.custom.items():
        yield _run_probe(f"check {name}", _probe_check, extension)
    for configured in sinks.list_sinks(config):
        yield _run_probe(f"sink {configured.name}", _probe_sink, configured)
    yield from _examine_endpoints(config)
    if config.alerts.webhook_variable:
        yield _run_probe("alerts", _probe_variable, config.alerts.webhook_variable)
    if config.alerts.connection:
        yield _run_probe("alerts", _probe_webhook_connection, config.alerts)
    if config.serve.token_variable:
        yield _run_probe("serve", _probe_variable, config.serve.token_variable)


def _run_probe(subject: str, probe_function: Callable[..., str], *arguments: object) -> Result:
    """Call a probe with the arguments, and turn its sentence or its error into a `Result`."""
    try:
        return Result(subject, is_fine=True, finding=probe_function(*arguments))
    except (NightfuseError, OSError) as error:
        return Result(subject, is_fine=False, finding=" ".join(str(error).split()))


# The store and the inputs


def _probe_connection(config: Config, prefix: str) -> str:
    if not any(connections.is_under(location, prefix) for location in config.locations):
        raise NightfuseError(f"No address in the config is under {prefix}. Fix this key of `connections`.")
    return f"The connection {connections.get(config.connections[prefix]).id!r} exists."


def _probe_store(config: Config) -> str:
    store = table_name.open_store(config)
    live_night = Snapshot(store).live_night
    probe.try_commit(store)
    state = f"Its live night is {live_night}." if live_night else "Nothing is published yet."
    return f"{store.root} accepts commits. {state}"


def _examine_inputs(config: Config, nights: list[date], input_files: list[str]) -> Iterator[Result]:
    """Probe the dumps, the texts and the judgements. `nights` are the nights to look at, newest first."""
    night = nights[0]
    for name, model in config.models.items():
        is_in_use = (model.first_night or night) <= night <= (model.last_night or night)
        if is_in_use:
            yield _run_probe(f"dump {name}", _probe_dump, model, config.fusion, nights, input_files)
    for source in config.texts.configured:
        yield _run_probe(f"texts.{source.kind}", _probe_texts, source, nights, input_files)
    if config.evaluation:
        yield _run_probe("judgements", _probe_judgements, config.evaluation)


def _probe_dump(model: Model, fusion: Fusion, nights: list[date], input_files: list[str]) -> str:
    """Read a sample of a model's newest dump, and add one of its files to `input_files`."""
    for night in nights:
        path = model.path_for(night)
        read_options = model.read_options_for(night)
        listing = list_dump(path, read_options.where)
        if listing.files or (model.incremental and model.marker in listing.entries):
            break
    else:
        newest_path = model.path_for(nights[0])
        # A missing object-store bucket looks like a missing dump, but has a more helpful error of its own.
        files.require_bucket(newest_path)
        also_tried = f", nor for the {_EARLIER_NIGHTS} nights before" if len(nights) > 1 else ""
        raise NightfuseError(
            f"There is no dump at {newest_path}{also_tried}. Fix `path`, or name a night with --night."
        )

    dump_files = [file for file in listing.files if file.size]
    if not dump_files:
        if model.incremental and model.marker in listing.entries:
            return f"{path} can be read. It says that nothing has changed."
        raise NightfuseError(f"The files at {path} are empty.")
    input_files.append(dump_files[0].location)

    # Estimating the size reads a sample, and records in `evidence` what columns and order the sample has.
    evidence = DumpEvidence(read_options)
    rows = estimate_dump_size(dump_files, evidence).rows
    if listing.folder and model.marker and not files.exists(f"{path}/{model.marker}"):
        raise NightfuseError(f"{path} has no {model.marker}. Have its producer write one, or set `marker: null`.")
    # A large JSON file is not sampled, and then there is no layout to check.
    if evidence.layouts:
        evidence.decide_order()
        if fusion.method_info.needs_scores and model.weight and not evidence.layouts_with_scores:
            raise NightfuseError(f"{path} has no scores, which `method: {fusion.method}` needs.")
    return f"{path} can be read. Files: {len(dump_files):,}. Rows: about {rows:,}."


def _probe_texts(source: TextFiles, nights: list[date], input_files: list[str]) -> str:
    """Read one text from the first night that has files, and add its file to `input_files`."""
    locations = [fill_in_night(source.path, night) for night in nights]
    # If no location has files, the first one is tried anyway, so that the error names it.
    location = next((candidate for candidate in locations if list_dump(candidate).files), locations[0])
    file = text_files.find_text_files(location)[0]
    input_files.append(file.location)
    if next(text_files.read_text_file(source, file), None) is None:
        raise NightfuseError(f"{file.location} holds no text.")
    return f"{location} can be read."


def _probe_judgements(settings: EvaluationSettings) -> str:
    Evaluator.from_settings(settings)
    return "The judgements can be read."


# Spark


def _examine_spark(config: Config, input_files: list[str], is_store_fine: bool, log_file: Path) -> Iterator[Result]:
    """Probe Java, the master and then an executor, and stop at the first of them that fails."""
    # A Spark Connect client starts no JVM of its own.
    if not launch.is_connect(config.spark.master):
        java_result = _run_probe("Java", _probe_java)
        yield java_result
        if not java_result.is_fine:
            return

    with EngineProvider(config.spark, log_file, connections=config.table_connections) as engines:
        executor = _Executor(engines)
        master_result = _run_probe("master", executor.start_spark)
        yield master_result
        if not master_result.is_fine:
            return
        package_result = _run_probe("executor", executor.run, _probe_package)
        yield package_result
        if not package_result.is_fine:
            return
        if is_store_fine:
            yield _run_probe("store, from an executor", _probe_shared_store, executor, Store(config.store))
        if input_files:
            yield _run_probe("inputs, from an executor", executor.run, partial(_probe_input_files, input_files))
        if config.rerank:
            yield _run_probe("rerank, from an executor", _probe_reranker_on_executor, executor, config.rerank)


class _Executor:
    """Runs probes on a Spark executor, once `start_spark` has succeeded."""

    _engine: Engine

    def __init__(self, engines: EngineProvider) -> None:
        self._engines = engines

    def start_spark(self) -> str:
        """Start the smallest possible Spark application, which is itself the probe of the master."""
        spark = self._engines.spark
        available = resources.detect_spark_resources(spark.master, spark.conf)
        self._engine = self._engines.get(sizing.plan_sizing(sizing.Workload(decoded_bytes=0), available), "doctor")
        # In a Spark Connect address, the parameters after "/;" can hold a token.
        address = spark.master.partition("/;")[0]
        return f"Spark starts on {address}."

    def run(self, probe_function: Callable[[], str]) -> str:
        """Run a probe as a Spark task, and return its sentence or raise its error."""
        task = partial(_convert_os_errors, probe_function)
        # A job has no timeout of its own, so another thread waits for it. Only stopping Spark ends that wait.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self._engine.map, [task]).result(_EXECUTOR_TIMEOUT_SECONDS)[0]
            except KeyboardInterrupt:
                self._engines.stop(gently=False)
                raise
            except TimeoutError:
                self._engines.stop(gently=False)
        raise NightfuseError(
            f"No executor answered within {_EXECUTOR_TIMEOUT_SECONDS} seconds. Check that the cluster has free cores "
            f"and memory, and that it can reach this machine. See {self._engines.log_file}."
        )


def _convert_os_errors(probe_function: Callable[[], str]) -> str:
    """Call a probe, and raise an `OSError` as a `NightfuseError`, since Spark would retry it and bury its message."""
    try:
        return probe_function()
    except OSError as error:
        raise NightfuseError(str(error)) from None


def _probe_java() -> str:
    launch.find_spark_home()
    launch.require_java()
    return "Java's version suits Spark."


def _probe_package() -> str:
    """Describe the executor's installation. The engine itself refuses to run a task under another version."""
    return f"The executor has nightfuse {__version__}, in {sys.executable}."


def _probe_shared_store(executor: _Executor, store: Store) -> str:
    """Write a file on the driver, and have an executor look for it, to show that both have the same store."""
    folder = store.new_probe_folder()
    driver_file = f"{folder}/driver"
    try:
        store.write(driver_file, b"probe")
        return executor.run(partial(_probe_store_on_executor, store, driver_file))
    finally:
        with suppress(OSError):
            store.delete(folder)


def _probe_store_on_executor(store: Store, driver_file: str) -> str:
    if not store.exists(driver_file):
        raise NightfuseError(
            f"The executor does not see what the driver has written to {store.root}. {_SHARED_PATH_ADVICE}"
        )
    probe.try_commit(store)
    return "The executor sees the driver's files, and can commit."


def _probe_input_files(locations: list[str]) -> str:
    for location in locations:
        if not files.exists(location):
            raise NightfuseError(f"The executor does not see {location}. {_SHARED_PATH_ADVICE}")
    return "The executor sees the dumps and the texts."


# Checks, sinks, models and secrets


def _probe_check(extension: Extension) -> str:
    user_code.create_instance(extension, Check)
    return f"{extension.use} can be imported, and accepts its options."


def _probe_sink(configured: sinks.ConfiguredSink) -> str:
    with configured.open() as sink:
        sink.probe()
    return "The sink can be reached and used."


def _examine_endpoints(config: Config) -> Iterator[Result]:
    """Send one small request to each remote encoder and chat model."""
    for name, model in config.models.items():
        if model.encoder and model.encoder.endpoint:
            yield _run_probe(f"encoder {name}", _probe_encoder, model.encoder)
    if config.ask:
        yield _run_probe("ask", _probe_chat_model, config.ask)
    if config.judge:
        yield _run_probe("judge", _probe_chat_model, config.judge)


def _probe_reranker(settings: Rerank) -> str:
    with scoring.open_scorer(settings) as scorer:
        (score_or_failure,) = scorer([("What colour is the sky?", "The sky is blue.")])
    if isinstance(score_or_failure, str):
        raise NightfuseError(score_or_failure)
    return "The reranker scores a question and a text."


def _probe_reranker_on_executor(executor: _Executor, settings: Rerank) -> str:
    return executor.run(partial(_probe_reranker, scoring.pack_for_executors(settings)))


def _probe_encoder(encoder: Encoder) -> str:
    with open_embedder(encoder) as embedder:
        embedder.embed_texts(["A text."], are_queries=False)
    return "The encoder embeds a text."


def _probe_chat_model(settings: ChatModel) -> str:
    from nightfuse.internal.models.chat import complete_chat
    from nightfuse.internal.models.endpoint import Endpoint

    with Endpoint(settings) as endpoint:
        complete_chat(endpoint, "Reply with one word.", "Ready?")
    return "The chat model answers."


def _probe_webhook_connection(alerts: Alerts) -> str:
    webhook.find_address(alerts)
    return f"The connection {alerts.connection!r} holds an address."


def _probe_variable(name: str) -> str:
    if not os.environ.get(name, "").strip():
        raise NightfuseError(f"Set the environment variable {name}.")
    return f"{name} is set."
