"""Make the damaged parts of a release again: its lists from its dumps, its rows from its lists, and its texts.

`repair` and `repair_log` call this. A release is one version of a night's rankings, which are its *rows*. A *dump* is
one model's files of hits, and its *lists* are the store's compacted copy of that dump (`store.lists`).

A rebuilt part has to equal the original. If its source has changed since, the rebuild fails instead of publishing
other rankings under the same id. Nothing here commits to the table.

The package `format_1` handles the files that version 0.1.0 wrote, which have no checksums.
"""

import os
from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError, DumpError, NightfuseError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.engine.jobs import compaction
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.format_1 import upgrading
from nightfuse.internal.release import identity, texts
from nightfuse.internal.release.rebuild import create_local_engine, fuse_again
from nightfuse.internal.release.texts import StoredT, TextSource, TextSources
from nightfuse.internal.sources.full_dump import FullDump
from nightfuse.internal.sources.incremental import Base, IncrementalDump
from nightfuse.internal.sources.night_texts import TextVersion, find_known_documents, find_questions_before
from nightfuse.internal.sources.protocol import ListSource
from nightfuse.internal.store import table_files
from nightfuse.internal.store.lists import CompactedLists, CompactionResult
from nightfuse.internal.store.manifest import Manifest, StoredCorpus
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot


def rebuild_release(store: Store, release: Manifest, is_damaged: bool) -> Manifest:
    """Return a manifest of the same release in which every file is intact and has a checksum, without saving it.

    Args:
        store: The store that holds the release.
        release: The release to rebuild.
        is_damaged: Whether some damage is known. If so, lists without checksums are made again from their dumps.

    Returns:
        The manifest, which has a new name if its rows are in other files.

    Raises:
        NightfuseError: A part cannot be made again.
    """
    models = dict(release.models)
    failures = []
    for name, release_model in release.models.items():
        if release_model.lists:
            try:
                lists_record = rebuild_lists(
                    store, release.night, name, release_model.lists, is_damaged, release.texts.settings.queries
                )
                models[name] = release_model.model_copy(update={"lists": lists_record})
            except NightfuseError as error:
                failures.append(str(error))
    rebuilt = release.model_copy(update={"models": models})

    # The rows come first, because they can be saved even if a model that was not fused has lost its lists.
    if not _has_intact_rows(store, release.without_block_filtering):
        if release.rerank:
            raise NightfuseError(
                f"Reranking may cost requests, so it is left to `nightfuse run --night {release.night}`."
            )
        blocked = Snapshot(store).block_list.filter_at_fusion(release)
        rebuilt = fuse_again(store, rebuilt, blocked).with_new_name()
    elif not _has_intact_rows(store, release):
        # Only the files that a takedown has filtered are damaged. The commit writes those again.
        rebuilt = rebuilt.without_block_filtering.with_new_name()
    elif failures:
        raise NightfuseError(" ".join(failures))
    else:
        rebuilt = upgrading.upgrade_rows(store, rebuilt)
    return _rebuild_texts(store, rebuilt)


def rebuild_lists(
    store: Store,
    night: date,
    model: str,
    lists_record: CompactedLists,
    needs_checksums: bool = False,
    questions: TextFiles | None = None,
) -> CompactedLists:
    """Return intact lists with the same content: these, another compaction's, or new ones from the dump.

    Args:
        store: The store that holds the lists.
        night: The lists' night.
        model: The model's name.
        lists_record: The record of the lists.
        needs_checksums: Whether lists without checksums count as damaged.
        questions: The night's questions, which tell the ids of the erased queries.

    Raises:
        NightfuseError: No intact copy is left, and the dump is gone or has changed.
    """
    equal_records = [
        other
        for other in store.load_compacted_lists(night, model)
        if other.content_digest and other.content_digest == lists_record.content_digest
    ]
    if upgrading.can_trust_lists(lists_record, needs_checksums):
        for candidate in [lists_record, *equal_records]:
            with suppress(DamagedError):
                store.require_intact(candidate.files)
                return upgrading.upgrade_lists(store, candidate)

    dump_files = _find_dump_files(store, lists_record)
    if dump_files or lists_record.carried:  # An incremental dump may have no files at all.
        read_options = lists_record.read_options.to_settings(ReadOptions)
        dump = compaction.DumpToCompact(dump_files, read_options, store.lists_folder(night, model, lists_record.id))
        engine = create_local_engine(lists_record.decoded_bytes, f"compact {night}")
        erased = texts.find_erased_queries(store, night, questions)
        result = compaction.compact_dumps(engine, store, {model: dump}, len(lists_record.buckets), erased).dumps[model]
        if not isinstance(result, DumpError):
            result = _apply_source(store, night, model, lists_record, result, engine)
        if not isinstance(result, DumpError) and lists_record.content_digest in (None, result.content_digest):
            rebuilt = lists_record.model_copy(update=dict(result))
            store.lists_file(night, model, lists_record.id).save(rebuilt)
            return rebuilt
    raise NightfuseError(
        f"The lists of {model} cannot be made again, since its dump at {lists_record.inputs.path} is gone or "
        "has changed."
    )


def _apply_source(
    store: Store, night: date, model: str, lists_record: CompactedLists, dump: CompactionResult, engine: Engine
) -> CompactionResult:
    """Add to a dump's lists what the original ones had besides: the carried lists and the known documents.

    Raises:
        NightfuseError: The lists of the night before or the texts that this takes are gone.
    """
    carried = lists_record.carried
    if not (carried or lists_record.documents):
        return dump
    release = _find_release_with_lists(store, night, model, lists_record.content_digest)
    corpus = _find_corpus_version(store, release, lists_record)
    source: ListSource
    if carried:
        base_release = _find_release_with_lists(store, carried.base_night, model, carried.base_digest)
        base = Base.from_release(store, base_release, model)
        assert base
        base_lists = rebuild_lists(store, base.night, model, base.lists, questions=base_release.texts.settings.queries)
        base = base.model_copy(update={"lists": base_lists})
        questions = None
        if release.questions and carried.questions_digest:
            questions = TextVersion(content_digest=release.questions.content_digest, stored=release.questions.file)
        before_base = find_questions_before(Snapshot(store), base.night)
        source = IncrementalDump(
            night=night, base=base, questions=questions, corpus=corpus, questions_before_base=before_base
        )
    else:
        known = corpus.stored if corpus else None
        source = FullDump(corpus=corpus, known=known or find_known_documents(Snapshot(store), night, model))
    folder = store.lists_folder(night, model, lists_record.id)
    lists = source.build_lists(engine, store, folder, dump, release.texts.settings)
    # A digest goes on covering the lists of erased queries. Those cannot be hashed again, so the inputs have to do.
    has_same_inputs = lists.dump_digest == lists_record.dump_digest and bool(corpus) == bool(lists_record.documents)
    if (carried or lists_record.shortened) and has_same_inputs and load_erasures(store).questions:
        return lists.model_copy(update={"content_digest": lists_record.content_digest})
    return lists


def _find_release_with_lists(store: Store, night: date, model: str, content_digest: str | None) -> Manifest:
    """Return the newest of a night's releases in which a model's lists have this content."""
    releases = filter(None, (file.find_intact() for file in store.manifest_files(night).values()))
    for release in sorted(releases, key=lambda release: release.created_at, reverse=True):
        lists_record = release.find_lists(model)
        if lists_record and lists_record.content_digest == content_digest:
            return release
    raise NightfuseError(
        f"The lists of {model} cannot be made again, since they need a release of {night} that is gone."
    )


def _find_corpus_version(store: Store, release: Manifest, lists_record: CompactedLists) -> TextVersion | None:
    """Return where to find the documents of a release's corpus, or None if they are no longer known."""
    settings = release.texts.settings.corpus
    if not (lists_record.documents and release.corpus and settings):
        return None
    documents = lists_record.file(lists_record.documents)
    with suppress(DamagedError):
        store.require_intact([documents])
        return TextVersion(content_digest=release.corpus.content_digest, stored=documents)
    source = TextSource[StoredCorpus](settings, texts.list_files_if_present(settings.path), inherited=None)
    if source.content_digest != release.corpus.content_digest:
        return None
    return TextVersion(content_digest=source.content_digest)


def _find_dump_files(store: Store, lists_record: CompactedLists) -> list[DumpFile]:
    """Return the files that the lists can be compacted from again, which are none if their dump is gone."""
    inputs = lists_record.inputs
    # If the whole project has moved, the dump is where it was relative to the store.
    moved_path = inputs.path
    if inputs.place and inputs.place.startswith(".."):
        moved_path = os.path.normpath(f"{store.root}/{inputs.place}")
    files_in_place = list_dump(inputs.path, lists_record.read_options.where).files
    dump_files = list_dump(moved_path, lists_record.read_options.where).files or files_in_place
    # Without a content digest to compare the result with, only files that are untouched will do.
    if not lists_record.content_digest and identity.fingerprint_without_ctime(files_in_place) != inputs.as_written:
        return []
    return [file for file in dump_files if file.size]


def _has_intact_rows(store: Store, release: Manifest) -> bool:
    try:
        table_files.require_intact(store, release)
    except DamagedError:
        return False
    return True


def _rebuild_texts(store: Store, release: Manifest) -> Manifest:
    """Return the release with its damaged questions or corpus stored again, from files that have not changed."""
    questions = release.questions
    corpus = release.corpus
    question_files = [questions.file] if questions else []
    corpus_files = corpus.files if corpus else []
    settings = release.texts.settings
    sources = TextSources(
        questions=_find_source_if_damaged(store, release.night, settings.queries, questions, question_files),
        corpus=_find_source_if_damaged(store, release.night, settings.corpus, corpus, corpus_files),
        earlier=[corpus] if corpus else [],
    )
    engine = create_local_engine(decoded_bytes=0, job=f"texts {release.night}")
    rebuilt, _ = texts.store_texts(release.without_block_filtering, store, sources, engine, watched={})
    return release.model_copy(update={"questions": rebuilt.questions or questions, "corpus": rebuilt.corpus or corpus})


def _find_source_if_damaged(
    store: Store, night: date, settings: TextFiles | None, stored: StoredT | None, stored_files: list[StoredFile]
) -> TextSource[StoredT] | None:
    """Return the source to store some texts from again, or None if their stored files are intact."""
    with suppress(DamagedError):
        store.require_intact(stored_files)
        return None
    assert settings and stored
    source = TextSource[StoredT](settings, texts.list_files_if_present(settings.path), inherited=None)
    if source.content_digest != stored.content_digest:
        raise NightfuseError(
            f"Its texts cannot be made again, since {settings.path} is gone or has changed. "
            f"`nightfuse run --night {night} --republish` takes them as they are now."
        )
    return source
