"""The `resolve_night` stage, which begins a run: it chooses the night and freezes the settings.

A night is the date whose dumps (the models' files of hits) the run fuses and publishes. The config and the request's
overrides are combined into a `Run`, which is saved in the store. Later stages read that record instead of the config,
so editing the config during a run cannot mix two sets of settings in one release.
"""

import logging
from datetime import date, datetime, timedelta
from typing import Annotated
from uuid import uuid4

from pydantic import Field

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import Settings
from nightfuse.internal.config.ranking import Fusion, require_known_models
from nightfuse.internal.config.schema import Config, EngineName, Model, Schedule
from nightfuse.internal.store import probe, table_name
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.resolve_night")


class RunRequest(Settings):
    """The options of one run, from Airflow's trigger form, the command line or `Project.run`.

    Attributes:
        night: The night to run. The default follows from the schedule.
        engine: The engine to use in place of the config's.
        weights: Weights to use in place of the config's, by the model's name.
        k: RRF's constant, in place of the config's.
        top_k: The number of hits in each ranking, in place of the config's.
        dry_run: Fuse and audit the release, but do not publish it.
        skip_audit: Publish the release even if it fails a check. A text does the same, and gives the reason.
        republish: Publish the release even if it was rolled back or changed by another writer.
        skip_rerank: Keep the fused order, although the config has a reranker.
        no_wait: Do not wait to see that a dump's files have stopped changing.
        budget: A name under which runs share one cap on reranking requests. By default, each night has its own cap.
    """

    night: date | None = None
    engine: EngineName | None = None
    weights: dict[str, float] = {}
    k: float | None = None
    top_k: int | None = None
    dry_run: bool = False
    # A text such as "false" is read as a boolean first, so that it cannot switch the audit off.
    skip_audit: Annotated[bool | Annotated[str, Field(max_length=500)], Field(union_mode="left_to_right")] = False
    republish: bool = False
    skip_rerank: bool = False
    no_wait: bool = False
    # The budget's name becomes part of a path in the store.
    budget: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]{0,80}$")] | None = None


def plan(config: Config, request: RunRequest, moment: datetime | None = None, may_wait: bool = False) -> Run:
    """Choose the night, and combine the config and the request into the settings of a new run.

    Args:
        config: The project's settings.
        request: The options of this run.
        moment: The time for which the run was scheduled (Airflow's logical date). It gives the night if the request
            names none. The default is now.
        may_wait: Whether the run may wait for late dumps, for up to the schedule's `wait_minutes`.

    Returns:
        The run, which has not been saved yet.

    Raises:
        NightfuseError: The night is in the future, an override is invalid, or no model has a weight above 0.
    """
    schedule = config.schedule
    night = request.night or schedule.night_at(moment or now())
    _refuse_future_night(night, schedule)
    require_known_models(request.weights, config.models, "weights")
    fusion_overrides = request.model_dump(include={"k", "top_k"}, exclude_none=True)
    fusion = Fusion.parse(config.fusion.model_dump() | fusion_overrides, "fusion")
    models = _resolve_models(config, request, night, fusion)
    # The manifest lists the overrides to explain a release. The four options that are left out only say which night
    # is run, on which engine, under which request cap and after what wait. None changes how it is fused or audited.
    overrides = request.model_dump(exclude={"night", "budget", "engine", "no_wait"}, exclude_defaults=True)
    if request.skip_audit:
        overrides["skip_audit"] = True
    return Run(
        id=f"{now():%Y%m%dT%H%M%S}-{uuid4().hex[:8]}",
        table=config.name,
        store=table_name.open_store(config),
        engine=request.engine or config.engine,
        night=night,
        deadline=_choose_deadline(night, schedule, may_wait),
        quiet_seconds=0 if request.no_wait else schedule.quiet_seconds,
        models=models,
        fusion=fusion,
        audit=config.audit,
        retention=config.retention,
        texts=config.texts.for_night(night),
        evaluation=config.evaluation,
        rerank=None if request.skip_rerank else config.rerank,
        budget_name=request.budget or f"night-{night}",
        overrides=overrides,
        dry_run=request.dry_run,
        skip_audit=bool(request.skip_audit),
        skip_audit_reason=" ".join(request.skip_audit.split()) if isinstance(request.skip_audit, str) else None,
        republish=request.republish,
        previous_night=schedule.night_before(night) if any(model.incremental for model in models.values()) else None,
        previous_night_deadline=now() + timedelta(minutes=schedule.wait_minutes) if may_wait else None,
    )


def work(run: Run) -> None:
    """Save the run in the store, where the later stages find it.

    Raises:
        NightfuseError: The store cannot take a commit, or belongs to a table with another name.
    """
    probe.require_committable(run)
    table_name.claim_store(run.store, run.table)
    run.record_file(Run).save(run)
    log.info("running the night %s, with the models %s", run.night, ", ".join(run.models))
    overrides = ", ".join(f"{name} = {value}" for name, value in run.overrides.items())
    log.info("overrides: %s", overrides or "none")


def _refuse_future_night(night: date, schedule: Schedule) -> None:
    """Refuse a night after today. It would become the live night: the newest one, which readers get by default."""
    today = schedule.local_date(now())
    if night > today:
        raise NightfuseError(
            f"The night {night} is in the future (it is {today} in {schedule.timezone}). If it were published, it "
            "would stay the live night until that date. Choose an earlier night."
        )


def _resolve_models(config: Config, request: RunRequest, night: date, fusion: Fusion) -> dict[str, Model]:
    """Return the models that take part in this night, each with its final weight and audit limits."""
    models = {}
    for name, model in config.models.items():
        has_started = model.first_night is None or model.first_night <= night
        has_ended = model.last_night is not None and model.last_night < night
        if has_started and not has_ended:
            settings = model.model_dump()
            settings["weight"] = request.weights.get(name, model.weight)
            settings["audit"] = config.audit.limits_for(model.audit)
            models[name] = Model.parse(settings, name).with_score_requirement(fusion)
    if not any(model.weight for model in models.values()):
        raise NightfuseError(
            f"No model has a weight above 0 on {night}. Check the weights, `first_night` and `last_night`."
        )
    return models


def _choose_deadline(night: date, schedule: Schedule, may_wait: bool) -> datetime:
    """Return the time at which the run stops waiting for late dumps."""
    longest_wait = timedelta(minutes=schedule.wait_minutes)
    oldest_night_to_wait_for = schedule.night_at(now() - longest_wait)
    # The dumps of an older night have either arrived or will never come, so waiting for them is pointless.
    if may_wait and night >= oldest_night_to_wait_for:
        return now() + longest_wait
    return now()
