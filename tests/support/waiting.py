"""Wait for something that another thread or process does."""

import time


def until(condition, seconds=240):
    """Poll `condition` and return its first true value. The time limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        value = condition()
        if value:
            return value
        assert asked_at < deadline, "it never happened"
        # An expensive question, such as a request to Airflow, is asked less often, to leave the CPU to the real work.
        cost = time.monotonic() - asked_at
        time.sleep(min(max(20 * cost, 0.1), 2))
