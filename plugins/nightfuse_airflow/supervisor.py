"""Keep the services of a local Airflow running: start them, restart one that dies, and stop them at the end."""

import logging
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from nightfuse.errors import NightfuseError

log = logging.getLogger("nightfuse.airflow")

# A function that starts a service. Leaving the context that it returns ends the service and all of its children.
Starter = Callable[[], AbstractContextManager[subprocess.Popen]]

_POLL_SECONDS = 0.5
# A service that dies this often within this time has a fault that another restart will not cure.
_MAX_EXITS = 4
_EXIT_WINDOW_SECONDS = 300


class _Service:
    """One running service, and the times at which it has died."""

    def __init__(self, starter: Starter) -> None:
        self._starter = starter
        self._cleanup = ExitStack()
        self._exit_times: list[float] = []
        self._process = self._cleanup.enter_context(starter())

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def record_exit(self) -> int:
        """Note that the service has died, and return how often it has died recently."""
        now = time.monotonic()
        self._exit_times = [earlier for earlier in self._exit_times if now - earlier < _EXIT_WINDOW_SECONDS]
        self._exit_times.append(now)
        return len(self._exit_times)

    def restart(self) -> None:
        self.stop()
        self._process = self._cleanup.enter_context(self._starter())

    def stop(self) -> None:
        self._cleanup.close()


class Supervisor(ExitStack):
    """A context manager that owns running services, and stops them in reverse order when its `with` block ends.

    Args:
        logs: The folder that has the file `NAME.log` for each service. Messages point the user to it.
    """

    def __init__(self, logs: Path) -> None:
        super().__init__()
        self._logs = logs
        self._services: dict[str, _Service] = {}

    def start(self, name: str, starter: Starter) -> None:
        """Start a service, and keep `starter` in order to restart it."""
        self._services[name] = _Service(starter)
        self.callback(self._services[name].stop)

    def require_alive(self) -> None:
        """Raise a `NightfuseError` if any service has stopped."""
        for name, service in self._services.items():
            if service.has_exited():
                raise NightfuseError(f"Airflow's {name} has stopped. See {self._logs / name}.log.")

    def watch(self) -> None:
        """Restart each service that dies, until the user presses Ctrl-C.

        Raises:
            NightfuseError: A service keeps dying.
        """
        with suppress(KeyboardInterrupt):
            while True:
                for name, service in self._services.items():
                    if service.has_exited():
                        self._restart(name, service)
                time.sleep(_POLL_SECONDS)

    def _restart(self, name: str, service: _Service) -> None:
        log_file = self._logs / f"{name}.log"
        if service.record_exit() >= _MAX_EXITS:
            raise NightfuseError(
                f"Airflow's {name} has stopped {_MAX_EXITS} times within {_EXIT_WINDOW_SECONDS // 60} minutes, "
                f"so it will not be restarted again. See {log_file}."
            )
        log.warning("Airflow's %s has stopped, and is being restarted. See %s.", name, log_file)
        service.restart()
