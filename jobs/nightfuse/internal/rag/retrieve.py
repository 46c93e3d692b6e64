"""The reference producer: search a corpus with each model that has an encoder, and write the night's dumps."""

import json
import logging
import re
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Config
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.models.embeddings import LocalEmbedder
from nightfuse.internal.rag import chunking
from nightfuse.internal.rag.search import Progress, search
from nightfuse.internal.store.table_name import open_store
from nightfuse.internal.texts import text_files

log = logging.getLogger("nightfuse.retrieve")

_DUMP = "retrieved.parquet"
_HITS = pa.list_(pa.struct({"doc_id": pa.string(), "score": pa.float64()}))
# In each line of a corpus file that may be written again. A corpus without it is the user's own.
_MARK = {"made_by": "nightfuse retrieve"}


def retrieve_dumps(
    config: Config, source: Path | None, night: date, top_k: int, size: int, overlap: int, progress: Progress
) -> dict[str, str]:
    """Returns each model's dump folder."""
    paths = config.texts.for_night(night)
    encoders = {name: model.encoder for name, model in config.models.items() if model.encoder}
    if not (encoders and paths.queries and paths.corpus):
        raise NightfuseError(
            "`retrieve` needs `texts.queries`, `texts.corpus` and a model with an `encoder` in the config."
        )
    folders = {name: _dump_folder(name, config.models[name].path_for(night)) for name in encoders}
    queries = text_files.read_texts_by_id(paths.queries)
    here = [encoder for encoder in encoders.values() if encoder.model != "bm25" and not encoder.endpoint]

    def fits(text: str) -> bool:
        return all(LocalEmbedder(encoder).is_within_token_limit(text) for encoder in here)

    corpus, corpus_file = _corpus(source, paths.corpus, paths.queries, size, overlap, fits)
    if not (queries and corpus):
        raise NightfuseError(f"{paths.corpus if queries else paths.queries} holds no text.")
    log.info("%s passages, %s queries", f"{len(corpus):,}", f"{len(queries):,}")
    outputs = {paths.corpus: corpus_file} if corpus_file else {}
    for name, encoder in encoders.items():
        log.info("searching with %s", name)
        hits = pa.array(search(open_store(config), encoder, corpus, list(queries.values()), top_k, progress), _HITS)
        buffer = pa.BufferOutputStream()
        pq.write_table(pa.table({"query_id": list(queries), "hits": hits}), buffer)
        outputs[f"{folders[name]}/{_DUMP}"] = buffer.getvalue().to_pybytes()

    # Only what differs is written, so that an unchanged night stays up to date. Meanwhile no dump has its marker,
    # so that no run can fuse one model's new chunks with another's old ones.
    changed = {
        path: content for path, content in outputs.items() if not files.exists(path) or files.read(path) != content
    }
    markers = [f"{folder}/{config.models[name].marker or '_SUCCESS'}" for name, folder in folders.items()]
    for marker in markers if changed else []:
        files.delete(marker)
    for path, content in (changed | {marker: b"" for marker in markers if not files.exists(marker)}).items():
        files.write(path, content)
    return folders


def _dump_folder(name: str, path: str) -> str:
    if re.search(r"\*|\.(parquet|jsonl?|[ct]sv|trec|npz|gz|zst)$", path):
        raise NightfuseError(f"{name}: `retrieve` writes a folder, so give it a path such as dumps/{name}/{{night}}.")
    for file in list_dump(path).files:
        if file.name != _DUMP and file.size:
            raise NightfuseError(f"{name}: {file.location} is another producer's dump, and is left as it is.")
    return path


def _corpus(
    source: Path | None, location: str, queries: str, size: int, overlap: int, fits: chunking.Fits
) -> tuple[dict[str, str], bytes | None]:
    """The passages, and the corpus file's content unless they come from that file."""
    if source and not source.exists():
        raise NightfuseError(f"There is nothing at {source}.")
    if source and chunking.is_documents(source):
        corpus = chunking.chunks_of(source, size, overlap, queries, fits)
    else:
        # A BEIR corpus is cut already, and its judgements name its ids.
        given = str(source / "corpus.jsonl" if source.is_dir() else source) if source else location
        corpus = text_files.read_texts_by_id(given)
        if given == location:
            return corpus, None
    if not location.endswith(".jsonl"):
        raise NightfuseError("`retrieve` writes the corpus as JSON Lines, so let `texts.corpus` end in .jsonl.")
    if files.exists(location) and json.dumps(_MARK)[1:-1].encode() not in files.read(location).partition(b"\n")[0]:
        raise NightfuseError(f"{location} was not written by `retrieve`, and is left as it is. Change `texts.corpus`.")
    lines = (json.dumps({"_id": doc_id, "text": text, **_MARK}, ensure_ascii=False) for doc_id, text in corpus.items())
    return corpus, "".join(f"{line}\n" for line in lines).encode()
