"""Decide which night a run is for, and freeze its settings, so that editing the config midway cannot mix two."""

import logging
from datetime import date, datetime, timedelta
from typing import Annotated
from uuid import uuid4

from pydantic import Field

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import Settings
from nightfuse.internal.config.ranking import Fusion, require_known_models
from nightfuse.internal.config.schema import Config, EngineName, Model
from nightfuse.internal.store import probe, table_name
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table_name import open_store

log = logging.getLogger("nightfuse.resolve_night")


class RunRequest(Settings):
    """What a trigger form or a command line may change for one run."""

    night: date | None = None
    engine: EngineName | None = None
    weights: dict[str, float] = {}
    k: float | None = None
    top_k: int | None = None
    dry_run: bool = False
    skip_audit: bool = False
    republish: bool = False
    skip_rerank: bool = False
    no_wait: bool = False
    budget: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]{0,80}$")] | None = None


def plan(config: Config, request: RunRequest, moment: datetime | None = None, may_wait: bool = False) -> Run:
    """The night is the one requested, else the one that `moment` falls on in the configured time zone."""
    schedule = config.schedule
    night = request.night or schedule.night_at(moment or now())
    if night > schedule.local_date(now()):
        raise NightfuseError(
            f"The night {night} is in the future (it is {schedule.local_date(now())} in {schedule.timezone}). "
            "Published, it would stay the live night until then."
        )
    require_known_models(request.weights, config.models, "weights")
    fusion = Fusion.parse(
        config.fusion.model_dump() | request.model_dump(include={"k", "top_k"}, exclude_none=True), "fusion"
    )
    models = {}
    for name, model in config.models.items():
        if (model.first_night or night) <= night <= (model.last_night or night):
            resolved = {"weight": request.weights.get(name, model.weight), "audit": config.audit.limits_for(model.audit)}
            models[name] = Model.parse(model.model_dump() | resolved, name).for_fusion(fusion)
    if not any(model.weight for model in models.values()):
        raise NightfuseError(
            f"No model has a weight above 0 on {night}. Check the weights, `first_night` and `last_night`."
        )
    # The dumps of a night long past are there or will never come.
    waits = may_wait and night >= schedule.night_at(now() - timedelta(minutes=schedule.wait_minutes))
    return Run(
        id=f"{now():%Y%m%dT%H%M%S}-{uuid4().hex[:8]}",
        table=config.name,
        store=open_store(config),
        engine=request.engine or config.engine,
        night=night,
        deadline=now() + timedelta(minutes=schedule.wait_minutes if waits else 0),
        quiet_seconds=0 if request.no_wait else schedule.quiet_seconds,
        models=models,
        fusion=fusion,
        audit=config.audit,
        retention=config.retention,
        texts=config.texts.for_night(night),
        evaluation=config.evaluation,
        rerank=None if request.skip_rerank else config.rerank,
        budget=request.budget or f"night-{night}",
        overrides=request.model_dump(exclude={"night", "budget", "engine", "no_wait"}, exclude_defaults=True),
        dry_run=request.dry_run,
        skip_audit=request.skip_audit,
        republish=request.republish,
    )


def work(run: Run) -> None:
    probe.require_committable(run.store)
    table_name.claim_store(run.store, run.table)
    run.record_file(Run).save(run)
    log.info("%s, with %s", run.night, ", ".join(run.models))
    log.info("overrides: %s", ", ".join(f"{name} = {value}" for name, value in run.overrides.items()) or "none")
