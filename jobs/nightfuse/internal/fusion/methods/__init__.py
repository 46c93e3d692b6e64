"""The fusion methods, which turn the hits of several models into one score for each document.

`rrf` is the default. `by_rank` has the other methods that only need ranks, and `by_score` has those that combine the
models' scores after `normalize` has put them on a common scale. `exact_sum` adds up a document's terms so that their
order cannot change the result.

To add a method, write a function with the interface that `fusion.method_types` describes. List it in `METHODS` below,
and add its name to `FusionMethodName` in `config.keywords`.

The config reads `METHODS` while Airflow parses the DAG, which has to be fast. So `METHODS` names each function
without importing it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FusionMethod:
    """What the config and `fusion.kernel` need to know about a fusion method.

    Attributes:
        function_path: The function that computes the scores, as `module:function` within this package.
        formula: A description for users. It is a format string that may use `k`, `phi` and `normalize`.
        needs_scores: Whether the method uses the models' scores, and not only their ranks.
        parameter_name: The `fusion` setting that only this method uses, if there is one.
    """

    function_path: str
    formula: str
    needs_scores: bool = True
    parameter_name: str | None = None


_OF_WEIGHTED_SCORES = "of weight x score, with normalize: {normalize}"

METHODS = {
    "rrf": FusionMethod(
        "rrf:score_rrf", "RRF, the sum of weight / ({k:g} + rank)", needs_scores=False, parameter_name="k"
    ),
    "isr": FusionMethod(
        "by_rank:score_isr", "ISR, the sum of weight / rank^2, times the models that list it", needs_scores=False
    ),
    "rbc": FusionMethod(
        "by_rank:score_rbc",
        "RBC, the sum of weight x (1 - {phi:g}) x {phi:g}^(rank - 1)",
        needs_scores=False,
        parameter_name="phi",
    ),
    "borda": FusionMethod("by_rank:score_borda", "Borda, the sum of weight x points", needs_scores=False),
    "sum": FusionMethod("by_score:score_sum", f"sum {_OF_WEIGHTED_SCORES}"),
    "sum_rrf": FusionMethod(
        "by_score:score_sum_rrf", "sum of weight x (score + 11 / (10 + rank)), with normalize: {normalize}"
    ),
    "avg": FusionMethod("by_score:score_avg", f"avg {_OF_WEIGHTED_SCORES}"),
    "max": FusionMethod("by_score:score_max", f"max {_OF_WEIGHTED_SCORES}"),
    "mnz": FusionMethod("by_score:score_mnz", f"mnz {_OF_WEIGHTED_SCORES}"),
}
