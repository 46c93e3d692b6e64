"""The formats of dumps. A new one is a module here, a line in `FORMATS`, and its signature in `detect`.

The config reads this table while Airflow parses the DAG, so a format's module is named here but not imported.
"""

# Each `module:function` takes a `Source` and a `Reading`, and yields `Rows`.
FORMATS = {
    "parquet": "parquet:read",
    "feather": "feather:read",
    "orc": "orc:read",
    "jsonl": "json_lines:read",
    "json": "whole_json:read",
    "csv": "delimited:read",
    "msmarco": "delimited:read",
    "colbert": "delimited:read",
    "trec": "trec:read",
    "npz": "numpy_arrays:read_archive",
    "npy": "numpy_arrays:read_files",
}
