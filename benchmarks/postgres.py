"""A temporary PostgreSQL server on loopback, for the benchmarks and the tests."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PASSWORD = "dummy-password"


def free_port() -> int:
    """Return a loopback port that is unused at the moment. The port is not reserved."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def programs() -> Path | None:
    """Return the folder that holds PostgreSQL's server programs, or None if they are not installed."""
    initdb_on_path = shutil.which("initdb")
    if initdb_on_path:
        return Path(initdb_on_path).parent
    # Debian installs the server programs outside PATH, in a folder for each version.
    return max((initdb.parent for initdb in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)


class Server:
    """A new PostgreSQL server that keeps its files in the given empty folder. It does not run until it is started.

    Attributes:
        port: The loopback port that the server listens on, which stays the same after a restart.
        url: The connection URL of the superuser, including the password.
    """

    def __init__(self, folder: str) -> None:
        self.port = free_port()
        self.url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._folder = folder
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        Path(folder, "password").write_text(PASSWORD)
        self._run("initdb", "--username=postgres", "--pwfile=password", "--auth=md5", "--encoding=UTF8", "--no-sync")

    def start(self) -> None:
        """Start the server, and wait until it accepts connections."""
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def stop(self) -> None:
        """Disconnect all clients, and wait until the server has stopped. Its data is kept."""
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def _run(self, program: str, *arguments: str) -> None:
        """Run one of PostgreSQL's programs on this server's data."""
        command = [f"{programs()}/{program}", "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running() -> Iterator[Server]:
    """Yield a running server, and afterwards stop it and delete its files."""
    with TemporaryDirectory(prefix="nightfuse-postgres-") as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
