"""Delivery of an alert to a webhook that redirects, limits its rate or fails."""

import logging
import time
from datetime import timedelta
from email.utils import format_datetime
from urllib.parse import urlsplit

import pytest

from nightfuse.internal.config.schema import Alerts
from nightfuse.internal.stages import alert
from nightfuse.internal.store.records import now
from tests.support.project import NIGHT
from tests.support.server import endpoint


@pytest.fixture
def pauses(monkeypatch):
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


@pytest.fixture
def send(monkeypatch, caplog, pauses, tmp_path):
    """Send an alert to a server that gives these replies in turn, and then keeps giving the last one.

    In a reply's headers, `{server}` stands for that server's host and port, and `{folder}` for the test's own folder.
    """
    caplog.set_level(logging.DEBUG)

    def call(*replies):
        waiting = list(replies)

        def reply(_):
            answer = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            if isinstance(answer, Exception):
                raise answer  # The server closes the connection without a reply.
            if isinstance(answer, tuple):
                status, headers = answer
                places = {"server": urlsplit(url).netloc, "folder": tmp_path}
                return status, {name: value.format(**places) for name, value in headers.items()}
            return answer

        with endpoint(reply) as (url, requests):
            monkeypatch.setenv("HOOK", f"{url}/s3cret")
            delivered = alert.send(Alerts(webhook_variable="HOOK"), None, alert.build_incident(NIGHT, "It broke."))
        assert "s3cret" not in caplog.text and "127.0.0.1" not in caplog.text
        return delivered, requests

    return call


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirected_alert_is_posted_with_its_body(send, status):
    delivered, requests = send((status, {"Location": "/moved/s3cret"}), {})
    assert delivered
    assert [request.path for request in requests] == ["/v1/s3cret", "/moved/s3cret"]
    assert requests[1].body == requests[0].body


@pytest.mark.parametrize(
    "location", ["/s3cret", "file://{folder}/s3cret", "ftp://{server}/s3cret", "http://[s3cret", ""]
)
def test_a_redirect_that_leads_nowhere_is_not_a_delivery(send, caplog, location):
    delivered, requests = send((307, {"Location": location}))
    assert not delivered and len(requests) <= 6
    assert "could not be delivered" in caplog.text


@pytest.mark.parametrize("failure", [(408, {}), (429, {}), (500, {}), (503, {}), ConnectionResetError()], ids=repr)
def test_a_passing_failure_is_retried_after_growing_pauses(send, pauses, failure):
    delivered, requests = send(failure, failure, {})
    assert (delivered, len(requests), pauses) == (True, 3, [1, 2])


@pytest.mark.parametrize(("header", "pause"), [("7", 7), ("86400", 60), ("-1", 1), ("nan", 1), ("soon", 1)])
def test_retry_after_is_honoured_up_to_a_minute(send, pauses, header, pause):
    delivered, _ = send((429, {"Retry-After": header}), {})
    assert (delivered, pauses) == (True, [pause])


def test_retry_after_may_be_a_date(send, pauses):
    date = format_datetime(now() + timedelta(seconds=40), usegmt=True)
    delivered, _ = send((503, {"Retry-After": date}), {})
    assert delivered and pauses == [pytest.approx(40, abs=5)]


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (429, 4), (500, 4)])
def test_a_lasting_failure_is_given_up_and_logged(send, pauses, caplog, status, attempts):
    delivered, requests = send((status, {}))
    assert (delivered, len(requests), len(pauses)) == (False, attempts, attempts - 1)
    assert f"status {status}" in caplog.text
