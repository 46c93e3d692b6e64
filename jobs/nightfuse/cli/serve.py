"""`nightfuse serve`."""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from typer import Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError, Remedy, needs_extra

PORT = 8750


def serve(
    port: Annotated[int, Option(min=0, max=65535)] = PORT,
    host: Annotated[str, Option(help="Another than loopback needs `serve.token_variable`.")] = "127.0.0.1",
    token_variable: Annotated[str | None, Option(metavar="NAME", help="In place of the config's.")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For the release's local copy. Default: .nightfuse/serve.")
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Serve the live release over HTTP, and follow releases, rollbacks and blocks."""
    from nightfuse.internal.config.loading import (
        WORK_FOLDER,
        absolute_location,
        create_work_folder,
        find_config,
        load_config,
    )
    from nightfuse.internal.server import app
    from nightfuse.internal.store import table_name
    from nightfuse.internal.store.store import Store
    from nightfuse.reader import Reader

    with needs_extra("serve"):
        import uvicorn

    loaded = load_config(config)
    token, store = _token(token_variable or loaded.serve.token_variable, host), Store(loaded.store)
    with suppress(OSError):  # the local copy is served while the store is away
        table_name.require_same_table(store, loaded.name)
    project_folder = find_config(config).parent
    if cache is None:
        cache = project_folder / WORK_FOLDER / "serve"
        with suppress(OSError):  # The reader copes with a folder that cannot be written.
            create_work_folder(project_folder)
    reader = Reader(store, None, None, absolute_location(cache))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NightfuseError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try --port.") from None
    try:
        reader.start()
        output.say(f"serving release {reader.release_id} of {reader.night}")
    except NightfuseError as error:
        output.say(f"warning: it answers 503 until a release can be read. {error}")
    reader.follow()
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    output.say(f"listening on {address}; the API is described at {address}/docs")
    # The access log would hold users' questions.
    settings = uvicorn.Config(app.create_app(reader, token), log_level="warning", access_log=False, proxy_headers=False)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])


def _token(variable: str | None, host: str) -> str | None:
    if variable:
        if token := os.environ.get(variable, "").strip():
            return token
        raise NightfuseError("The environment variable that should hold the token is empty, or not set.")
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    raise NightfuseError(
        f"On {host!r}, others could read the table. Put a token into an environment variable, and name that with ",
        Remedy("serve.token_variable", "NAME"),
        ".",
    )
