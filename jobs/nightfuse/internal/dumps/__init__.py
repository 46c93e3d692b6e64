"""Turn a model's dump, whatever its format and columns, into one checked and ranked list for each query.

A dump is the files in which one retriever (a "model") has saved its hits for one night. The DAG, the command line and
the `fuse` functions all read hits through this package, so they follow the same rules. Reading has five steps, with a
subpackage for each:

1. `discovery` lists the files that make up a dump, which may be a file, a folder, a glob or a Delta table.
2. `formats` detects each file's format from its content, and decodes the file in batches.
3. `schema` works out which columns hold the query id, doc id, rank and score, and flattens a batch to a row per hit.
4. `validation` checks the rows, drops padding and bad rows, and collects evidence of how the dump is ordered.
5. `compaction` brings each query's hits together from all files, sorts them and removes duplicates.

Many tasks run steps 2 to 4 in parallel, each on some of the files, and an engine (Spark or local threads) shuffles
their output in step 5. Hits that are already in memory, such as a DataFrame's, skip the steps that concern files.

Most dumps are read without any settings, so the steps have to guess. A guess is accepted only if nothing in the dump
contradicts it. Otherwise the step raises a `DumpError` that offers the setting for each interpretation. `limits` holds
the size limits that all steps enforce.
"""

# This number is part of the id under which step 5's output, the compacted lists, is stored. Raise it whenever the same
# files and settings would give different lists, so that runs do not reuse the lists of an older reader.
READER_VERSION = 3
