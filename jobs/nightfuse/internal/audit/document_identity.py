"""Match the documents of two releases by their stored texts, because ids can change or be given to other documents."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher

from nightfuse.internal.audit.comparison import Comparison
from nightfuse.internal.store.manifest import StoredCorpus
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.stored_texts import StoredTextReader

# This many changed texts are read, to tell a corpus that was edited from one whose ids were mixed up.
_TEXTS_TO_READ = 20
_CHARACTERS_TO_READ = 1000
# Unrelated texts have only short runs of characters in common.
_MIN_COMMON_RUN = 8
_MIN_COMMON_SHARE = 0.5


def match_documents_by_text(comparison: Comparison, store: Store, corpus: StoredCorpus | None) -> Comparison:
    """Return a comparison in which two documents are the same if they have the same text.

    A document whose text was merely edited is still recognized by its id, and so is one without a stored text.

    Args:
        comparison: A comparison by document id.
        store: The store that has both releases' texts.
        corpus: The texts of tonight's hits, if there are any.

    Raises:
        DamagedError: The stored texts are damaged.
    """
    earlier_corpus = comparison.release.corpus
    if corpus is None or earlier_corpus is None:
        return comparison
    if corpus.content_digest == earlier_corpus.content_digest:
        return replace(comparison, old_documents=frozenset(comparison.tonights_documents))
    earlier_texts = StoredTextReader(store, earlier_corpus)
    tonights_texts = StoredTextReader(store, corpus)
    earlier_checksums = earlier_texts.get_checksums(comparison.earlier_documents)
    tonights_checksums = tonights_texts.get_checksums(comparison.tonights_documents)

    # Every document whose text is known gets the text's checksum as its name.
    earlier_names = {doc: f"text {checksum}" for doc, checksum in earlier_checksums.items()}
    tonights_names = {doc: f"text {checksum}" for doc, checksum in tonights_checksums.items()}
    kept_ids = comparison.earlier_documents & comparison.tonights_documents
    known_ids = kept_ids & earlier_names.keys() & tonights_names.keys()
    changed_ids = sorted(doc for doc in known_ids if earlier_names[doc] != tonights_names[doc])
    same_documents = kept_ids - known_ids
    sampled_ids = changed_ids[:: len(changed_ids) // _TEXTS_TO_READ + 1]
    if _are_edits(earlier_texts.get(sampled_ids), tonights_texts.get(sampled_ids)):
        same_documents.update(changed_ids)
    for doc in same_documents:
        tonights_names[doc] = earlier_names.get(doc, doc)

    # The earlier release has the texts of all its hits, so it knows more documents than the sample does.
    unseen_checksums = earlier_texts.get_checksums(comparison.tonights_documents - comparison.earlier_documents)
    old_documents = frozenset(doc for doc, known in unseen_checksums.items() if known == tonights_checksums.get(doc))
    return replace(comparison, old_documents=old_documents).with_renamed_documents(earlier_names, tonights_names)


def _are_edits(earlier: Mapping[str, str], tonight: Mapping[str, str]) -> bool:
    """Return whether most of these texts are new versions of the earlier texts with the same ids."""
    edit_count = sum(_is_edit(earlier[doc], tonight[doc]) for doc in earlier)
    return edit_count > len(earlier) / 2


def _is_edit(earlier: str, tonight: str) -> bool:
    first, second = ("".join(filter(str.isalnum, text[:_CHARACTERS_TO_READ].casefold())) for text in (earlier, tonight))
    shorter_length = min(len(first), len(second))
    runs = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    common_length = sum(run.size for run in runs if run.size >= min(_MIN_COMMON_RUN, shorter_length))
    return common_length >= _MIN_COMMON_SHARE * shorter_length > 0
