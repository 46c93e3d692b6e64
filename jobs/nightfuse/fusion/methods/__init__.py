"""The fusion methods. A new one is a module here and a line in `METHODS`.

The config reads this table while Airflow parses the DAG, so a method's module is named here but not imported.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    score: str
    """`module:function`. It takes the models' hits, their `Candidates`, the settings and every positive weight."""
    formula: str
    needs_scores: bool = True
    takes_k: bool = False


_TERMS = "of weight x score, with normalize: {normalize}"
METHODS = {
    "rrf": Method("rrf:score", "RRF, the sum of weight / ({k:g} + rank)", needs_scores=False, takes_k=True),
    "sum": Method("by_score:total", f"sum {_TERMS}"),
    "avg": Method("by_score:average", f"avg {_TERMS}"),
    "max": Method("by_score:highest", f"max {_TERMS}"),
    "mnz": Method("by_score:total_times_listings", f"mnz {_TERMS}"),
}
