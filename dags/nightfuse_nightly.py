"""Creates the nightly DAG, and the other Airflow DAGs of the same table.

The nightly DAG has these tasks, in this order:

    resolve_night    Chooses the night and freezes the settings.
    wait_<model>     Waits until the model's dump is complete.
    ingest_<model>   Lists the model's dump and checks a sample of it.
    size             Chooses the number of buckets and the executors' memory.
    compact          Checks every row, and rewrites the small files as a few large ones.
    fuse             Fuses the models' lists for each query.
    rerank           Reorders each query's best hits, if the config has a reranker.
    audit            Holds the release if it fails a check.
    publish          Commits the release to the table.
    sync             Loads the release into the sinks, if the config has any.
    report           Writes the release's report, and sends any alert.
    vacuum           Deletes expired files.

The module `nightfuse_airflow.stages` connects them.
"""

from nightfuse_airflow import create_dags

# Without a path, the config is the file that NIGHTFUSE_CONFIG names, or else ./nightfuse.yaml.
create_dags()
