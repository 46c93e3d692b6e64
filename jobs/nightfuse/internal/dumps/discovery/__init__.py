"""Find the files that make up a dump (one model's hits for one night), without reading their rows.

`listing` is the entry point. It turns a model's path, which may be a file, a folder, a glob or a Delta table, into a
list of data files, and notices files that the producer is still writing. It relies on `table_formats` for Hive
partitions and for Delta logs. `shards` looks for gaps in the numbers of the listed files' names, which show that a
part of the dump is missing.
"""
