"""Where this user's machine code and class archive are kept. Either can be made again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Never a relative path, so that no code is loaded from the working directory."""
    return Path("/", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nightfuse")
