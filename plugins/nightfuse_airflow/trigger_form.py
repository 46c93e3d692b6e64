"""The form with which a person triggers the nightly DAG, its preview or the backfill DAG.

Airflow draws the form from the DAG's params, and hands the answers to the run as its "conf". This module defines the
fields and turns a conf into options for `Project.start_run`. For example, the conf `{"weight_e5": 2, "k": None}`
becomes `{"weights": {"e5": 2}}`.
"""

from collections.abc import Mapping
from datetime import date
from typing import Any

from airflow.sdk import Param

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.base import describe_unknown
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.config.schema import Config
from nightfuse_airflow.backfill_guard import FORM_MARKER, list_filled_keys

_WEIGHT_PREFIX = "weight_"
_REASON_KEY = "skip_audit_reason"
# No sensible weight, k or top_k is this large, so a larger number is a typing mistake.
_MAX_NUMBER = 1_000_000
# Airflow does not tell a run which of its own backfills it belongs to, so they share one cap on reranking requests.
_BACKFILL_BUDGET = "airflow-backfills"
_SWITCH_TITLES = {"skip_audit": "Skip the audit", "republish": "Republish", "skip_rerank": "Skip reranking"}
PREVIEW_REPUBLISH_TITLE = "Ignore rollbacks"
"""The title that the switch `republish` has in the preview's form."""


def build_form(config: Config) -> dict[str, Any]:
    """Return the fields of the nightly DAG's form, as the `params` of a DAG."""
    backfill_dag = name_backfill_dag(config)
    night = _build_night_field(config)
    night.description = f"{night.description} To run a range of nights, trigger the DAG {backfill_dag}."
    budget_meaning = "each night has its own cap, and all of Airflow's own backfills share one"
    fields = {"night": night, **_build_publishing_fields(config, budget_meaning)}
    for field in fields.values():
        field.schema[FORM_MARKER] = backfill_dag
    return fields


def build_backfill_form(config: Config) -> dict[str, Any]:
    """Return the fields of the backfill DAG's form: a range of nights, and the nightly form's settings."""
    return {
        "first_night": Param(type="string", format="date", title="First night", description="Choose the oldest night."),
        "last_night": Param(
            type="string", format="date", title="Last night", description="Choose the newest night. It is included."
        ),
        "plan_only": _build_switch(
            "Plan only", "Switch this on to see what each night needs, in the log of `plan`. Nothing is changed."
        ),
        **_build_publishing_fields(config, "the nights of this backfill share a new cap"),
    }


def name_backfill_dag(config: Config) -> str:
    """Return the id of the table's backfill DAG."""
    return f"{config.prefix}_backfill"


def _build_publishing_fields(config: Config, meaning_of_empty_budget: str) -> dict[str, Param]:
    """Return the fields that say how a night is fused and published."""
    fields = _build_fusion_fields(config)
    fields["skip_audit"] = _build_switch(
        _SWITCH_TITLES["skip_audit"],
        "Switch this on to publish the release even if it fails a check. Read its report first.",
    )
    fields[_REASON_KEY] = Param(
        None,
        type=["null", "string"],
        maxLength=500,
        title="Reason to skip the audit",
        description="Say why the release is right, such as a new version of a model. The release keeps this note.",
    )
    fields["republish"] = _build_switch(
        _SWITCH_TITLES["republish"],
        "Switch this on to publish a release that was rolled back, or that another writer has changed.",
    )
    if config.rerank:
        fields["skip_rerank"] = _build_switch(
            _SWITCH_TITLES["skip_rerank"],
            "Switch this on to publish the fused order, for example while the reranker is down.",
        )
        fields["budget"] = _build_budget_field(meaning_of_empty_budget)
    return fields


def build_preview_form(config: Config) -> dict[str, Any]:
    """Return the fields of the preview's form. They have the nightly DAG's keys, so one conf suits both DAGs."""
    fields = {"night": _build_night_field(config), **_build_fusion_fields(config)}
    fields["skip_audit"] = _build_switch(
        _SWITCH_TITLES["skip_audit"],
        "Switch this on to preview the release with its failed checks overridden. An optional model that fails a "
        "check then stays in the fusion, provided that the other models pass theirs.",
    )
    fields["republish"] = _build_switch(
        PREVIEW_REPUBLISH_TITLE,
        "Switch this on to preview a release that was rolled back, or that another writer has changed. Otherwise "
        "such a release is not fused. The table stays as it is.",
    )
    if config.rerank:
        fields["skip_rerank"] = _build_switch(
            _SWITCH_TITLES["skip_rerank"], "Switch this on to preview the fused order, without calling the reranker."
        )
        fields["budget"] = _build_budget_field("the preview's requests count against the night's own cap")
    return fields


def _build_night_field(config: Config) -> Param:
    description = (
        f"Choose the night to fuse. If you leave this empty, the run's logical date in {config.schedule.timezone} "
        "decides."
    )
    return Param(None, type=["null", "string"], format="date", title="Night", description=description)


def _build_fusion_fields(config: Config) -> dict[str, Param]:
    """Return the fields that choose how a night is fused.

    A number field starts empty instead of showing the config's value. That way, the release's manifest lists as
    overrides only the values that someone typed.
    """
    fields = {}
    for name, model in config.models.items():
        fields[_WEIGHT_PREFIX + name] = _build_number_field(
            f"Weight of {name}", "Set how much this model counts in the fusion.", model.weight
        )
    fields["k"] = _build_number_field("k", "Set the constant of Reciprocal Rank Fusion.", config.fusion.k)
    fields["top_k"] = _build_number_field(
        "top_k", "Set how many hits to keep for each query.", config.fusion.top_k, json_type="integer", minimum=1
    )
    return fields


def _build_number_field(
    title: str, purpose: str, configured: float, json_type: str = "number", minimum: int = 0
) -> Param:
    description = f"{purpose} Leave it empty to use the config's value, {configured:g}."
    return Param(
        None, type=["null", json_type], minimum=minimum, maximum=_MAX_NUMBER, title=title, description=description
    )


def _build_switch(title: str, description: str) -> Param:
    return Param(False, type="boolean", title=title, description=description)


def _build_budget_field(meaning_if_empty: str) -> Param:
    description = (
        "Runs that have the same name here share one cap of `rerank.max_requests`, so a new name starts a new cap. "
        f"If you leave this empty, {meaning_if_empty}."
    )
    return Param(None, type=["null", "string"], title="Budget", description=description)


def find_requested_night(conf: Mapping[str, Any], is_backfill: bool) -> date | None:
    """Return the night that a conf asks for, even if the rest of the conf is invalid.

    The result is None if the conf has no valid night, and in a backfill, whose runs stand for their logical dates.
    """
    if is_backfill:
        return None
    try:
        return parse_night(conf.get("night", ""))
    except NightfuseError:
        return None


def list_conf_keys(config: Config) -> list[str]:
    """Return the keys that the conf of a night's run may have. The key `dry_run` is valid without a field."""
    return [*build_form(config), "dry_run"]


def parse_conf(config: Config, conf: Mapping[str, Any], is_backfill: bool, was_cleared: bool = False) -> dict[str, Any]:
    """Turn a DAG run's conf into the options of `Project.start_run`.

    Args:
        config: The table's settings, which decide what fields the form has.
        conf: The form's answers, or the JSON that was sent through Airflow's API or command line.
        is_backfill: Whether the DAG run belongs to one of Airflow's own backfills.
        was_cleared: Whether the DAG run has run before, as one that a backfill reprocesses has.

    Returns:
        The options, without the fields that were left empty.

    Raises:
        NightfuseError: The conf has an unknown key, or a key that a backfill must not have.
    """
    if is_backfill and was_cleared:
        _refuse_leftover_settings(config, conf)
    options = _convert_to_options(conf, known_keys=list_conf_keys(config))
    if is_backfill:
        _require_valid_for_backfill(options)
        options.setdefault("budget", _BACKFILL_BUDGET)
    return options


def parse_backfill_conf(config: Config, conf: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the conf of the backfill DAG into the options of its runs, plus `first_night`, `last_night` and `plan_only`.

    Raises:
        NightfuseError: The conf has an unknown key, or does not give the range.
    """
    options = _convert_to_options(conf, known_keys=list(build_backfill_form(config)))
    for key in ("first_night", "last_night"):
        if key not in options:
            raise NightfuseError(f"The run's conf has no `{key}`. Give the first and the last night of the backfill.")
        options[key] = parse_night(options[key])
    options.setdefault("plan_only", False)
    return options


def _convert_to_options(conf: Mapping[str, Any], known_keys: list[str]) -> dict[str, Any]:
    # Airflow accepts any key, so a misspelt one would be ignored.
    unknown_keys = conf.keys() - known_keys
    if unknown_keys:
        raise NightfuseError(f"The run's conf has an {describe_unknown('field', min(unknown_keys), known_keys)}")

    options: dict[str, Any] = {"weights": {}}
    for key, value in conf.items():
        if value in (None, ""):
            continue
        if key.startswith(_WEIGHT_PREFIX):
            options["weights"][key.removeprefix(_WEIGHT_PREFIX)] = value
        else:
            options[key] = value
    reason = options.pop(_REASON_KEY, None)
    if reason and options.get("skip_audit"):
        options["skip_audit"] = reason
    return options


def _refuse_leftover_settings(config: Config, conf: Mapping[str, Any]) -> None:
    """Refuse the settings of a reprocessed run. Its conf may be its earlier one, and a task has no way to find out."""
    filled_keys = list_filled_keys(conf)
    if filled_keys:
        raise NightfuseError(
            f"This run has run before, and its conf sets {', '.join(filled_keys)}. That may be left over from the "
            "earlier run, so nothing is published. To run these nights again, trigger the DAG "
            f"{name_backfill_dag(config)}, or use `nightfuse backfill`."
        )


def _require_valid_for_backfill(options: Mapping[str, Any]) -> None:
    if "night" in options:
        raise NightfuseError("A backfill gives every run the same conf, so it must not set `night`. Leave it empty.")
    if options.get("dry_run"):
        raise NightfuseError("This run's conf has `dry_run`, so the backfill would publish nothing. Leave it out.")


def format_remedy(remedy: Remedy) -> str:
    """Write the setting that an error message recommends in the words of Airflow's forms.

    For example, `skip_audit` becomes `"Skip the audit" switched on`. A setting that no form has is written as it is
    in the config.
    """
    if remedy.setting in _SWITCH_TITLES:
        switch = f'"{_SWITCH_TITLES[remedy.setting]}" switched on'
        return f"{switch} and a reason" if remedy.takes_reason else switch
    if remedy.value is True:
        # The other switches of the command line, such as `--withdraw`, are actions in the rollback DAG's form.
        return f"the action `{remedy.setting}`"
    return str(remedy)
