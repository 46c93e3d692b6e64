"""Keep Airflow's own backfill form from publishing other settings than those that it shows.

The form shows a DAG's fields, but Airflow drops their values in two cases:

- Since Airflow 3.3, the form sends `dag_run_conf: null` unless "Override parameters on existing runs" is ticked.
- Before Airflow 3.3, a run that is reprocessed keeps its old conf, whatever the form sends.

Afterwards, such a run looks exactly like one from `airflow backfill create`, so no task can detect the loss. Only the
form's request reveals it. `BackfillGuard` therefore refuses that request in the API server, and the form displays the
reason. The opposite case, a reprocessed run that still has settings in its old conf, is refused by `trigger_form`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

FORM_MARKER = "nightfuse_backfill_dag"
"""A key in the schema of each of nightfuse's fields, in whatever DAG. Its value is the id of the backfill DAG."""

_BACKFILLS_PATH = "/api/v2/backfills"


def list_filled_keys(conf: Mapping[str, Any]) -> list[str]:
    """Return the keys of a conf whose fields are neither empty nor switched off. A weight of 0 counts as filled."""
    return [key for key, value in conf.items() if value not in (None, "") and value is not False]


def find_refusal(backfill: Mapping[str, Any], params: Mapping[str, Any]) -> str | None:
    """Return why a backfill might not use the settings in its form, or None if it will.

    Args:
        backfill: The body of a request to create a backfill.
        params: The params of its DAG, as Airflow's REST API describes them.
    """
    fields = [name for name, param in params.items() if FORM_MARKER in param["schema"]]
    if not fields:
        return None
    backfill_dag = params[fields[0]]["schema"][FORM_MARKER]

    # A program that has no settings to give leaves the key out. Only an explicit null may stand for lost values.
    conf = backfill.get("dag_run_conf", {})
    if conf is None:
        return (
            "nightfuse has refused this backfill, because Airflow would ignore the form's fields. Trigger the DAG "
            f'{backfill_dag} instead, or tick "Override parameters on existing runs". In a call of the API, send {{}} '
            "as `dag_run_conf`, and not null."
        )

    # The key `dry_run` has no field, but one can type it into the form's JSON.
    dry_run_keys = [key for key in conf if key.rpartition(".")[2] == "dry_run" and key not in params]
    filled_keys = [key for key in list_filled_keys(conf) if key in fields or key in dry_run_keys]
    if filled_keys and backfill.get("reprocess_behavior", "none") != "none":
        return (
            f"nightfuse has refused this backfill, because it sets {', '.join(filled_keys)} for runs that may exist "
            f"already, and such a run can keep its old settings. Trigger the DAG {backfill_dag} instead."
        )
    return None


class BackfillGuard:
    """An ASGI middleware that applies `find_refusal` to requests for a new backfill, and passes on all others.

    Args:
        app: The rest of Airflow's API server.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request."""
        if scope.get("method") != "POST" or not scope["path"].endswith(_BACKFILLS_PATH):
            await self._app(scope, receive, send)
            return

        # Every Airflow process loads the plugin, but only the API server needs these.
        from starlette.requests import Request
        from starlette.responses import JSONResponse

        body = await Request(scope, receive).body()
        backfill = _parse_backfill(body)
        if backfill:
            refusal = find_refusal(backfill, await self._read_params(scope, backfill["dag_id"]))
            if refusal:
                await JSONResponse({"detail": refusal}, status_code=400)(scope, receive, send)
                return

        unread_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_body_again() -> Message:
            return unread_messages.pop() if unread_messages else await receive()

        await self._app(scope, receive_body_again, send)

    async def _read_params(self, scope: Scope, dag_id: str) -> dict[str, Any]:
        """Ask Airflow's REST API for a DAG's params, within this process and with the caller's own credentials."""
        import httpx

        path = f"{scope['path'].removesuffix(_BACKFILLS_PATH)}/api/v2/dags/{dag_id}/details"
        details_scope = {**scope, "method": "GET", "path": path, "raw_path": quote(path).encode()}

        async def get_details(_: Scope, receive: Receive, send: Send) -> None:
            await self._app(details_scope, receive, send)

        # The transport only collects the response, and opens no connection.
        async with httpx.AsyncClient(transport=httpx.ASGITransport(get_details), trust_env=False) as client:
            response = await client.get("http://localhost/")
        if response.is_client_error:  # The DAG does not exist or the caller may not read it, so no form was shown.
            return {}
        return response.raise_for_status().json()["params"] or {}


def _parse_backfill(body: bytes) -> dict[str, Any] | None:
    """Return a request's body, or None if it is malformed, in which case Airflow refuses the request itself."""
    try:
        backfill = json.loads(body)
    except ValueError:
        return None
    if not isinstance(backfill, dict) or not isinstance(backfill.get("dag_id"), str):
        return None
    return backfill if isinstance(backfill.get("dag_run_conf"), dict | None) else None
