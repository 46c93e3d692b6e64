"""Record what went wrong with a run, and tell the project's webhook about it once.

`NightRun` calls this module. A stage that fails saves an `Incident` as a run record (a JSON file in the run's folder of
the store), which `nightfuse status` also reads. The alert is sent only when the run ends, because until then a retry
may succeed and clear the incident. A webhook that cannot be reached is logged, and never fails the night.
"""

import json
import logging
import re
from contextlib import suppress
from datetime import date
from http.client import HTTPException
from urllib.error import HTTPError

from nightfuse.errors import DumpError, HeldError, LateError, NightfuseError, Remedy, SinkError
from nightfuse.internal import clouds, files
from nightfuse.internal.config.schema import Alerts
from nightfuse.internal.release.incidents import FoundUpToDate, Incident, IncidentKind, read_incident
from nightfuse.internal.stages import webhook
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record, now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.alert")

_INCIDENT_KINDS: dict[type, IncidentKind] = {
    HeldError: IncidentKind.HELD,
    LateError: IncidentKind.LATE,
    SinkError: IncidentKind.UNSYNCED,
}
# Chat services limit the length of a message. The alert's `cause` field still has the whole text.
_MAX_CAUSE_CHARACTERS = 3000


class Alerted(Record):
    """A run record of the alert that was delivered, so that a repeated task does not send it again.

    Attributes:
        trouble: The incident that the alert was about.
    """

    trouble: Incident


def record_failure(run: Run, error: BaseException | str, alerts: Alerts) -> None:
    """Save an error as the run's incident, for `work` to send later. A dry run records nothing.

    Args:
        run: The run that failed.
        error: The error, or a message that describes it.
        alerts: The webhook to tell immediately if the incident cannot be saved.
    """
    if run.dry_run:
        return
    incident = build_incident(run.night, error)
    try:
        if isinstance(error, DumpError) and read_incident(_list_dump_incident_files(run)):
            # The error is recorded under its models already, so only an earlier attempt's failure has to go.
            run.record_file(Incident).delete()
        else:
            run.record_file(Incident).save(incident)
    except OSError:  # The store itself may be what failed, and then the run's end would find nothing to send.
        send(alerts, run.table, incident)


def record_unusable_dump(run: Run, name: str, error: DumpError) -> None:
    """Save the incident that the named model's dump is missing or invalid. A dry run records nothing."""
    if not run.dry_run:
        run.record_file(Incident, name).save(build_incident(run.night, error))


def has_dump_incident(run: Run, name: str) -> bool:
    """Return whether the named model's dump is on record as missing or invalid."""
    return run.record_file(Incident, name).find_intact() is not None


def clear_dump_incident(run: Run, name: str) -> None:
    """Forget that the named model's dump was missing or invalid in an earlier attempt."""
    run.record_file(Incident, name).delete()


def record_published(run: Run, release: Manifest) -> None:
    """Clear the incident of any earlier attempt, and save a new one if the published release is degraded."""
    incident_file = run.record_file(Incident)
    incident_file.delete()
    if release.degraded:
        cause = " ".join(f"{name} is left out: {release.models[name].absent}" for name in release.missing_models)
        incident_file.save(Incident(kind=IncidentKind.DEGRADED, night=run.night, cause=cause, at=now()))


def record_up_to_date(run: Run) -> None:
    """Record that the night needs no new release, which resolves its earlier incidents. A dry run records nothing."""
    if not run.dry_run:
        run.record_file(FoundUpToDate).save(FoundUpToDate(at=now()))


def work(run: Run, alerts: Alerts) -> None:
    """Send an alert about the run's incident, if it has one that has not been delivered yet."""
    with suppress(OSError):  # An unreachable store must not hide the error that ended the run.
        incident = read_incident([*_list_dump_incident_files(run), run.record_file(Incident)])
        alerted = run.record_file(Alerted).find_intact()
        # Only a new failure is worth another alert. An incident also changes when one of several dumps is fixed.
        if incident is None or (alerted and incident.at <= alerted.trouble.at):
            return
        was_delivered = send(alerts, run.table, incident)
        if was_delivered:
            run.record_file(Alerted).save(Alerted(trouble=incident))


def build_incident(night: date, error: BaseException | str) -> Incident:
    """Describe an error, or a message about one, as an incident that is safe to store and to send.

    Example:
        >>> incident = build_incident(date(2026, 12, 30), ValueError("The password is hunter2."))
        >>> print(incident.kind, "-", incident.cause)
        failed - ValueError; see the log.
    """
    kind = _INCIDENT_KINDS.get(type(error), IncidentKind.FAILED)
    return Incident(kind=kind, night=night, cause=_describe_error(error), at=now())


def send(alerts: Alerts, table: str | None, incident: Incident) -> bool:
    """Post an incident to the webhook, if the config has one.

    Args:
        alerts: The settings that name the variable or the connection with the webhook's address.
        table: The table's name, if it has one, which tells several tables' alerts apart.
        incident: What went wrong.

    Returns:
        Whether the webhook accepted the alert.
    """
    source = alerts.connection or alerts.webhook_variable
    if source is None:
        return False
    try:
        address = webhook.find_address(alerts)
    except NightfuseError as error:
        log.warning("no alert is sent: %s", error)
        return False
    body = _build_body(table, incident)
    try:
        webhook.post_json(address, body)
    except (OSError, ValueError, HTTPException) as error:
        # The address is a secret, and the error's message may contain it, so neither is logged.
        reason = f"status {error.code}" if isinstance(error, HTTPError) else type(error).__name__
        log.warning("the alert could not be delivered to the webhook in %s: %s", source, reason)
        return False
    log.info("told the webhook that the night %s", _describe_kind(incident.kind))
    return True


def _list_dump_incident_files(run: Run) -> list[RecordFile[Incident]]:
    return [run.record_file(Incident, name) for name in sorted(run.models)]


def _describe_error(error: BaseException | str) -> str:
    """Return an error's message, or only its type if the message could hold a secret."""
    if isinstance(error, str):
        return error
    if isinstance(error, NightfuseError):
        return error.format_message(_format_remedy)
    if isinstance(error, OSError) and (files.is_outage(error) or files.is_denied(error)):
        # This message names a file. Only the query string of a URL in it could hold a credential.
        return clouds.without_queries(str(error))
    return f"{type(error).__name__}; see the log."


def _format_remedy(remedy: Remedy) -> str:
    """Write a switch as a command-line flag, such as `--skip-audit`, and any other setting as it is in the config."""
    if remedy.value is True:
        return remedy.flag
    return str(remedy)


def _build_body(table: str | None, incident: Incident) -> bytes:
    """Return the alert as JSON, with a `text` that Slack shows and the incident's fields for programs."""
    sender = f"nightfuse {table}" if table else "nightfuse"
    cause = _shorten_cause(incident)
    text = f"{sender}: the night {incident.night} {_describe_kind(incident.kind)}. {cause}"
    # Slack would take <...> in an id for a link or a mention.
    escaped_text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return json.dumps({"text": escaped_text, "table": table, **incident.model_dump(mode="json")}).encode()


def _shorten_cause(incident: Incident) -> str:
    """Cut a cause to the length of a chat message. Each model gets an equal share, so that all are still named."""
    if len(incident.cause) <= _MAX_CAUSE_CHARACTERS:
        return incident.cause
    parts = re.split(rf"\n(?=\S+, night {incident.night}: )", incident.cause)
    share = _MAX_CAUSE_CHARACTERS // len(parts)
    return "\n".join(part[:share] for part in parts)


def _describe_kind(kind: IncidentKind) -> str:
    """Return the words that follow "the night" in a message, such as "has failed" or "is held"."""
    verb = "has" if kind is IncidentKind.FAILED else "is"
    return f"{verb} {kind}"
