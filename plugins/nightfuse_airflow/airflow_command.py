"""Run Airflow's command line, as `python -m airflow` does, but with less repeated work. `local` starts it.

Airflow creates millions of long-lived objects while it starts. With Python's defaults, scanning them again and again,
and several more times at exit, takes about a third of a short command's time.

The scheduler forks a process for each task. Importing nightfuse and Arrow takes longer than most tasks' own work, so
the scheduler imports them once, and the tasks inherit them.
"""

import atexit
import gc
import runpy
import sys
from importlib import import_module

_NEW_OBJECTS_PER_COLLECTION = 50_000

if __name__ == "__main__":
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    # This handler is registered first, so it runs after those that close Airflow's logs and database connections.
    atexit.register(gc.freeze)
    if "scheduler" in sys.argv:
        import_module("nightfuse.project")
        import_module("nightfuse.night_run")
    runpy.run_module("airflow", run_name="__main__", alter_sys=True)
