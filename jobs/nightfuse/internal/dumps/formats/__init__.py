"""Readers for the file formats of dumps (a model's hits), judgements (qrels) and texts (questions and corpus).

`file_reader` is the entry point. It opens a file as a `SourceFile` (see `source`), lets `detect` work out the format
unless the read options name one, and calls that format's reader. Every reader yields `RawRows`, which are batches with
one row for each hit, and with the values as the file stored them. Deciding which column holds what is left to
`dumps.schema`, and checking the values to `dumps.validation`. Despite the package's name, judgements and texts go
through these readers too, with one row for each grade or text.

Several tasks can read one large file, each taking one slice (share) of it. `slice_boundaries` finds where the slices of
a text file start. A task with many small files gets their bytes from `fetching`, and decodes small Parquet files
together with `small_parquet`.

To add a format, write its reader, add a line to `FORMATS`, and teach `detect` to recognise its files.
"""

# Each format's reader, as `module:function` within this package. A reader takes a `SourceFile` and `ReadOptions`, and
# yields `RawRows`. The readers are named here but not imported, because the config loads this table whenever Airflow
# parses the DAG.
FORMATS = {
    "parquet": "parquet:read_parquet",
    "feather": "arrow_batches:read_feather",
    "orc": "arrow_batches:read_orc",
    "jsonl": "json_files.lines:read_json_lines",
    "json": "json_files.document:read_json_document",
    "csv": "csv_files.reader:read_csv",
    # These two are TSV without a header, in a fixed order: query, document, rank and, for `colbert`, score.
    "msmarco": "csv_files.reader:read_csv",
    "colbert": "csv_files.reader:read_csv",
    "trec": "trec:read_trec",
    "npz": "numpy_arrays:read_npz",
    "npy": "numpy_arrays:read_npy",
}
