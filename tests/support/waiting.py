"""Wait for something that another thread or process does."""

import time


def until(condition, seconds=240):
    """Poll `condition` and return its first true value. The time limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value
