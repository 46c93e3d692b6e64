"""Settings that make a whole test session faster, and that change no test's outcome."""

import compileall
import gc
import os
from pathlib import Path

from nightfuse.internal.engine.spark import tuning

ROOT = Path(__file__).parents[2]
# The tests in these folders start servers and take many seconds each, and the first folder's take the longest.
FOLDERS_TO_RUN_FIRST = ["end_to_end", "airflow_plugin", "stages", "doctor", "audit", "public"]


def prepare_subprocesses():
    """Spare the hundreds of Python and Java processes that the tests start from repeating the same work."""
    # If PYTHONDONTWRITEBYTECODE is set, as in many images, every process would compile all of nightfuse's source.
    for folder in ("jobs", "plugins"):
        compileall.compile_dir(ROOT / folder, quiet=2)
    # nightfuse gives these options only to a local driver. They suit the tests' short-lived clusters and servers too.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", tuning.LOCAL_JAVA_OPTIONS)


def put_slow_folders_first(items):
    """Sort the tests so that the quick ones come last, and no worker is left alone with a long file at the end."""

    def find_position(item):
        folder = item.path.parent.name
        return FOLDERS_TO_RUN_FIRST.index(folder) if folder in FOLDERS_TO_RUN_FIRST else len(FOLDERS_TO_RUN_FIRST)

    items.sort(key=find_position)


def exempt_imports_from_garbage_collection():
    """Keep the garbage collector from scanning all imported modules and collected tests again and again."""
    gc.collect()
    gc.freeze()
