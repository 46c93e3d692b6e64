"""`Project`, the object through which programs, the command line and Airflow work with one table.

Each method imports what it needs when it is called. That keeps Airflow's parsing of the DAG fast, and a quick command
does not pay for loading the whole pipeline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from nightfuse.errors import NightfuseError
from nightfuse.internal.config import loading
from nightfuse.internal.config.keywords import EvaluationKeywords
from nightfuse.internal.config.schema import Config, EngineName, Retention

if TYPE_CHECKING:
    from nightfuse import results
    from nightfuse.internal.engine.provider import EngineProvider
    from nightfuse.internal.operations.evaluation_inputs import QrelsInput
    from nightfuse.internal.store.store import Store
    from nightfuse.internal.store.table import Snapshot
    from nightfuse.night_run import NightRun
    from nightfuse.reader import Reader


class Project:
    """One config, and the table that it publishes.

    No method prints or exits. Progress goes to the logger `nightfuse`, and a failure raises a `NightfuseError` whose
    message says what to do. A night may be given as a `date` or as text in the form `YYYY-MM-DD`.

    Args:
        config: The path of a config file, or a dict with the same settings. Relative paths in a dict start from the
            working directory. The default is the file that `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.
        on_progress: A function that long operations call with the number of steps done and the total number of steps.

    Attributes:
        config: The validated settings, with every path made absolute.

    Raises:
        NightfuseError: The config is missing or invalid.

    Example:
        >>> project = nightfuse.Project("nightfuse.yaml")
        >>> project.run("2026-12-30", weights={"e5": 2}).published
        True
        >>> [hit.doc_id for hit in project.reader().top_k("q1")]
        ['d2', 'd1', 'd3']
        >>> project.block(["d1"], reason="Ticket 4711").removed
        {'d1'}
        >>> [hit.doc_id for hit in project.reader().top_k("q1")]
        ['d2', 'd3']
    """

    config: Config

    def __init__(
        self,
        config: str | PathLike[str] | Mapping[str, Any] | None = None,
        *,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        if isinstance(config, Mapping):
            self._folder = Path.cwd()
            self.config = loading.parse_config(config, self._folder, "The config")
        else:
            path = loading.find_config(config)
            self._folder = path.parent
            self.config = loading.load_config(path)
        self._on_progress = on_progress or _ignore_progress

    # Publishing

    def run(
        self,
        night: date | str | None = None,
        *,
        weights: Mapping[str, float] | None = None,
        k: float | None = None,
        top_k: int | None = None,
        dry_run: bool = False,
        skip_audit: bool | str = False,
        republish: bool = False,
        skip_rerank: bool = False,
        no_wait: bool = False,
        engine: EngineName | None = None,
    ) -> results.RunResult:
        """Fuse, audit and publish one night, and bring the sinks (such as PostgreSQL) up to date.

        A night that is already up to date is left as it is, so it is safe to call this again.

        Args:
            night: The night to publish. The default is tonight, in the schedule's time zone.
            weights: Weights by model name, which replace the config's for this run.
            k: The constant of Reciprocal Rank Fusion for this run.
            top_k: How many hits to keep for each query in this run.
            dry_run: Fuse and audit the night, but publish nothing.
            skip_audit: Publish the release even if it fails a check, and mark it as forced. Pass the reason, such as
                "new version of e5", or True to give none.
            republish: Publish the release even if it was rolled back, or was changed by another writer.
            skip_rerank: Publish the fused order, without the configured reranker.
            no_wait: Do not wait to see whether a dump without a `_SUCCESS` marker is still changing.
            engine: `"spark"` or `"local"`, in place of the config's engine.

        Returns:
            What the run did, and the id of its release.

        Raises:
            HeldError: The audit held the release. The error's `findings` say why.
            DumpError: The dump of a required model is missing or invalid.
            SinkError: The night is published, but a sink is behind. The error's `result` is the run's result.

        Example:
            >>> project = nightfuse.Project("nightfuse.yaml")
            >>> print(project.run("2026-12-30", top_k=2).state)
            published
            >>> print(project.run("2026-12-30", top_k=2).state)
            up to date
        """
        from nightfuse.internal.operations import runs, sync

        request = runs.parse_request(
            "run",
            night=night,
            weights=weights,
            k=k,
            top_k=top_k,
            dry_run=dry_run,
            skip_audit=skip_audit,
            republish=republish,
            skip_rerank=skip_rerank,
            no_wait=no_wait,
            engine=engine,
        )
        with self._engines(engine) as engines:
            result = runs.run_night(self.config, request, engines, is_last=True)
        if not dry_run:
            sync.sync_after(self.config, result)
        return result

    def backfill(
        self,
        first: date | str,
        last: date | str,
        *,
        plan: bool = False,
        weights: Mapping[str, float] | None = None,
        k: float | None = None,
        top_k: int | None = None,
        skip_audit: bool | str = False,
        republish: bool = False,
        skip_rerank: bool = False,
        no_wait: bool = False,
        engine: EngineName | None = None,
    ) -> list[results.RunResult]:
        """Run a range of nights, oldest first. A night that fails does not stop the others.

        Args:
            first: The first night.
            last: The last night, which is included.
            plan: Only report what each night needs, and change nothing.
            weights: As for `run`.
            k: As for `run`.
            top_k: As for `run`.
            skip_audit: As for `run`.
            republish: As for `run`.
            skip_rerank: As for `run`.
            no_wait: As for `run`.
            engine: As for `run`.

        Returns:
            One result for each night. A night that failed or was held has the state `failed` and an `error`.

        Raises:
            SinkError: The nights have run, but a sink is behind. The error's `result` is the list of results.

        Example:
            >>> for result in nightfuse.Project("nightfuse.yaml").backfill("2026-12-28", "2026-12-29"):
            ...     print(result.night, result.state)
            2026-12-28 failed
            2026-12-29 up to date
        """
        from nightfuse.internal.operations import runs, sync

        request = runs.parse_request(
            "backfill",
            weights=weights,
            k=k,
            top_k=top_k,
            skip_audit=skip_audit,
            republish=republish,
            skip_rerank=skip_rerank,
            no_wait=no_wait,
            engine=engine,
        )
        requests = runs.plan_backfill(self.config, request, loading.parse_night(first), loading.parse_night(last))
        if plan:
            return runs.forecast_backfill(self.config, requests)
        with self._engines(engine) as engines:
            nights = runs.run_backfill(self.config, requests, partial(runs.run_night, engines=engines))
        sync.sync_after(self.config, nights)
        return nights

    def start_run(
        self, options: Mapping[str, Any], *, scheduled_for: datetime | None = None, may_wait: bool = False
    ) -> NightRun:
        """Begin a run whose stages a scheduler will call one by one. Other programs should call `run`.

        Args:
            options: The arguments of `run`, by name. The key `budget` names a cap on reranking requests to share.
            scheduled_for: The time for which the run was scheduled, like Airflow's logical date. It gives the night if
                `options` names none.
            may_wait: Whether a recent night may wait `schedule.wait_minutes` for its dumps.

        Returns:
            The run, with its settings frozen.
        """
        from nightfuse.internal.operations import runs
        from nightfuse.internal.stages import resolve_night
        from nightfuse.night_run import NightRun

        if not isinstance(scheduled_for, datetime | None):
            raise NightfuseError("`scheduled_for` must be a datetime. To name a night, put `night` into the options.")
        request = runs.parse_request("The run's conf", **options)
        record = resolve_night.plan(self.config, request, scheduled_for, may_wait)
        run = NightRun(self.config, record.model_copy(update={"config_folder": str(self._folder)}))
        run.begin()
        return run

    def resume_run(self, location: str | PathLike[str]) -> NightRun:
        """Continue a run that `start_run` began, possibly in another process.

        The run imports a custom check or reranker only if this project's config names it with the same settings.
        Otherwise the stage that needs it fails, and the failure can still be recorded and sent as an alert.

        Args:
            location: The run's `location`.

        Returns:
            The run, with the settings that it began with.

        Raises:
            NightfuseError: The run's record is missing, damaged or from another version of nightfuse.
        """
        from nightfuse.internal.store.runs import Run
        from nightfuse.night_run import NightRun

        record = Run.load(fspath(location)).with_extensions_from(self.config.extension_folders)
        return NightRun(self.config, record.with_files_beside(self.config, str(self._folder)))

    def sync(self, *, force: bool = False, alert: bool = False) -> None:
        """Load the live release into each sink that is behind. Without sinks, this does nothing.

        Args:
            force: Load it even if the sink is up to date, or was filled from another store.
            alert: If a sink fails, also send an alert to the webhook.

        Raises:
            SinkError: A sink could not be loaded. The other sinks were.
        """
        from nightfuse.internal.operations import sync

        sync.sync(self.config, force=force, send_alert=alert)

    # Reading

    def reader(
        self,
        night: date | str | None = None,
        *,
        corpus: str | Path | None = None,
        cache: str | Path | None = None,
        follow: bool = False,
        retrievers: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Reader:
        """Open a release for lookups, as `nightfuse.open` does.

        Only a reader from here can rerank a live search with a custom reranker, or through an endpoint that needs a
        key, because those settings come from the config.

        Args:
            night: A night, or the id of a release. The default is the live release.
            corpus: A file to take the hits' texts from, in place of the release's own.
            cache: A folder for a local copy of the release.
            follow: Move to each new release in the background.
            retrievers: The functions that `search` calls for a question that the table does not have, by model name.

        Returns:
            A reader, which threads may share.
        """
        from nightfuse import reader

        opened = reader.open(self._store().root, night, corpus, cache, follow, retrievers=retrievers)
        opened._searcher.reranker.configured = self.config.rerank
        return opened

    def status(self, *, nights: Iterable[date | str] | None = None) -> results.Status:
        """Report the live night, its age and whatever has gone wrong since it was published.

        Args:
            nights: Search only these nights for blocked documents that another writer has put back, which is quicker
                on a table with many nights. The default is every night.

        Returns:
            The status. Its `needs_attention` is what a monitor should test.
        """
        from nightfuse.internal.operations import status

        if isinstance(nights, str | date):
            raise NightfuseError(f"Give the nights as a list, such as [{str(nights)!r}].")
        parsed_nights = None if nights is None else [loading.parse_night(night) for night in nights]
        return status.read_status(self._snapshot(), self.config, parsed_nights)

    def nights(self) -> list[date]:
        """List the nights of which the store has any record, whether or not they were published.

        Returns:
            The nights, oldest first.

        Example:
            >>> nightfuse.Project("nightfuse.yaml").nights()
            [datetime.date(2026, 12, 29)]
        """
        return self._store().nights()

    def releases(self, night: date | str | None = None) -> list[results.ReleaseInfo]:
        """List the releases, including those that were held, superseded or rolled back.

        Args:
            night: List only this night's releases.

        Returns:
            The releases, newest first.
        """
        from nightfuse.internal.release import catalog

        return catalog.list_releases(self._snapshot(), _parse_optional_night(night))

    def manifest(self, night: date | str | results.ReleaseInfo | None = None) -> results.Manifest:
        """Read the manifest of one release.

        Args:
            night: A night, the id of a release, or a release from `releases`. The default is the live release.

        Returns:
            The record of the release's inputs, settings and checks.

        Raises:
            NightfuseError: There is no such release.

        Example:
            >>> list(nightfuse.Project("nightfuse.yaml").manifest().models)
            ['bm25', 'e5']
        """
        from nightfuse.internal.release import catalog

        return catalog.find_release(self._snapshot(), night)

    def diff(
        self,
        old: date | str | None = None,
        new: date | str | None = None,
        *,
        dry_run: bool = False,
        against: str | PathLike[str] | None = None,
        qrels: QrelsInput | None = None,
    ) -> results.ReleaseDiff:
        """Compare two releases: their settings, their inputs, their top 10s and, with judgements, their quality.

        Args:
            old: A night or a release id. The default is the release that came before `new`.
            new: A night or a release id. The default is the live release.
            dry_run: Take the latest dry run as `new`. If `new` is given, it names the dry run's night.
            against: Another store, or its config file, in which to look for `old`. The default there is the live
                release.
            qrels: Judgements to use in place of the config's, in any form that `nightfuse.evaluate` accepts.

        Returns:
            The differences.

        Raises:
            NightfuseError: A release cannot be found, or there is no earlier one to compare with.

        Example:
            >>> project = nightfuse.Project("nightfuse.yaml")
            >>> _ = project.run("2026-12-29", weights={"e5": 2})
            >>> project.diff().settings
            {'e5.weight': (1.0, 2.0)}
        """
        from nightfuse.internal.operations import diff, quality

        has_judgements = qrels is not None or self.config.evaluation is not None
        evaluator = quality.load_evaluator(self.config.evaluation, {"qrels": qrels}) if has_judgements else None
        releases = diff.choose_releases(self._snapshot(), old, new, dry_run, against)
        return diff.compare_releases(*releases, evaluator)

    def explain(
        self,
        query_id: str | int,
        doc_id: str | int | None = None,
        *,
        night: date | str | results.ReleaseInfo | None = None,
        top_k: int = 10,
    ) -> results.QueryExplanation:
        """Explain why documents have their ranks for a query, or why one is missing.

        Args:
            query_id: The query.
            doc_id: One document to explain, whether or not it is in the ranking.
            night: A night, the id of a release, or a release from `releases`. The default is the live release.
            top_k: How many hits to explain, if no document is named.

        Returns:
            Each model's contribution to each document's score, with the reasons for any special treatment.

        Raises:
            UnknownQueryError: No dump of that night had the query.

        Example:
            >>> (hit,) = nightfuse.Project("nightfuse.yaml").explain("q1", "d2").documents
            >>> hit.rank, [(part.model, part.rank) for part in hit.parts]
            (1, [('bm25', 2), ('e5', 1)])
        """
        from nightfuse.internal.analysis.explain import explain_query
        from nightfuse.internal.release import catalog

        snapshot = self._snapshot()
        release = catalog.find_release(snapshot, night)
        return explain_query(snapshot, release, query_id, doc_id, top_k)

    def evaluate(
        self,
        night: date | str | results.ReleaseInfo | None = None,
        *,
        qrels: QrelsInput | None = None,
        **settings: Unpack[EvaluationKeywords],
    ) -> results.Evaluation:
        """Measure each model and the fusion on a night, and say whether fusion beats the best single model.

        Args:
            night: A night, the id of a release, or a release from `releases`. The default is the live release.
            qrels: Judgements to use in place of the config's, in any form that `nightfuse.evaluate` accepts.
            **settings: `cutoff`, `threshold` and `ignore_own_id` replace the config's settings under `evaluation`.
                `weights`, `depth` and the settings under `fusion` fuse the night's lists in another way, without
                publishing anything.

        Returns:
            The measures and the verdict.

        Raises:
            NightfuseError: There are no judgements, or their ids match none of the night's.

        Example:
            >>> evaluation = nightfuse.Project("nightfuse.yaml").evaluate(qrels="qrels.tsv")
            >>> evaluation.systems["fused"]["nDCG@10"]
            1.0
        """
        from nightfuse.internal.operations import quality

        return quality.evaluate_night(self._snapshot(), self.config, night, {"qrels": qrels, **settings})

    def tune(
        self,
        night: date | str | None = None,
        *,
        qrels: QrelsInput | None = None,
        **settings: Unpack[EvaluationKeywords],
    ) -> results.TuningResult:
        """Learn the models' weights and depth, and compare them with the night's on held-out queries.

        Args:
            night: A night, or the id of a release. The default is the live release.
            qrels: Judgements to use in place of the config's, in any form that `nightfuse.evaluate` accepts.
            **settings: As for `evaluate`. They give the settings that the learned weights have to beat. A `depth`
                that is given here is kept.

        Returns:
            The result, whose `chosen` holds the settings to use. For a reranked night whose fusion settings are not
            changed, its `rerank` has the reranker's weight.

        Raises:
            NightfuseError: There are fewer than two models or ten judged queries.
        """
        from nightfuse.internal.operations import quality

        settings_and_qrels = {"qrels": qrels, **settings}
        return quality.tune_night(self._snapshot(), self.config, night, settings_and_qrels, self._on_progress)

    # Looking after the store

    def rollback(self, night: date | str, *, withdraw: bool = False, sync: bool = True) -> results.RollbackResult:
        """Make a night's previous release current again. A night that has no previous release is withdrawn.

        Each call goes back one release. A sink that fails therefore raises no error, which might cause a retry, but
        is reported in the result.

        Args:
            night: The night to roll back.
            withdraw: Take the night out of the table, even if it has a previous release.
            sync: Bring the sinks up to date afterwards. Turn this off only if you call `sync` yourself.

        Returns:
            The release that was rolled back, the one that is current now, and any failure of a sink.

        Raises:
            NightfuseError: The night has no current release, or its previous one can no longer be restored.

        Example:
            >>> project = nightfuse.Project("nightfuse.yaml")
            >>> mistake = project.run("2026-12-29", top_k=1)
            >>> project.rollback("2026-12-29").rolled_back == mistake.release_id
            True
            >>> len(project.reader().top_k("q1"))
            3
        """
        from nightfuse.internal.operations import rollback

        return rollback.roll_back(self.config, loading.parse_night(night), withdraw, sync)

    def block(
        self, doc_ids: Iterable[str], *, prefix: bool = False, reason: str | None = None, alert: bool = True
    ) -> results.BlockResult:
        """Take documents out of every night and every sink, and keep them out.

        It is safe to call this again, which completes whatever an earlier call left undone.

        Args:
            doc_ids: The ids of documents or chunks, at most 100,000. Their Unicode form, their percent-encoding and the
                case of a UUID do not matter.
            prefix: Treat each id as a prefix, and block all ids that start with it.
            reason: A note for `blocks` and `explain`, such as a ticket number.
            alert: If a sink fails, also send an alert to the webhook.

        Returns:
            The ids that were taken out, and the nights that changed.

        Raises:
            IncompleteError: The block is recorded, and readers obey it, but a night or a sink still holds a blocked
                document. It is also raised if an id matches no hit while a similar one is being served, such as `70`
                for `70.0`. The error's `result` says what was done.
        """
        from nightfuse.internal.operations import blocks

        return blocks.block(self.config, doc_ids, prefix, reason, alert)

    def unblock(self, doc_ids: Iterable[str], *, prefix: bool = False, alert: bool = True) -> results.BlockResult:
        """Bring blocked documents back.

        Args:
            doc_ids: The ids, as they were given to `block`.
            prefix: Whether they were blocked as prefixes.
            alert: If a sink fails, also send an alert to the webhook.

        Returns:
            The nights that changed, and those that need a run to get the documents back.

        Raises:
            NightfuseError: One of the ids was never blocked, or was erased.
            IncompleteError: The block is lifted, but a night or a sink could not be updated.
        """
        from nightfuse.internal.operations import blocks

        return blocks.unblock(self.config, doc_ids, prefix, alert)

    def erase(
        self,
        ids: Iterable[str],
        *,
        yes: bool = False,
        query: bool = False,
        prefix: bool = False,
        reason: str | None = None,
        alert: bool = True,
    ) -> results.ErasureReceipt:
        """Remove the texts of documents, or users' questions, from the store and the sinks for good.

        A document is also blocked, and a query also loses its rankings. Later runs do not bring either back. It is safe
        to call this again, which completes whatever an earlier call left undone.

        Args:
            ids: The documents' ids, which match as they do for `block`. With `query`, questions or query ids.
            yes: Really erase. Without it, nothing is changed, and the receipt says what would be removed.
            query: Erase queries instead of documents.
            prefix: Erase all documents whose ids start with one of these.
            reason: A note to keep with a document's block, such as a ticket number. It is not stored for a query.
            alert: If a sink fails, also send an alert to the webhook.

        Returns:
            The receipt, which also says what nightfuse cannot reach.

        Raises:
            NightfuseError: A name for a query is ambiguous, or matches nothing although a similar query is stored.
                Nothing is erased.
            IncompleteError: The erasure is recorded, but some place may still hold the text. The error's `result` is
                the receipt.
        """
        from nightfuse.internal.operations.erase import erase

        return erase(
            self.config,
            self._folder,
            ids,
            is_query=query,
            is_prefix=prefix,
            reason=reason,
            is_confirmed=yes,
            send_alert=alert,
        )

    def blocks(self) -> list[results.BlockInfo]:
        """List the blocks that are in force.

        Returns:
            The blocks, oldest first.
        """
        from nightfuse.internal.operations import blocks

        return blocks.list_blocks(self._snapshot())

    def verify(self, night: date | str | None = None, *, repair: bool = False) -> results.VerifyResult:
        """Check every stored file against its checksum, and the table and the sinks against the releases.

        Args:
            night: Check only this night, and no sink.
            repair: Rebuild whatever can be rebuilt. Do this while no run is active.

        Returns:
            What is wrong, and what was repaired.

        Raises:
            NightfuseError: The store holds nothing to verify.

        Example:
            >>> nightfuse.Project("nightfuse.yaml").verify().findings
            []
        """
        from nightfuse.internal.operations import verify

        return verify.verify_project(self.config, _parse_optional_night(night), repair)

    def vacuum(self, *, keep_days: float | None = None, dry_run: bool = False) -> results.VacuumResult:
        """Delete the files of superseded, held and abandoned releases, once they are old enough.

        Args:
            keep_days: How many days to keep files that the table no longer needs, in place of the config's
                `retention.keep_days`.
            dry_run: Only list the files, and delete nothing.

        Returns:
            The deleted files, and the damage that made it skip any night.
        """
        from nightfuse.internal.release import vacuum

        retention = self.config.retention
        if keep_days is not None:
            retention = Retention.parse(retention.model_dump() | {"keep_days": keep_days}, "vacuum")
        return vacuum.vacuum(self._store(), retention, dry_run)

    def adopt(self) -> results.AdoptResult:
        """Make the store belong to this config's `name`, as after renaming a table.

        A store refuses any config whose `name` is not the one that it has recorded. If the store does not exist yet,
        this creates it, so that documents can be blocked before the first run.

        Returns:
            The name that the store has now, and the one that it had.
        """
        from nightfuse.internal.operations import adopt

        return adopt.adopt_store(self.config)

    def describe_change(self, night: date | str | None, action: str) -> dict[str, Any]:
        """Describe a night's present state for consumers, in the form that the DAGs send with their Asset event.

        Args:
            night: The night that changed, or None for the live night.
            action: What changed it, such as `"publish"` or `"rollback"`.

        Returns:
            A dict for JSON, with the keys `action`, `night`, `release_id`, `degraded`, `live` and `live_night`. If
            `night` is None and nothing is published, it has `action` alone.

        Raises:
            NightfuseError: The night has never been published.
        """
        from nightfuse.internal.operations import status

        return status.describe_change(self._snapshot(), _parse_optional_night(night), action)

    def _store(self) -> Store:
        from nightfuse.internal.store.table_name import open_store

        return open_store(self.config)

    def _snapshot(self) -> Snapshot:
        from nightfuse.internal.store.table import Snapshot

        return Snapshot(self._store())

    def _engines(self, engine: EngineName | None) -> EngineProvider:
        from nightfuse.internal.engine.provider import EngineProvider

        if (engine or self.config.engine) == "spark":
            loading.create_work_folder(self._folder)
        log_file = loading.new_spark_log_path(self._folder)
        return EngineProvider(self.config.spark, log_file, self._on_progress, self.config.table_connections)


def _parse_optional_night(night: date | str | None) -> date | None:
    return None if night is None else loading.parse_night(night)


def _ignore_progress(done: int, total: int) -> None:
    pass
