"""Run the `nightfuse` command, and print how long its audit took: `python -m benchmarks.timed_audit run ...`.

The audit's work is spread over the stages `fuse` and `audit`, so each of its functions gets a stopwatch.
"""

import time
from collections.abc import Callable
from typing import Any

from nightfuse.cli import main
from nightfuse.internal.stages import audit, fuse

# The night has no texts, so `_store_and_check_texts` only runs checks.
_AUDIT_FUNCTIONS = [
    (fuse, "gather_evidence"),
    (fuse, "run_model_checks"),
    (fuse, "_store_and_check_texts"),
    (audit, "work"),
]


def _add_stopwatch(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started_at = time.perf_counter()
        result = function(*arguments)
        print(f"audited for {time.perf_counter() - started_at:.4f} s")
        return result

    return call


if __name__ == "__main__":
    for module, name in _AUDIT_FUNCTIONS:
        setattr(module, name, _add_stopwatch(getattr(module, name)))
    main()
