"""Measure each model's lists against those of the other models, on a sample of the night's queries.

There are no judgements to say which hits are right. But working models tend to return the same documents for a query,
and to put them near the top. `audit.model_checks` calls this module before the fusion to get each model's *profile*, a
`ModelProfile` with these figures:

- `coverage` is the share of the night's queries for which the model has hits.
- `depth` is the mean length of its lists. It is not the setting of the same name.
- `tied_share` is the share of its lists in which all hits are tied.
- `concentration` is the share of its queries that have one of five documents as their first hit. Each of those
  documents counts from its second query, so that lists which all differ give 0.
- `shared_hits` estimates how many of its hits another model also has for the same query.
- `agreement` is the share of its top ten that another model also has in its top ten.
- `stray` is the share of its queries for which its top ten has nothing in common with any other model's.
- `lead` says how much more the other models support the first quarter of its lists than the last quarter. A hit's
  *support* is roughly the RRF score that the other models give its document. Shuffled lists have a lead of about 1.

Profiles are stored in a release's manifest, so that the checks can compare tonight's figures with earlier ones.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_list_indices, compute_positions, factorize_strings
from nightfuse.internal.audit.check_input import ExampleQueries
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.lists import packed
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import ModelProfile

# Agreement and strays are measured on this many hits from the top of each list.
_TOP_HITS = 10
_CONCENTRATION_DOCUMENTS = 5
# RRF's usual k of 60 suits lists of 100 hits. It is scaled with the length so that other lists give similar figures.
_RRF_K_PER_HIT = 0.6

# With less data than this, a lead would be mostly noise. A list of eight has two hits in each quarter.
_MIN_LIST_LENGTH_FOR_LEAD = 8
_MIN_QUERIES_FOR_LEAD = 30
_MIN_SHARED_HITS_FOR_LEAD = 200
# In a shorter list, all hits may well be tied by chance.
_MIN_LIST_LENGTH_FOR_TIES = 5


def build_profiles(
    input_lists: Mapping[str, CompactedLists], samples: Mapping[str, pa.RecordBatch], fuses_scores: bool
) -> dict[str, tuple[ModelProfile, ExampleQueries]]:
    """Return a profile and example queries for each model that has hits in its sample.

    Args:
        input_lists: The record of each model's stored lists. These models are compared with each other.
        samples: The result of `sampling.sample_lists`.
        fuses_scores: Whether the fusion uses the hits' scores, and not their ranks.
    """
    names = [name for name in input_lists if len(samples[name])]
    if not names:
        return {}
    hits = _SampledHits([samples[name] for name in names])

    agreements: dict[str, dict[str, float]] = {name: {} for name in names}
    for (model_index, name), (other_index, other_name) in combinations(enumerate(names), 2):
        agreement = hits.measure_agreement(model_index, other_index)
        if agreement is not None:
            agreements[name][other_name] = agreement
            agreements[other_name][name] = agreement

    # The number of distinct queries in the whole night is not known before the fusion. So it is estimated from the
    # sample, at the rate at which the model with the most queries was sampled.
    largest_model = max(names, key=lambda name: input_lists[name].summary.queries)
    night_queries = input_lists[largest_model].summary.queries * hits.query_count / len(samples[largest_model])

    profiles = {}
    for model_index, name in enumerate(names):
        summary = input_lists[name].summary
        sample = samples[name]
        tied_ids = _find_tied_lists(sample, "scores" if fuses_scores or summary.order == "score" else "ranks")
        concentration, concentrated_id = _measure_concentration(sample)
        stray_share, stray_id = hits.measure_stray_share(model_index)
        lead = hits.measure_lead(model_index)
        profile = ModelProfile(
            coverage=summary.queries / night_queries,
            queries=len(sample),
            depth=summary.rows_kept / summary.queries,
            tied_share=len(tied_ids) / len(sample),
            concentration=concentration,
            shared_hits=round(hits.is_shared[hits.model_index == model_index].mean() * summary.rows_kept),
            agreement=agreements[name],
            stray=stray_share,
            lead=lead.ratio,
            lead_error=lead.standard_error,
        )
        examples = ExampleQueries(
            uncovered=hits.find_uncovered_query(model_index),
            shortest=sample["query_id"][int(packed.count_hits_per_list(sample).argmin())].as_py(),
            tied=pc.min(tied_ids).as_py(),
            stray=stray_id,
            worst_order=lead.worst_query_id,
            concentrated=concentrated_id,
        )
        profiles[name] = (profile, examples)
    return profiles


def _find_tied_lists(lists: pa.RecordBatch, order_column: str) -> pa.Array:
    """Return the ids of the queries whose hits all have the same value in the column that orders them."""
    lengths = packed.count_hits_per_list(lists)
    values = lists[order_column].flatten().to_numpy()
    ends = np.cumsum(lengths)
    # A list is sorted, so all its hits are tied if the first and the last are.
    is_tied = values[ends - lengths] == values[ends - 1]
    return lists["query_id"].filter(is_tied & (lengths >= _MIN_LIST_LENGTH_FOR_TIES))


def _measure_concentration(lists: pa.RecordBatch) -> tuple[float, str]:
    """Return the lists' concentration, and the id of a query that has the most common first hit."""
    first_hits = factorize_strings(pc.list_element(lists["doc_ids"], 0))
    query_counts = np.bincount(first_hits)
    repeats = np.sort(query_counts)[-_CONCENTRATION_DOCUMENTS:] - 1
    example_row = np.flatnonzero(first_hits == query_counts.argmax())[-1]
    return float(repeats.sum() / len(lists)), lists["query_id"][int(example_row)].as_py()


class _Lead(NamedTuple):
    """A model's lead, its standard error, and the query that lowers it most. Too little data leaves them None."""

    ratio: float | None = None
    standard_error: float | None = None
    worst_query_id: str | None = None


class _SampledHits:
    """The sampled hits of several models, as arrays that have one value for each hit.

    Args:
        samples: Each model's packed lists. A model is identified by its index here.

    Attributes:
        query_count: The number of distinct queries.
        model_index: The index of the hit's model.
        query_index: The index of the hit's query.
        list_length: The length of the hit's list.
        position: The hit's position in its list, from 1.
        candidate: A number that is equal for hits of the same document and query.
        is_shared: Whether another model lists the same document for the query.
        support: How highly the other models rank the same document. It is 0 if none of them lists it.
    """

    def __init__(self, samples: list[pa.RecordBatch]) -> None:
        all_lists = packed.concat_lists(samples)
        lengths = packed.count_hits_per_list(all_lists)
        query_by_list = factorize_strings(all_lists["query_id"])
        model_by_list = compute_list_indices(np.array([len(sample) for sample in samples]))

        self._query_ids = all_lists["query_id"].unique()  # These are in the order of their indices.
        self.query_count = len(self._query_ids)
        self.model_index = np.repeat(model_by_list, lengths)
        self.query_index = np.repeat(query_by_list, lengths)
        self.list_length = np.repeat(lengths, lengths)
        self.position = compute_positions(lengths)
        self.candidate = find_candidates(all_lists["doc_ids"].flatten(), lengths, query_by_list).candidate_index_by_hit
        self.is_shared = (np.bincount(self.candidate) > 1).take(self.candidate)
        # This is RRF's 1 / (k + position) times the list's length, which equals 1 / (0.6 + position / length). A term
        # thus depends only on the hit's relative position, and a model with short lists does not outweigh the others.
        rrf_terms = self.list_length / (_RRF_K_PER_HIT * self.list_length + self.position)
        self.support = np.bincount(self.candidate, rrf_terms).take(self.candidate) - rrf_terms
        self._top_hits = np.flatnonzero(self.position <= _TOP_HITS)
        self._top_hit_models = self.model_index[self._top_hits]

    def measure_agreement(self, model_index: int, other_index: int) -> float | None:
        """Return the share of their top tens that two models have in common, or None if they share no query."""
        own_top = self._top_hits[self._top_hit_models == model_index]
        other_top = self._top_hits[self._top_hit_models == other_index]
        # Two lists can have no more in common than the shorter one holds.
        possible_matches = np.minimum(self._count_per_query(own_top), self._count_per_query(other_top)).sum()
        if not possible_matches:
            return None
        return np.isin(self.candidate[own_top], self.candidate[other_top]).sum() / possible_matches

    def find_uncovered_query(self, model_index: int) -> str | None:
        """Return the id of a query for which a model has no hits, or None if there is none."""
        return self._get_first_query_id(self._count_per_query(self.model_index == model_index) == 0)

    def measure_stray_share(self, model_index: int) -> tuple[float, str | None]:
        """Return the share of queries for which a model's top ten has no document of any other model's top ten.

        Only queries for which both this model and another one have hits are counted. The second value is the id of one
        such query.
        """
        own_top = self._top_hits[self._top_hit_models == model_index]
        others_top = self._top_hits[self._top_hit_models != model_index]
        is_comparable = (self._count_per_query(own_top) > 0) & (self._count_per_query(others_top) > 0)
        if not is_comparable.any():
            return 0, None
        has_match = self._count_per_query(own_top[np.isin(self.candidate[own_top], self.candidate[others_top])]) > 0
        return float(np.mean(~has_match[is_comparable])), self._get_first_query_id(is_comparable & ~has_match)

    def measure_lead(self, model_index: int) -> _Lead:
        """Divide the support for the first quarter of a model's lists by the support for the last quarter."""
        is_measured = (self.model_index == model_index) & (self.list_length >= _MIN_LIST_LENGTH_FOR_LEAD)
        is_measured_and_shared = is_measured & self.is_shared
        has_shared_hit = self._count_per_query(is_measured_and_shared) > 0
        quarter = self.list_length // 4
        in_head = is_measured & (self.position <= quarter)
        in_tail = is_measured & (self.position > self.list_length - quarter)
        head_support = self._sum_support_per_query(in_head)[has_shared_hit]
        tail_support = self._sum_support_per_query(in_tail)[has_shared_hit]
        if (
            len(head_support) < _MIN_QUERIES_FOR_LEAD
            or np.count_nonzero(is_measured_and_shared) < _MIN_SHARED_HITS_FOR_LEAD
            or not tail_support.any()
        ):
            return _Lead()
        lead = head_support.sum() / tail_support.sum()
        # This is the usual standard error of a ratio estimator, with the queries as the independent samples.
        standard_error = np.std(head_support - lead * tail_support) / np.sqrt(len(head_support)) / tail_support.mean()
        worst_query = np.flatnonzero(has_shared_hit)[np.argmin(head_support - tail_support)]
        return _Lead(lead, standard_error, self._query_ids[int(worst_query)].as_py())

    def _get_first_query_id(self, query_mask: np.ndarray) -> str | None:
        return self._query_ids[int(query_mask.argmax())].as_py() if query_mask.any() else None

    def _count_per_query(self, hits: np.ndarray) -> np.ndarray:
        """Count the hits that a mask or an array of indices selects."""
        return np.bincount(self.query_index[hits], minlength=self.query_count)

    def _sum_support_per_query(self, hit_mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.query_index[hit_mask], self.support[hit_mask], minlength=self.query_count)
