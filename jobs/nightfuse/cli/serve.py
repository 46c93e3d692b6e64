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
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For the release's local copy. Default: .nightfuse/serve.")
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Serve the live release over HTTP, and follow releases, rollbacks and blocks."""
    from nightfuse.config.loading import absolute, load, work_folder
    from nightfuse.serving import http
    from nightfuse.serving.reader import Reader

    with needs_extra("serve"):
        import uvicorn

    token = _token(load(config).serve.token_variable, host)
    reader = Reader(options.store_of(config), None, None, absolute(cache or work_folder(config) / "serve"))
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
    settings = uvicorn.Config(http.create(reader, token), log_level="warning", access_log=False, proxy_headers=False)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])


def _token(variable: str | None, host: str) -> str | None:
    if variable:
        if token := os.environ.get(variable, "").strip():
            return token
        raise NightfuseError(f"The environment variable {variable}, which `serve.token_variable` names, is empty.")
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    raise NightfuseError(
        f"On {host!r}, others could read the table. Put a token into an environment variable, and name that with ",
        Remedy("serve.token_variable", "NAME"),
        ".",
    )
