"""`nightfuse.yaml`: what it holds and what it must satisfy."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter
from pydantic import AfterValidator, Field, field_validator, model_validator

from nightfuse.internal.config.base import Count, Settings, describe_unknown
from nightfuse.internal.config.endpoints import ChatModel, Encoder, JudgeModel, Rerank, VariableName
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting

_NIGHT = re.compile(r"\{night(?::([^{}]+))?\}")
CLOUDS = ("s3://", "gs://", "abfss://")
_AZURE = "abfss://container@account.dfs.core.windows.net/prefix"
EngineName = Literal["spark", "local"]
Share = Annotated[float, Field(ge=0, le=1)]


def validate_location(location: str) -> str:
    scheme = re.match(r"([A-Za-z][\w+.-]+):(?://([^/]*)|/)|(dbfs):", location)
    if scheme and not location.startswith(CLOUDS):
        raise ValueError(
            f"{scheme[1] or scheme[3]}: is not supported. Use a local path, s3://bucket/prefix, gs://bucket/prefix "
            f"or {_AZURE}"
        )
    is_azure = location.startswith("abfss://")
    if scheme and (":" in scheme[2] or "?" in location or ("@" in scheme[2] and not is_azure)):
        raise ValueError("give credentials and options in the cloud's environment variables, not in the address")
    if scheme and is_azure and not re.fullmatch(r"[a-z0-9-]+@[a-z0-9]+\.dfs\.core\.windows\.net", scheme[2]):
        raise ValueError(f"an address in Azure is written {_AZURE}")
    if scheme and not scheme[2]:
        raise ValueError("the address names no bucket")
    return location.rstrip("/")


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name) or name.lower() == "fused":
        raise ValueError("a model's name is letters, digits, _ and -, and not 'fused'")
    return name


def validate_table_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,23}", name):
        raise ValueError("a table's name is up to 24 small letters, digits and _, and starts with a letter")
    return name


Label = Annotated[str, Field(min_length=1, max_length=100)]
Location = Annotated[str, Field(min_length=1), AfterValidator(validate_location)]


class ModelAudit(Settings):
    """The limits that a model may have for itself."""

    allow_empty: bool = False
    allow_missing_shards: bool = False
    min_coverage: Share = 0.9
    max_coverage_drop: Share = 0.05
    min_depth_ratio: Share = 0.7
    min_shared_hits: Annotated[int, Field(ge=0)] = 1
    min_agreement_ratio: Share = 0.7
    max_stray_rise: Share = 0.1
    min_lead: Annotated[float, Field(ge=0)] = 1.2


class Model(ReadOptions, Weighting):
    path: Location
    required: bool = True
    marker: str | None = "_SUCCESS"
    first_night: date | None = None
    last_night: date | None = None
    audit: ModelAudit = ModelAudit()
    encoder: Encoder | None = None

    @field_validator("encoder", mode="before")
    @classmethod
    def _a_name_will_do(cls, encoder: Any) -> Any:
        return {"model": encoder} if isinstance(encoder, str) else encoder

    @model_validator(mode="after")
    def _names_the_night(self) -> Self:
        nights = (date(2001, 2, 3), date(2001, 2, 4), date(2001, 3, 3))
        if len({_on(" ".join([self.path, *self.where.values()]), night) for night in nights}) < len(nights):
            raise ValueError("a path must contain {night}, or a form with month and day such as {night:%Y%m%d}")
        return self

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.first_night and self.last_night and self.last_night < self.first_night:
            raise ValueError("`last_night` is before `first_night`")
        return self

    def read_options_for(self, night: date) -> ReadOptions:
        return self.read_options.model_copy(
            update={"where": {name: _on(value, night) for name, value in self.where.items()}}
        )

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})

    @property
    def weighting(self) -> Weighting:
        return Weighting(**{name: getattr(self, name) for name in Weighting.model_fields})

    @property
    def is_needed_to_publish(self) -> bool:
        return self.required and self.weight > 0

    def path_for(self, night: date) -> str:
        return _on(self.path, night)


def _on(path: str, night: date) -> str:
    return _NIGHT.sub(lambda match: format(night, match[1] or ""), path)


class Schedule(Settings):
    cron: str | None = "0 2 * * *"
    timezone: str = "UTC"
    night_offset: Annotated[int, Field(ge=-366, le=0)] = 0
    wait_minutes: Annotated[float, Field(ge=0, le=24 * 60)] = 240
    quiet_seconds: Annotated[float, Field(ge=0, le=3600)] = 60

    @field_validator("cron")
    @classmethod
    def _looks_like_cron(cls, cron: str | None) -> str | None:
        if cron is not None and (len(cron.split()) not in (1, 5) or not croniter.is_valid(cron)):
            raise ValueError('a cron expression has five fields, as in "0 2 * * *"; null means no schedule')
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            close = describe_unknown("time zone", name, available_timezones())
            raise ValueError(close.split(" Known:")[0] + " Zones are named like Europe/Paris.") from None
        return name

    def local_date(self, moment: datetime) -> date:
        return moment.astimezone(ZoneInfo(self.timezone)).date()

    def night_at(self, moment: datetime) -> date:
        return self.local_date(moment) + timedelta(days=self.night_offset)


class Audit(ModelAudit):
    min_query_ratio: Share = 0.5
    allow_downgrade: bool = False

    def for_model(self, model: Model) -> dict[str, Any]:
        return self.model_dump(include=set(ModelAudit.model_fields)) | model.audit.model_dump(exclude_unset=True)


class Alerts(Settings):
    webhook_variable: VariableName | None = None


class EvaluationSettings(Settings):
    qrels: Location
    cutoff: Annotated[int, Field(ge=1, le=1_000_000)] = 10
    threshold: Count = 1
    ignore_own_id: bool = False
    max_drop: Share | None = None


class TextPaths(Settings):
    queries: Location | None = None
    corpus: Location | None = None

    def for_night(self, night: date) -> "TextPaths":
        return TextPaths(**{name: _on(path, night) for name, path in self if path})


class Retention(Settings):
    keep_days: Annotated[float, Field(ge=0, le=36_500)] = 14
    keep_nights: Count | None = None


class Spark(Settings):
    master: str = Field(default="local[*]", repr=False)  # a Connect address can hold a token
    connection: str | None = None
    timeout_minutes: Annotated[float, Field(gt=0, le=24 * 60)] = 360
    conf: dict[str, str] = Field(default={}, repr=False)


class Serve(Settings):
    token_variable: VariableName | None = None


class Postgres(Settings):
    url_variable: VariableName


class Sinks(Settings):
    postgres: Postgres | None = None

    @property
    def configured(self) -> dict[str, Postgres]:
        return {name: settings for name, settings in self if settings}


class Airflow(Settings):
    owner: Label | None = None
    pool: Label | None = None
    queue: Label | None = None
    tags: list[Label] = []


def name_prefix(name: str | None) -> str:
    """What a table's DAGs, Asset and sinks are named after."""
    return f"nightfuse_{name}" if name else "nightfuse"


class Config(Settings):
    name: Annotated[str, AfterValidator(validate_table_name)] | None = None
    store: Location
    models: Annotated[dict[Annotated[str, AfterValidator(_model_name)], Model], Field(min_length=1)]
    engine: EngineName = "spark"
    schedule: Schedule = Schedule()
    fusion: Fusion = Fusion()
    audit: Audit = Audit()
    alerts: Alerts = Alerts()
    retention: Retention = Retention()
    spark: Spark = Spark()
    texts: TextPaths = TextPaths()
    evaluation: EvaluationSettings | None = None
    rerank: Rerank | None = None
    ask: ChatModel | None = None
    judge: JudgeModel | None = None
    serve: Serve = Serve()
    sinks: Sinks = Sinks()
    airflow: Airflow = Airflow()

    @property
    def prefix(self) -> str:
        return name_prefix(self.name)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not any(model.weight for model in self.models.values()):
            raise ValueError("at least one model needs a weight above 0")
        if len({name.lower() for name in self.models}) < len(self.models):
            raise ValueError("two models' names differ only in letter case, so they could share a folder")
        if self.rerank and not (self.texts.queries and self.texts.corpus):
            raise ValueError("`rerank` needs `texts: {queries: FILE, corpus: FILE}`")
        if not self.fusion.method_info.needs_scores and any(model.normalize for model in self.models.values()):
            raise ValueError("a model's `normalize` needs a `fusion.method` that uses scores")
        return self
