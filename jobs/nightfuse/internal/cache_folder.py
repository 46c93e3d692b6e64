"""Locate the user's cache folder.

The folder holds the machine code of the compiled loops, the compiled HTML templates, and the class archive that speeds
up Spark's start. It is safe to delete, because all of them can be built again.
"""

import os
from pathlib import Path


def get_cache_folder() -> Path:
    """Return `$XDG_CACHE_HOME/nightfuse`, which defaults to `~/.cache/nightfuse`. The folder may not exist yet."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # The leading "/" makes a relative setting absolute, so that code is never loaded from the working directory.
    return Path("/", user_cache, "nightfuse")
