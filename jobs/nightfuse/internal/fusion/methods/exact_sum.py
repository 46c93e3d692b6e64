"""Add up floating-point terms so that the result does not depend on their order.

Ordinary addition rounds after every step: (0.1 + 0.2) + 0.3 is 0.6000000000000001, but (0.3 + 0.2) + 0.1 is 0.6. Two
documents that get the same terms from different models would then not tie, and renaming a model could change a ranking.

A double holds whole numbers up to 2^53 exactly, so those add up without rounding. Each term is therefore scaled by a
power of two and split into two whole numbers: a coarse part with its leading bits, and a fine part with the bits that
follow. In decimal, with three digits for each part, 0.123456 would become 123 and 456. The parts are summed separately,
and the only rounding happens when the two sums are joined. Together they keep about 100 bits of the largest term.
"""

import numpy as np

# A double's significand has this many bits.
DOUBLE_BITS = 53


def sum_exactly(terms: np.ndarray, group_by_term: np.ndarray, group_count: int, max_terms: int) -> np.ndarray:
    """Return the sum of each group's terms, rounded once.

    Args:
        terms: The numbers to add.
        group_by_term: For each term, the index of its group. Every group must have a term.
        group_count: The number of groups.
        max_terms: The most terms that a group can have, which decides how many bits are left free for carries.

    Example:
        >>> terms = np.array([0.1, 0.2, 0.3, 0.3, 0.2, 0.1])
        >>> sum_exactly(terms, np.array([0, 0, 0, 1, 1, 1]), group_count=2, max_terms=3).tolist()
        [0.6, 0.6]
    """
    largest_terms = np.zeros(group_count)
    np.maximum.at(largest_terms, group_by_term, np.abs(terms))
    part_bits = DOUBLE_BITS - max_terms.bit_length()
    # Each group is scaled so that its largest term just fills the coarse part.
    exponents = part_bits - np.frexp(largest_terms)[1]
    scaled = np.ldexp(terms, exponents[group_by_term])
    coarse = np.trunc(scaled)
    fine = np.trunc((scaled - coarse) * 2.0**part_bits)
    scaled_sums = np.bincount(group_by_term, coarse) + np.bincount(group_by_term, fine) * 2.0**-part_bits
    return np.ldexp(scaled_sums, -exponents)
