"""`nightfuse retrieve`, a producer of dumps for users who have documents but no retrieval pipeline of their own.

It searches the corpus for every question with each model that has an `encoder`, and writes the hits as that model's
dump, the input of a nightly run. It never overwrites a dump or a corpus that something else wrote.
"""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.config.schema import Config
from nightfuse.internal.config.texts import CorpusFiles
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.models.embeddings import LocalEmbedder
from nightfuse.internal.rag import chunking
from nightfuse.internal.rag.search import search_corpus
from nightfuse.internal.rag.vector_cache import Progress
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store
from nightfuse.internal.texts import text_files

log = logging.getLogger("nightfuse.retrieve")

_DUMP_FILE_NAME = "retrieved.parquet"
_HITS_TYPE = pa.list_(pa.struct({"doc_id": pa.string(), "score": pa.float64()}))
_GLOB_OR_FILE_PATTERN = r"\*|\.(parquet|jsonl?|[ct]sv|trec|npz|gz|zst)$"
# This field is in each line of a corpus that this module wrote. A corpus without it is the user's own.
_SIGNATURE = {"made_by": "nightfuse retrieve"}


def retrieve_dumps(
    config: Config, source: Path | None, night: date, top_k: int, chunk_size: int, overlap: int, progress: Progress
) -> dict[str, str]:
    """Write a night's dump for each model that has an encoder, and the corpus that the dumps refer to.

    The dumps and the corpus are written only after every search has succeeded.

    Args:
        config: The project's settings.
        source: Documents to cut into chunks, or a corpus in the BEIR benchmark's format. Either is written to
            `texts.corpus`. With None, the corpus that is already there is searched.
        night: The night to write the dumps for.
        top_k: The most hits for each query.
        chunk_size: The most characters in a chunk.
        overlap: About how many characters neighbouring chunks share.
        progress: A function that is told how many passages have been embedded.

    Returns:
        The folder of each model's dump, by the model's name.

    Raises:
        NightfuseError: A setting or an input is missing or invalid, a model fails, or another program's file is in the
            way.
    """
    locations = config.texts.for_night(night)
    encoders = {name: model.encoder for name, model in config.models.items() if model.encoder}
    if not (encoders and locations.queries and locations.corpus):
        raise NightfuseError(
            "`retrieve` needs `texts.queries`, `texts.corpus` and a model with an `encoder` in the config."
        )
    folders = {name: config.models[name].path_for(night) for name in encoders}
    for name, folder in folders.items():
        _require_own_dump_folder(name, folder)

    erasures = load_erasures(open_store(config))
    questions, scopes = text_files.read_questions_and_scopes(locations.queries)
    if scopes:
        raise NightfuseError(
            f"The questions in {locations.queries.path} have scopes, but `retrieve` searches the whole corpus, so one "
            "scope would get another's documents. Write the dumps with your own search, which keeps to each scope."
        )
    questions = erasures.filter_queries().remove_questions(questions)
    outputs: dict[str, bytes] = {}
    if source and not source.exists():
        raise NightfuseError(f"There is no file or folder at {source}.")
    if source and chunking.holds_documents(source):
        fits = partial(_fits_local_models, list(encoders.values()))
        corpus = chunking.chunk_documents(source, chunk_size, overlap, locations.queries.path, fits)
        block_list = Snapshot(open_store(config)).block_list
        corpus = chunking.drop_recut_blocked_pages(corpus, (block.doc_id for block in block_list.active))
        is_corpus_in_place = False
    else:
        # A ready-made corpus is not cut, because its judgements refer to its own ids.
        corpus_source = CorpusFiles.at(_locate_corpus_file(source)) if source else locations.corpus
        is_corpus_in_place = corpus_source.path == locations.corpus.path
        corpus = text_files.read_texts_by_id(locations.corpus if is_corpus_in_place else corpus_source)
    corpus = erasures.remove_documents(corpus, config.fusion.document)
    if not is_corpus_in_place:
        _require_own_corpus_file(locations.corpus)
        outputs[locations.corpus.path] = _serialize_corpus(corpus)
    if not questions:
        raise NightfuseError(f"{locations.queries.path} holds no text.")
    if not corpus:
        raise NightfuseError(f"{locations.corpus.path} holds no text.")

    log.info("Searching %s passages for %s queries.", f"{len(corpus):,}", f"{len(questions):,}")
    for name, encoder in encoders.items():
        log.info("Searching with %s.", name)
        lists = search_corpus(open_store(config), encoder, corpus, list(questions.values()), top_k, progress)
        outputs[f"{folders[name]}/{_DUMP_FILE_NAME}"] = _serialize_dump(list(questions), lists)
        full_marker = config.models[name].full_marker_for(night)
        if config.models[name].incremental and full_marker:
            outputs[full_marker] = b""  # Every question was searched.

    markers = [f"{folder}/{config.models[name].marker or '_SUCCESS'}" for name, folder in folders.items()]
    _write_changed_files(outputs, markers)
    return folders


def _require_own_dump_folder(model_name: str, path: str) -> None:
    """Raise unless a model's path is a folder that holds no dump but this module's."""
    if re.search(_GLOB_OR_FILE_PATTERN, path):
        raise NightfuseError(
            f"{model_name}: `retrieve` writes a folder, so set the model's `path` to one, "
            f"such as dumps/{model_name}/{{night}}."
        )
    for file in list_dump(path).files:
        if file.name != _DUMP_FILE_NAME and file.size:
            raise NightfuseError(
                f"{model_name}: {file.location} is another producer's dump, so `retrieve` does not write there. "
                "Change the model's `path`."
            )


def _require_own_corpus_file(corpus: CorpusFiles) -> None:
    """Raise unless the corpus can be written to this location without overwriting a file of the user's."""
    location = corpus.path
    if corpus.read_settings:
        raise NightfuseError(
            "`retrieve` writes the corpus itself, so `texts.corpus` takes no `columns`, `format` or `metadata`."
        )
    if not location.endswith(".jsonl"):
        raise NightfuseError("`retrieve` writes the corpus as JSON Lines, so `texts.corpus` must end in .jsonl.")
    if not files.exists(location):
        return
    first_line = files.read(location).partition(b"\n")[0]
    signature = json.dumps(_SIGNATURE).strip("{}").encode()
    if signature not in first_line:
        raise NightfuseError(
            f"{location} was not written by `retrieve`, so it is not overwritten. Change `texts.corpus`."
        )


def _locate_corpus_file(source: Path) -> str:
    return str(source / "corpus.jsonl" if source.is_dir() else source)


def _fits_local_models(encoders: list[Encoder], text: str) -> bool:
    """Return whether a chunk is within each local model's token limit. A remote model's limit is not known."""
    local_encoders = (encoder for encoder in encoders if encoder.model != "bm25" and not encoder.endpoint)
    return all(LocalEmbedder(encoder).is_within_token_limit(text) for encoder in local_encoders)


def _serialize_corpus(corpus: Mapping[str, str]) -> bytes:
    records = ({"_id": doc_id, "text": text, **_SIGNATURE} for doc_id, text in corpus.items())
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def _serialize_dump(query_ids: list[str], lists: Iterable[list[tuple[str, float]]]) -> bytes:
    """Return a Parquet file with one row for each query and its list of hits."""
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"query_id": query_ids, "hits": pa.array(lists, _HITS_TYPE)}), buffer)
    return buffer.getvalue().to_pybytes()


def _write_changed_files(content_by_path: dict[str, bytes], markers: list[str]) -> None:
    """Write the files whose content differs, and then the dumps' `_SUCCESS` markers.

    Identical files are not touched, so that an unchanged night stays up to date.
    """
    changed_paths = [
        path for path, content in content_by_path.items() if not files.exists(path) or files.read(path) != content
    ]
    if changed_paths:
        # No dump has its marker while the files are written, so a run cannot fuse one model's new chunks with another
        # model's old ones.
        for marker in markers:
            files.delete(marker)
        for path in changed_paths:
            files.write(path, content_by_path[path])
    for marker in markers:
        if not files.exists(marker):
            files.write(marker, b"")
