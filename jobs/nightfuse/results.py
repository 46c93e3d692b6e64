"""The types that the public API returns, gathered here for type annotations.

They are plain, typed values. A command's `--json` prints the fields of the value that the same `Project` method
returns.
"""

from nightfuse.internal.analysis.diff import QueryChurn
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.explain import HitExplanation, ModelContribution, QueryExplanation
from nightfuse.internal.analysis.significance import PairedComparison, QueryDifference
from nightfuse.internal.analysis.tune import FusionParameters, TuningResult
from nightfuse.internal.analysis.tune_reranking import RerankTuning
from nightfuse.internal.erasure.receipt import ErasureReceipt
from nightfuse.internal.integrity.verify import Finding
from nightfuse.internal.operations.adopt import AdoptResult
from nightfuse.internal.operations.blocks import BlockInfo
from nightfuse.internal.operations.diff import ReleaseDiff, ReleaseName
from nightfuse.internal.operations.rollback import RollbackResult
from nightfuse.internal.operations.status import Status
from nightfuse.internal.operations.verify import VerifyResult
from nightfuse.internal.release.catalog import ReleaseInfo
from nightfuse.internal.release.incidents import Incident, IncidentKind
from nightfuse.internal.release.night_vacuum import VacuumResult
from nightfuse.internal.search.request import SearchResult
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.stages.outcomes import RunResult, RunState, Skip
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.manifest import Decay, Manifest
from nightfuse.internal.takedowns.result import BlockResult

__all__ = [
    "AdoptResult",
    "BlockInfo",
    "BlockResult",
    "Decay",
    "ErasureReceipt",
    "Evaluation",
    "Finding",
    "FusionParameters",
    "Hit",
    "HitExplanation",
    "Incident",
    "IncidentKind",
    "Manifest",
    "ModelContribution",
    "PairedComparison",
    "QueryChurn",
    "QueryDifference",
    "QueryExplanation",
    "ReleaseDiff",
    "ReleaseInfo",
    "ReleaseName",
    "ReleaseState",
    "RerankTuning",
    "RollbackResult",
    "RunResult",
    "RunState",
    "SearchResult",
    "Skip",
    "Status",
    "TuningResult",
    "VacuumResult",
    "VerifyResult",
]
