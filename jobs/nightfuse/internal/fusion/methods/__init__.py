"""The fusion methods. A new one is a module here and a line in `METHODS`.

The config reads this table while Airflow parses the DAG, so a method's module is named here but not imported.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FusionMethod:
    score: str
    """`module:function`. It takes the models' hits, their `Candidates`, the settings and every positive weight."""
    formula: str
    needs_scores: bool = True
    parameter_name: str | None = None
    """The setting that is its own."""


_TERMS = "of weight x score, with normalize: {normalize}"
METHODS = {
    "rrf": FusionMethod("rrf:score", "RRF, the sum of weight / ({k:g} + rank)", needs_scores=False, parameter_name="k"),
    "isr": FusionMethod(
        "by_rank:isr", "ISR, the sum of weight / rank^2, times the models that list it", needs_scores=False
    ),
    "rbc": FusionMethod(
        "by_rank:rbc",
        "RBC, the sum of weight x (1 - {phi:g}) x {phi:g}^(rank - 1)",
        needs_scores=False,
        parameter_name="phi",
    ),
    "borda": FusionMethod("by_rank:borda", "Borda, the sum of weight x points", needs_scores=False),
    "sum": FusionMethod("by_score:total", f"sum {_TERMS}"),
    "avg": FusionMethod("by_score:average", f"avg {_TERMS}"),
    "max": FusionMethod("by_score:highest", f"max {_TERMS}"),
    "mnz": FusionMethod("by_score:total_times_listings", f"mnz {_TERMS}"),
}
