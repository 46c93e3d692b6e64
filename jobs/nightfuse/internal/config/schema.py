"""The config file, `nightfuse.yaml`. `Config`, at the end, is the whole file. The other classes are its sections.

A config describes one *table*, the Delta table of fused rankings. Its inputs are *dumps*, each of which is one
retrieval model's files of hits for one night. docs/reference/settings.md is generated from the fields' descriptions.
"""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter
from pydantic import AfterValidator, Field, field_validator, model_validator

from nightfuse.internal.config.audit import Audit, ModelAudit
from nightfuse.internal.config.base import Count, Settings, Share, describe_unknown
from nightfuse.internal.config.connections import (
    ConnectionId,
    ConnectionsByPrefix,
    assign_connections,
    refuse_two_sources,
)
from nightfuse.internal.config.endpoints import ChatModel, Encoder, JudgeModel, Rerank, VariableName
from nightfuse.internal.config.extensions import Extension, ExtensionName
from nightfuse.internal.config.locations import Location, fill_in_night
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.config.texts import Texts
from nightfuse.internal.connections import TableConnections

EngineName = Literal["spark", "local"]
Label = Annotated[str, Field(min_length=1, max_length=100)]

_MINUTES_IN_A_DAY = 24 * 60


def _validate_model_name(name: str) -> str:
    # The name becomes a folder and a task id. In evaluations, "fused" is the name of the fusion itself.
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name) or name.lower() == "fused":
        raise ValueError("a model's name is letters, digits, _ and -, and not 'fused'")
    return name


def _validate_table_name(name: str) -> str:
    # The name becomes part of PostgreSQL identifiers, which are short and in lower case.
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,23}", name):
        raise ValueError("a table's name is up to 24 small letters, digits and _, and starts with a letter")
    return name


def _differs_by_night(template: str) -> bool:
    # These nights differ only in the day or only in the month, which catches a slip such as %M for %m.
    nights = (date(2001, 2, 3), date(2001, 2, 4), date(2001, 3, 3))
    return len({fill_in_night(template, night) for night in nights}) == len(nights)


class Model(ReadOptions, Weighting):
    """One model: where its dumps are, how they are read, and how much it counts."""

    path: Location
    """The model's dump: a file, a folder, a glob or a Delta table, outside the store. Either this or `where` must
    contain `{night}`, or a form such as `{night:%Y%m%d}`."""
    required: bool = True
    """Whether the night fails without this model. An optional model that is missing, is invalid or fails a check is
    left out, and the release is marked as degraded."""
    marker: str | None = "_SUCCESS"
    """The file that the producer writes last, to show that a folder is complete. With `null`, a dump is complete once
    its files have not changed for `schedule.quiet_seconds`. An incremental dump needs its marker even if it is a
    file or a glob."""
    incremental: bool = False
    """Whether a dump holds only the queries that were searched again. All others keep the model's list from the night
    before."""
    full_marker: Location | None = None
    """The file that marks a night's dump as a full one although the model is `incremental`. It must contain `{night}`.
    The default is `_FULL` in the dump's folder, so set this if a dump has no folder of its own."""
    first_night: date | None = None
    """The model's first night. Earlier nights are fused without it."""
    last_night: date | None = None
    """The model's last night. Later nights are fused without it."""
    audit: ModelAudit = ModelAudit()
    """Limits for this model alone, in place of those under `audit`."""
    encoder: Encoder | None = None
    """The encoder that `retrieve` and `ask` search with: `bm25`, the name of an embedding model, or its settings."""

    @field_validator("encoder", mode="before")
    @classmethod
    def _accept_a_bare_name(cls, encoder: Any) -> Any:
        return {"model": encoder} if isinstance(encoder, str) else encoder

    @model_validator(mode="after")
    def _require_a_dump_for_each_night(self) -> Self:
        if not _differs_by_night(" ".join([self.path, *self.where.values()])):
            raise ValueError("a path must contain {night}, or a form with month and day such as {night:%Y%m%d}")
        if self.full_marker and not (self.incremental and _differs_by_night(self.full_marker)):
            raise ValueError("`full_marker` needs `incremental: true`, and must contain {night}")
        return self

    @model_validator(mode="after")
    def _require_nights_in_order(self) -> Self:
        if self.first_night and self.last_night and self.last_night < self.first_night:
            raise ValueError("`last_night` is before `first_night`")
        return self

    @property
    def read_options(self) -> ReadOptions:
        """The model's read options alone, with any `{night}` in `where` left as it is."""
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})

    @property
    def weighting(self) -> Weighting:
        """The model's weighting alone."""
        return Weighting(**{name: getattr(self, name) for name in Weighting.model_fields})

    @property
    def is_needed_to_publish(self) -> bool:
        """Whether a night fails without this model. A model with the weight 0 is never needed."""
        return self.required and self.weight > 0

    def path_for(self, night: date) -> str:
        """Return the location of the model's dump for a night."""
        return fill_in_night(self.path, night)

    def full_marker_for(self, night: date) -> str | None:
        """Return the location of the file that would mark a night's dump as full, or None if it can have none."""
        if self.full_marker:
            return fill_in_night(self.full_marker, night)
        return f"{self.path_for(night)}/_FULL" if _differs_by_night(self.path) else None

    def read_options_for(self, night: date) -> ReadOptions:
        """Return the model's read options, with the night filled into `where`."""
        where = {column: fill_in_night(value, night) for column, value in self.where.items()}
        return self.read_options.model_copy(update={"where": where})


class Schedule(Settings):
    """When the DAG runs, and how long it waits for the dumps."""

    cron: str | None = "0 2 * * *"
    """When the nightly DAG starts. With `null`, it runs only when it is triggered."""
    assets: list[Annotated[str, Field(min_length=1)]] = []
    """The names or URIs of the producers' Airflow Assets. If you list any, the nightly DAG starts once all of them have
    been updated, and not by `cron`."""
    timezone: str = "UTC"
    """The time zone of `cron`, and of the date that names a night."""
    night_offset: Annotated[int, Field(ge=-366, le=0)] = 0
    """The days to add to a run's date to get its night. Use -1 if the dumps carry the date of the evening before."""
    wait_minutes: Annotated[float, Field(ge=0, le=_MINUTES_IN_A_DAY)] = 240
    """How long the DAG waits for a dump that is late, up to a day."""
    quiet_seconds: Annotated[float, Field(ge=0, le=3600)] = 60
    """How long a dump without a marker must have been unchanged before it counts as complete."""

    @field_validator("cron")
    @classmethod
    def _validate_cron(cls, cron: str | None) -> str | None:
        # One field is a preset such as @daily. croniter would also take a sixth field, for seconds.
        if cron is not None and (len(cron.split()) not in (1, 5) or not croniter.is_valid(cron)):
            raise ValueError('a cron expression has five fields, as in "0 2 * * *"; null means no schedule')
        return cron

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            problem = describe_unknown("time zone", name, available_timezones())
            without_all_zones = problem.split(" Known:")[0]
            raise ValueError(f"{without_all_zones} Zones are named like Europe/Paris.") from None
        return name

    @model_validator(mode="after")
    def _refuse_two_schedules(self) -> Self:
        if self.assets and self.cron and "cron" in self.model_fields_set:
            raise ValueError("`cron` and `assets` both say when the DAG starts, so remove one of them")
        return self

    def local_date(self, moment: datetime) -> date:
        """Return the date of a moment in the schedule's time zone."""
        return moment.astimezone(ZoneInfo(self.timezone)).date()

    def night_at(self, moment: datetime) -> date:
        """Return the night that a run which starts at this moment is for."""
        return self.local_date(moment) + timedelta(days=self.night_offset)

    def night_before(self, night: date) -> date:
        """Return the last earlier night that `cron` starts a run for. Without `cron`, every night is due."""
        if not self.cron or self.assets:
            return night - timedelta(days=1)
        start_of_day = datetime.combine(night - timedelta(days=self.night_offset), datetime.min.time())
        return croniter(self.cron, start_of_day).get_prev(datetime).date() + timedelta(days=self.night_offset)


class Alerts(Settings):
    """Where a run reports that it failed, was held or was degraded."""

    webhook_variable: VariableName | None = None
    """The environment variable that holds the webhook's address."""
    connection: ConnectionId | None = None
    """The Airflow connection that holds the webhook's address, in place of `webhook_variable`."""

    @model_validator(mode="after")
    def _require_one_source_of_the_address(self) -> Self:
        refuse_two_sources(self, "webhook_variable")
        return self


class EvaluationSettings(Settings):
    """The judgements with which every run is evaluated."""

    qrels: Location
    """The file of judgements."""
    cutoff: Annotated[int, Field(ge=1, le=1_000_000)] = 10
    """How many hits count: the k of nDCG@k, P@k and R@k."""
    threshold: Count = 1
    """The lowest grade that counts as relevant. nDCG uses the grades themselves."""
    ignore_own_id: bool = False
    """Leave out a hit whose id is the same as the query's, as BEIR does."""
    max_drop: Share | None = None
    """Hold a release if its nDCG is more than this below that of the release it replaces, or of the night before."""


class Retention(Settings):
    """What vacuum keeps."""

    keep_days: Annotated[float, Field(ge=0, le=36_500)] = 14
    """How many days a release's files are kept after it stops being current. A rollback can go back that far."""
    keep_nights: Count | None = None
    """How many nights the table holds. Older nights are taken out, and their files are deleted `keep_days` later. By
    default, all nights stay."""


class Spark(Settings):
    """How the Spark engine is started."""

    # The master and the conf can hold secrets, so they stay out of `repr`, and thereby out of logs.
    master: str = Field(default="local[*]", repr=False)
    """The Spark master, or `sc://host:port` for Spark Connect. The DAG uses it only if Airflow has no connection."""
    connection: str | None = None
    """The Airflow connection whose host is the DAG's master. The default is `nightfuse_spark`, if that exists. Name it
    for a cluster, because a named connection never falls back to `master`."""
    timeout_minutes: Annotated[float, Field(gt=0, le=_MINUTES_IN_A_DAY)] = 360
    """How long each of the DAG's tasks from `compact` to `publish` may take, on either engine."""
    conf: dict[str, str] = Field(default={}, repr=False)
    """Spark settings, which override the sized memory and the cluster's defaults. They reach Spark in a private file,
    and appear in no log or manifest."""


class Serve(Settings):
    """The settings of the HTTP service."""

    token_variable: VariableName | None = None
    """The environment variable that holds the token which clients must send. It is required off loopback."""
    search_timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 10
    """How long a live search may take. An encoder or a reranker that is not done by then is left out."""
    record_misses: bool = False
    """Keep the questions that the table does not have, for `nightfuse misses`. They are personal data. The server then
    needs to write to the store."""
    keep_misses_days: Annotated[int, Field(ge=1, le=365)] = 7
    """How long a missed question is kept."""


class Postgres(Settings):
    """The PostgreSQL sink."""

    url_variable: VariableName | None = None
    """The environment variable that holds the address, such as `postgresql://user:password@host/database`."""
    connection: ConnectionId | None = None
    """The Airflow connection to the database, in place of `url_variable`."""

    @model_validator(mode="after")
    def _require_one_source_of_the_address(self) -> Self:
        refuse_two_sources(self, "url_variable")
        if not (self.url_variable or self.connection):
            raise ValueError("name the database with `connection` or `url_variable`")
        return self


class Sinks(Settings):
    """The systems that get a copy of the live release."""

    # Each field except `custom` is named after its module in `internal/sinks`.
    postgres: Postgres | None = None
    """Keep the live release in a PostgreSQL view."""
    custom: dict[ExtensionName, Extension] = {}
    """Sinks of your own, by name. Each is a `nightfuse.extensions.Sink`."""

    @model_validator(mode="after")
    def _refuse_built_in_names(self) -> Self:
        for name in self.custom:
            if name in type(self).model_fields:
                raise ValueError(f"the name {name!r} is reserved, so give your sink another one")
        return self

    @property
    def configured(self) -> dict[str, Settings]:
        """The settings of each sink that is in use, by its name."""
        built_in = {name: settings for name, settings in self if settings and name != "custom"}
        return {**built_in, **self.custom}


class Airflow(Settings):
    """Airflow's own settings for all of the table's DAGs."""

    owner: Label | None = None
    """The owner that Airflow shows."""
    pool: Label | None = None
    """The pool that the tasks run in. You have to create it yourself."""
    queue: Label | None = None
    """The queue that the tasks are sent to."""
    tags: list[Label] = []
    """Tags to add to the DAGs."""


def name_prefix(name: str | None) -> str:
    """Return what the names of a table's DAGs, Airflow Asset and sinks start with.

    Example:
        >>> name_prefix("shop"), name_prefix(None)
        ('nightfuse_shop', 'nightfuse')
    """
    return f"nightfuse_{name}" if name else "nightfuse"


class Config(Settings):
    """The whole config file. Only `store` and `models` are required."""

    name: Annotated[str, AfterValidator(_validate_table_name)] | None = None
    """The table's name, if one Airflow runs several tables. It has up to 24 small letters, digits and underscores."""
    store: Location
    """The folder, or the address in S3, Google Cloud Storage or Azure, where nightfuse keeps everything."""
    models: Annotated[dict[Annotated[str, AfterValidator(_validate_model_name)], Model], Field(min_length=1)]
    """The models to fuse, by name. A name consists of letters, digits, `_` and `-`, and must not be `fused`."""
    connections: ConnectionsByPrefix = {}
    """The Airflow connection for each bucket or folder in an object store, as in `{"s3://bucket/dumps": aws_dumps}`.
    The longest prefix of an address decides. Without one, the credentials come from the environment."""
    engine: EngineName = "spark"
    """What runs the jobs. `local` uses this machine's cores and needs no Java. Both publish exactly the same rows."""
    schedule: Schedule = Schedule()
    """When the DAG runs."""
    fusion: Fusion = Fusion()
    """How the lists are fused."""
    audit: Audit = Audit()
    """The limits of the checks."""
    alerts: Alerts = Alerts()
    """Where failures are reported."""
    retention: Retention = Retention()
    """What vacuum keeps."""
    spark: Spark = Spark()
    """How Spark is started."""
    texts: Texts = Texts()
    """Where the questions and the corpus are."""
    evaluation: EvaluationSettings | None = None
    """The judgements with which every run is evaluated."""
    rerank: Rerank | None = None
    """How the top hits are reranked."""
    ask: ChatModel | None = None
    """The chat model with which `nightfuse ask` writes its answers."""
    judge: JudgeModel | None = None
    """The chat model with which `nightfuse judge` writes judgements."""
    serve: Serve = Serve()
    """The settings of the HTTP service."""
    sinks: Sinks = Sinks()
    """The systems that get a copy of the live release."""
    airflow: Airflow = Airflow()
    """Airflow's own settings for the DAGs."""

    @property
    def prefix(self) -> str:
        """What the names of this table's DAGs, Asset and sinks start with."""
        return name_prefix(self.name)

    @property
    def extension_folders(self) -> dict[str, str | None]:
        """The folder of each of the user's checks and rerankers, by its fingerprint. See `Run.with_extensions_from`."""
        extensions = list(self.audit.custom.values())
        if self.rerank and self.rerank.custom:
            extensions.append(self.rerank.custom)
        return {extension.fingerprint: extension.folder for extension in extensions}

    @property
    def locations(self) -> list[str]:
        """The locations of the store, the dumps, the texts and the judgements."""
        dumps = [model.path for model in self.models.values()]
        dumps += [model.full_marker for model in self.models.values() if model.full_marker]
        texts = [files.path for files in self.texts.configured]
        qrels = [self.evaluation.qrels] if self.evaluation else []
        return [self.store, *dumps, *texts, *qrels]

    @property
    def table_connections(self) -> TableConnections:
        """The ids of the connections that this table's jobs use."""
        reranker = self.rerank.connection if self.rerank else None
        return TableConnections(self.store, assign_connections(self.connections, self.locations), reranker)

    @model_validator(mode="after")
    def _require_consistent_sections(self) -> Self:
        if not any(model.weight for model in self.models.values()):
            raise ValueError("at least one model needs a weight above 0")
        if len({name.lower() for name in self.models}) < len(self.models):
            raise ValueError("two models' names differ only in letter case, so they could share a folder")
        if self.rerank and not (self.texts.queries and self.texts.corpus):
            raise ValueError("`rerank` needs `texts: {queries: FILE, corpus: FILE}`")
        if not self.fusion.method_info.needs_scores and any(model.normalize for model in self.models.values()):
            raise ValueError("a model's `normalize` needs a `fusion.method` that uses scores")
        return self
