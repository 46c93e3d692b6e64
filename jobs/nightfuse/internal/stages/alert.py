"""Note what went wrong with a run, and tell a webhook once. Nothing here can fail a night."""

import json
import logging
import os
import time
from contextlib import suppress
from datetime import date
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from nightfuse.errors import HeldError, LateError, NightfuseError, SinkError
from nightfuse.internal import clouds, files
from nightfuse.internal.config.schema import Alerts
from nightfuse.internal.release.incidents import Incident, IncidentKind
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record, now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.alert")
_TIMEOUT_SECONDS = 10
_RETRY_PAUSES_SECONDS = (1, 2, 4)
_LONGEST_PAUSE_SECONDS = 60
_KINDS: dict[type, IncidentKind] = {
    HeldError: IncidentKind.HELD,
    LateError: IncidentKind.LATE,
    SinkError: IncidentKind.UNSYNCED,
}


class Alerted(Record):
    trouble: Incident


def build_incident(night: date, error: BaseException | str) -> Incident:
    """Another library's message could hold a secret, so only its type is told, unless it is about a file."""
    kind = _KINDS.get(type(error), IncidentKind.FAILED)
    cause = error if isinstance(error, str) else f"{type(error).__name__}; see the log."
    if isinstance(error, OSError) and (files.is_outage(error) or files.is_denied(error)):
        cause = clouds.without_queries(str(error))
    if isinstance(error, NightfuseError):
        cause = error.format_message(
            lambda one: f"--{one.setting.replace('_', '-')}" if one.value is True else str(one)
        )
    return Incident(kind=kind, night=night, cause=cause, at=now())


def record(run: Run, error: BaseException | str, alerts: Alerts) -> None:
    if not run.dry_run:
        try:
            run.record_file(Incident).save(build_incident(run.night, error))
        except OSError:  # the store itself may be what failed, and then nothing can wait for the run's end
            send(alerts, run.table, build_incident(run.night, error))


def record_published(run: Run, release: Manifest) -> None:
    run.record_file(Incident).delete()
    if release.degraded:
        cause = " ".join(f"{name} is left out: {release.models[name].absent}" for name in release.missing_models)
        run.record_file(Incident).save(Incident(kind=IncidentKind.DEGRADED, night=run.night, cause=cause, at=now()))


def work(run: Run, alerts: Alerts) -> None:
    with suppress(OSError):
        trouble, told = run.record_file(Incident).find_intact(), run.record_file(Alerted).find_intact()
        if trouble and not (told and told.trouble == trouble) and send(alerts, run.table, trouble):
            run.record_file(Alerted).save(Alerted(trouble=trouble))


def send(alerts: Alerts, table: str | None, trouble: Incident) -> bool:
    """The address is a secret, so neither it nor an error's text is logged."""
    if (variable := alerts.webhook_variable) is None:
        return False
    address = os.environ.get(variable, "").strip()
    if not address.startswith(("https://", "http://")):
        log.warning("no alert is sent: the environment variable %s holds no http or https address", variable)
        return False
    verb = "has" if trouble.kind is IncidentKind.FAILED else "is"
    sender = f"nightfuse {table}" if table else "nightfuse"
    text = f"{sender}: the night {trouble.night} {verb} {trouble.kind}. {trouble.cause[:3000]}"
    # Slack would take <...> in an id for a link or a mention.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps({"text": escaped, "table": table, **trouble.model_dump(mode="json")}).encode()
    try:
        _post_with_retries(address, body)
    except (OSError, ValueError, HTTPException) as error:
        said = f"status {error.code}" if isinstance(error, HTTPError) else type(error).__name__
        log.warning("the webhook in %s took no alert: %s", variable, said)
        return False
    log.info("told the webhook that the night %s %s", verb, trouble.kind)
    return True


def _post_with_retries(address: str, body: bytes) -> None:
    """Post the body, and try again after a connection error, a timeout, a rate limit or a server error."""
    for pause in _RETRY_PAUSES_SECONDS:
        try:
            _post(address, body)
            return
        except HTTPError as error:
            if error.code < 500 and error.code not in (408, 429):
                raise
            requested = _parse_retry_after(error.headers.get("Retry-After", ""))
            time.sleep(min(max(pause, requested), _LONGEST_PAUSE_SECONDS))
        except (OSError, HTTPException):
            time.sleep(pause)
    _post(address, body)


def _post(address: str, body: bytes) -> None:
    """Post a JSON body once, following redirects."""
    request = Request(address, body, {"Content-Type": "application/json"})
    build_opener(_RepostOnRedirect).open(request, timeout=_TIMEOUT_SECONDS).close()


def _parse_retry_after(header: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or a date, or 0 if it is neither."""
    with suppress(ValueError):
        return int(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


class _RepostOnRedirect(HTTPRedirectHandler):
    """Repeats a redirected POST with its body. By default, urllib turns it into an empty GET or refuses it."""

    def redirect_request(self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Request | None:
        """Return the request for the new address, or None if the redirect would give up HTTPS or leave HTTP."""
        if urlsplit(newurl).scheme not in ("https", req.type):
            return None
        return Request(newurl, req.data, req.headers)
