"""Prepare what `nightfuse serve` needs before it starts: the access token, a release tracker and a socket.

The tracker, `serving.tracker`, follows the newest published rankings and keeps a local copy of them.
"""

import os
import socket
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.loading import WORK_FOLDER, absolute_location, create_work_folder
from nightfuse.internal.config.schema import Config
from nightfuse.internal.search.misses import MissRecorder
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.internal.store import table_name
from nightfuse.internal.store.store import Store


def read_token(variable: str | None, host: str) -> str | None:
    """Return the token that clients must send, or None if the server may do without one.

    Args:
        variable: The environment variable that holds the token, if one is configured.
        host: The address that the server will listen on. Only a loopback address may go without a token.

    Raises:
        NightfuseError: The variable is empty, or other machines could connect and there is no token.
    """
    if variable:
        token = os.environ.get(variable, "").strip()
        if not token:
            # The message leaves the name out, in case the token itself was given in its place.
            raise NightfuseError("The environment variable that should hold the token is empty, or not set.")
        return token
    if _is_loopback(host):
        return None
    raise NightfuseError(
        f"On {host!r}, others could read the table. Put a token into an environment variable, and name that with ",
        Remedy("serve.token_variable", "NAME"),
        ".",
    )


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def locate_default_cache(project_folder: Path) -> Path:
    """Return the folder in which the server keeps its local copy, unless it is given another."""
    return project_folder / WORK_FOLDER / "serve"


def create_tracker(config: Config, project_folder: Path, cache: Path | None) -> ReleaseTracker:
    """Return a tracker of the live release that keeps a local copy. The caller has to start it.

    Args:
        config: The project's settings.
        project_folder: The folder of the config file.
        cache: The folder for the local copy. The default is `.nightfuse/serve` in `project_folder`.

    Raises:
        NightfuseError: The store belongs to another table.
    """
    store = Store(config.store)
    with suppress(OSError):  # While the store is unreachable, the local copy is served.
        table_name.require_same_table(store, config.name)
    if cache is None:
        cache = locate_default_cache(project_folder)
        with suppress(OSError):  # The local copy copes with a folder that cannot be written.
            create_work_folder(project_folder)
    return ReleaseTracker(store, cache=absolute_location(cache))


def create_miss_recorder(config: Config) -> MissRecorder | None:
    """Return what keeps the questions that the table does not have, or None if the config does not ask for that."""
    if not config.serve.record_misses:
        return None
    return MissRecorder(Store(config.store), keep=timedelta(days=config.serve.keep_misses_days))


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Open a listening socket, and return it with its URL. The port 0 means any free port.

    Raises:
        NightfuseError: The port is taken, or the address is not this machine's.
    """
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise NightfuseError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try --port.") from None
    url_host = f"[{host}]" if is_ipv6 else host
    return listener, f"http://{url_host}:{listener.getsockname()[1]}"
