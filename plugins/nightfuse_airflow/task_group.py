"""`NightfuseTaskGroup`, which puts a night's tasks into a DAG of the user's own."""

from collections.abc import Mapping
from inspect import signature
from os import PathLike
from typing import Any

from airflow.sdk import DAG, BaseOperator, TaskGroup, XComArg

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import describe_unknown
from nightfuse_airflow import table_directory, tasks
from nightfuse_airflow.run_request import RequestSource
from nightfuse_airflow.stages import add_night_tasks
from nightfuse_airflow.table import REQUIRED_TASK_ARGUMENTS, RETRY_DEFAULTS, Table
from nightfuse_airflow.trigger_form import build_form

_GROUP_ARGUMENTS = set(signature(TaskGroup).parameters)
# Each of the group's tasks has its own id and outlets.
_OPERATOR_ARGUMENTS = set(signature(BaseOperator.__init__).parameters) - {"self", "kwargs", "task_id", "outlets"}


class NightfuseTaskGroup(TaskGroup):
    """The tasks of the nightly DAG, as a group that you can place between tasks of your own.

    A task after the group runs once the night is published or found up to date. It does not run if the night is held
    or has failed. The group adds the nightly DAG's fields to your DAG's trigger form, and the tag `nightfuse`.

    Args:
        config: The config file. The default is the file that `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.
        night: The night to publish, as a template or as another task's output. By default it is chosen as in the
            nightly DAG.
        group_id: The group's id. The default is `nightfuse`, or `nightfuse_shop` for a table with the name `shop`.
        default_args: Arguments for every task of the group.
        **arguments: Further arguments of Airflow's `TaskGroup`, or of its operators, such as `retries` or
            `on_failure_callback`. A `trigger_rule` applies only to the first task.

    Attributes:
        night: The night as `YYYY-MM-DD`. Pass it to a later task as an argument.
        release_id: The id of the night's current release, to be passed on in the same way.
        output: A dict with these two, and with `degraded`, `live` and `live_night` as in the table's Asset events.

    Raises:
        NightfuseError: The config is missing or invalid, or an argument is unknown.
    """

    night: XComArg
    release_id: XComArg
    output: XComArg

    def __init__(
        self,
        config: str | PathLike[str] | None = None,
        *,
        night: Any = None,
        group_id: str | None = None,
        default_args: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        table = Table(config)
        group_arguments, operator_arguments = _split_arguments(arguments)
        task_arguments = {**table.task_arguments, **(default_args or {}), **operator_arguments}
        group_arguments["default_args"] = task_arguments | REQUIRED_TASK_ARGUMENTS
        super().__init__(group_id=group_id or table.config.prefix, **group_arguments)
        for name, value in RETRY_DEFAULTS.items():
            if name not in self.dag.default_args:
                self.default_args.setdefault(name, value)

        source = RequestSource(field_prefix=f"{self.group_id}.", has_own_night=night is not None)
        _add_form_fields(self.dag, table, source)
        table_directory.register(self.dag, table.config)
        with self.dag, self:
            night_tasks = add_night_tasks(table, source, night)
            result: Any = tasks.result.override(trigger_rule="all_success")(table, night_tasks.run_location)
            night_tasks.last >> result
        self.output = result
        self.night = result["night"]
        self.release_id = result["release_id"]


def _split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments for the group and those for its tasks. Airflow would ignore a misspelt one of the latter."""
    group_arguments, operator_arguments = {}, {}
    for name, value in arguments.items():
        if name in _GROUP_ARGUMENTS:
            group_arguments[name] = value
        elif name in _OPERATOR_ARGUMENTS:
            operator_arguments[name] = value
        else:
            known = sorted(_GROUP_ARGUMENTS | _OPERATOR_ARGUMENTS)
            raise NightfuseError(f"NightfuseTaskGroup got an {describe_unknown('argument', name, known)}")
    return group_arguments, operator_arguments


def _add_form_fields(dag: DAG, table: Table, source: RequestSource) -> None:
    """Add the nightly DAG's fields to a DAG's form, in a section of their own. A field that it already has stays."""
    for field, param in build_form(table.config).items():
        name = source.name_field(field)
        if name not in dag.params:
            param.schema["section"] = table.config.prefix
            dag.params[name] = param
