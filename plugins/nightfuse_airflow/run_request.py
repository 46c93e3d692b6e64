"""Works out which night a DAG run is for, and with which options.

The night is the first of these that the run has:

1. The field `night` of its conf, which is what the trigger form sends.
2. The argument `night` of a `NightfuseTaskGroup`.
3. The latest `night` in the `extra` of the Asset events that started it.
4. The date of its logical date, or else of its start, in the schedule's time zone.
"""

from dataclasses import dataclass
from datetime import date
from typing import Any

from airflow.sdk import Context

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.config.schema import Config
from nightfuse_airflow import trigger_form
from nightfuse_airflow.asset_events import find_announced_night


@dataclass(frozen=True)
class RequestSource:
    """Says how a DAG passes the answers in its trigger form to nightfuse.

    Attributes:
        field_prefix: What the names of nightfuse's fields start with. It is empty in nightfuse's own DAGs. In a user's
            DAG it keeps them apart from the user's params, which may well include a `k` or a `top_k`.
        is_preview: Whether every run is a dry run, which publishes nothing.
        has_own_night: Whether the DAG's author chooses the night, so that the run's date must not stand in for it.
    """

    field_prefix: str = ""
    is_preview: bool = False
    has_own_night: bool = False

    def name_field(self, field: str) -> str:
        """Return the name that one of the form's fields has in this DAG. All of a DAG's tasks share one `night`."""
        return field if field == "night" else self.field_prefix + field

    def select_conf(self, dag_run: Any) -> dict[str, Any]:
        """Return the part of a DAG run's conf that is meant for nightfuse, without the prefix."""
        selected = {}
        for key, value in (dag_run.conf or {}).items():
            if key == "night" or key.startswith(self.field_prefix):
                selected[key.removeprefix(self.field_prefix)] = value
        return selected

    def read_options(self, config: Config, context: Context, night: Any = None) -> dict[str, Any]:
        """Return the options of `Project.start_run` for the running DAG.

        Args:
            config: The table's settings.
            context: The running task's context.
            night: The night that the DAG's author has chosen, if any.

        Returns:
            The options. They have no `night` if the run's date decides.

        Raises:
            NightfuseError: The conf is invalid, the author's night is empty, or an Asset event names something that
                is not a night.
        """
        dag_run = context["dag_run"]
        if self.field_prefix:
            self._refuse_keys_with_wrong_prefix(config, context)
        is_backfill = dag_run.run_type == "backfill"
        was_cleared = bool(dag_run.clear_number)
        options = trigger_form.parse_conf(config, self.select_conf(dag_run), is_backfill, was_cleared)
        if self.is_preview:
            options["dry_run"] = True
        if "night" not in options:
            if self.has_own_night and not night:
                raise NightfuseError("The group's argument `night` is empty in this run. It must give a date.")
            options["night"] = night or find_announced_night(context)
        return options

    def _refuse_keys_with_wrong_prefix(self, config: Config, context: Context) -> None:
        """Refuse a key such as `dry_run` in the conf of a user's DAG. To ignore it would publish the night."""
        our_keys = set(trigger_form.list_conf_keys(config)) - {"night"}
        params = context["dag"].params
        for key in context["dag_run"].conf or {}:
            prefix, _, field = key.rpartition(".")
            is_for_a_group = f"{prefix}.skip_audit" in params
            if field in our_keys and key not in params and not is_for_a_group:
                raise NightfuseError(
                    f"The run's conf has `{key}`. If that is meant for nightfuse, call it `{self.name_field(field)}`. "
                    "If it is meant for your own tasks, add it to your DAG's `params`."
                )

    def find_requested_night(self, context: Context) -> date | None:
        """Return the night that a failed `resolve_night` was asked for, even if the rest of its request is invalid."""
        dag_run = context["dag_run"]
        night = trigger_form.find_requested_night(self.select_conf(dag_run), dag_run.run_type == "backfill")
        task: Any = context["task"]
        try:
            return night or parse_night(task.op_kwargs.get("night") or find_announced_night(context) or "")
        except NightfuseError:
            return None
