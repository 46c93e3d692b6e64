"""Find the lists in an incremental dump whose query ids seem to be a mistake, such as `0` for `q0`.

Such a list replaces nothing. It would be published as a new query, while the real one keeps its stale list. The audit
(`audit.fresh_lists`) holds a night that has any.
"""

import re
from collections.abc import Set

_NUMBERED_ID = re.compile(r"(?P<prefix>\D*)0*(?P<number>\d+)(\.0)?")


def find_unknown_queries(
    fresh: Set[str], earlier: Set[str], questions: Set[str], earlier_questions: Set[str]
) -> set[str]:
    """Return the ids of the fresh lists that belong to no known query, and are not plausible as new ones.

    If every earlier query had a question, a new one needs a question too. Otherwise nothing says which queries exist,
    so new ids are doubted only if the dump has none of the earlier ids, and most of its new ones are respellings.

    Args:
        fresh: The query ids in tonight's dump.
        earlier: The ids of the model's lists on the night before.
        questions: The ids of tonight's questions. It is empty if the night has none.
        earlier_questions: The same for the night before.

    Example:
        >>> find_unknown_queries({"0"}, {"q0", "q1"}, set(), set())
        {'0'}
        >>> find_unknown_queries({"q2"}, {"q0", "q1"}, set(), set())
        set()
    """
    new_ids = set(fresh - earlier - questions - earlier_questions)
    if not new_ids or (questions and earlier <= earlier_questions):
        return new_ids
    if not fresh.isdisjoint(earlier):
        return set()
    earlier_forms = set(map(_split_id, earlier))
    earlier_numbers = {number for _, number in earlier_forms if number}
    respelled = set()
    for query_id in new_ids:
        prefix, number = _split_id(query_id)
        has_lost_prefix = not prefix and number in earlier_numbers
        if has_lost_prefix or (prefix, number) in earlier_forms or ("", number) in earlier_forms:
            respelled.add(query_id)
    return respelled if len(respelled) > len(new_ids) / 2 else set()


def _split_id(query_id: str) -> tuple[str, str]:
    """Return an id's text, without case and punctuation, and the number that ends it, if that is its only one."""
    match = _NUMBERED_ID.fullmatch(query_id)
    text, number = (match["prefix"], match["number"]) if match else (query_id, "")
    return re.sub(r"[\W_]", "", text.casefold()), number
