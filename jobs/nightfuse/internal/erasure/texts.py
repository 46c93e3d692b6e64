"""The places that hold whole texts: the releases' packs and questions, and a reranking's working files."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from nightfuse.errors import DamagedError
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.release.release_records import ReleaseRecord
from nightfuse.internal.release.repacking import Repacking
from nightfuse.internal.store import commits
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import stored_texts
from nightfuse.internal.texts.questions import QuestionIndex


def erase_stored_questions(sweep: Sweep) -> Iterator[Change]:
    """Take the erased queries out of each release's questions. `erase_stored_texts` deletes the old files."""
    if not sweep.queries:
        return
    records_by_file = defaultdict[StoredFile, list[ReleaseRecord]](list)
    for record in sweep.load_records():
        if record.release.questions:
            records_by_file[record.release.questions.file].append(record)
    for file, records in records_by_file.items():
        try:
            questions = QuestionIndex.load(sweep.store, file)
        except DamagedError:
            if any(record.is_needed for record in records):
                raise
            yield from sweep.delete(filter(sweep.store.exists, [file.name]))
            continue
        kept = questions.without(sweep.queries.find_query_ids(questions.by_id))
        if len(kept.rows) < len(questions.rows):
            yield Change([file.name], partial(_replace_questions, sweep.store, records, kept))


def erase_stored_texts(sweep: Sweep) -> Iterator[Change]:
    """Take the erased documents out of the packs, and delete the files of texts that no release names.

    A pack does not say whose texts it holds. So every text that no release uses has to go too, since it may be an
    earlier version of an erased document.
    """
    # The listing comes first, so that it cannot have the files of a run whose draft is saved later.
    listed_files = sweep.store.text_files()
    repacking = Repacking(sweep.store, sweep.load_records(), sweep.find_erased_documents)
    if repacking.outdated_files:
        yield Change(repacking.outdated_files & listed_files.keys(), repacking.apply)
        repacking = Repacking(sweep.store, sweep.load_records(), sweep.find_erased_documents)
    yield from sweep.delete(listed_files.keys() - repacking.used_files)


def find_erased_texts(sweep: Sweep, releases: list[Draft]) -> set[tuple[str, str]]:
    """Return the id and the text of each version of an erased document that these releases still store."""
    found: set[tuple[str, str]] = set()
    seen = set()
    for release in releases:
        erased = sweep.find_erased_documents(release)
        if not (erased and release.corpus):
            continue
        reader = stored_texts.StoredTextReader(sweep.store, release.corpus)
        for shard in release.corpus.shards:
            if (shard.index, erased) not in seen:
                seen.add((shard.index, erased))
                with suppress(DamagedError):  # `erase_stored_texts` reports this.
                    ids = stored_texts.read_index(sweep.store, shard.index)["id"]
                    found.update(reader.get(ids.filter(erased.match_ids(ids)).to_pylist()).items())
    return found


def erase_reranking_texts(sweep: Sweep) -> Iterator[Change]:
    """Take the erased texts out of the files that the `rerank` stage keeps while it runs, or left when it died."""
    store = sweep.store
    for night in store.nights():
        for name in store.list_files(store.runs_folder(night)):
            if name.split("/")[-2] != "texts":
                continue
            try:
                with suppress(FileNotFoundError):  # The stage has finished just now.
                    texts = json.loads(store.read_self_checked(name))
                    kept = {
                        "q": sweep.queries.remove_questions(texts["q"]),
                        "d": sweep.erasures.remove_documents(texts["d"], sweep.config.fusion.document),
                    }
                    if kept != texts:
                        yield Change([name], partial(store.write_self_checked, name, json.dumps(kept).encode()))
            except DamagedError:
                yield from sweep.delete([name])


def erase_damaged_files(sweep: Sweep) -> Iterator[Change]:
    """Delete all that repairs have set aside. A damaged file cannot be searched reliably."""
    return sweep.delete(sweep.store.list_files(sweep.store.damaged_folder()))


def _replace_questions(store: Store, records: list[ReleaseRecord], kept: QuestionIndex) -> None:
    file = kept.save(store)
    for record in records:
        assert record.release.questions
        record.update(questions=record.release.questions.model_copy(update={"file": file}))
    commits.announce_rewrite(store)
