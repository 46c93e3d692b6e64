"""The stages that turn a night's dumps into a published release. Start here to follow a night through the code.

A dump is one model's files of hits for a night, and a release is one version of the night's fused rankings. The queries
are hashed into buckets, and one task handles each bucket.

Each stage is a task of the DAG, and has a module of the same name. They run in this order:

    resolve_night   Chooses the night, and freezes the settings in a `Run`.
    wait            Waits until a model's dump is complete. There is one such task for each model.
    ingest          Lists a model's dump, and looks for lists that were compacted from it before.
    size            Chooses the number of buckets and the memory.
    compact         Checks every row of the new dumps, and rewrites them as compacted lists: a file for each bucket.
    fuse            Fuses the lists into a `Draft`, which is a release that has not been audited yet.
    rerank          Reorders each query's best hits by their texts, if the config asks for it.
    audit           Checks the draft and saves it as a `Manifest`. A release that fails a check is held.
    publish         Commits the release to the Delta table.
    report          Writes the release's HTML report.
    vacuum          Deletes expired files.

The DAG also has a `sync` task after `publish`. That task needs no run, so it lives in `internal.operations.sync`.

Most stages have two functions. `plan` changes nothing, and returns either what is to be done or a `Skip` that says why
nothing is. `work` then does it. `nightfuse.night_run.NightRun` calls them, for Airflow and the command line alike.

Stages may run on different machines, so they share nothing in memory. Each leaves its result in the store as a run
record, which is a small JSON file that `run.record_file(SomeType)` saves and loads. Any stage can therefore be retried.

The other modules serve the stages:

    outcomes        Defines what a skipped stage and a finished run return.
    dump_status     Tells whether a dump is complete, and whether it has changed since it was read.
    list_source     Chooses whether a model's lists are its dump alone, or its dump on top of the night before.
    chain           Finds that night before, and keeps the nights of an incremental model in order.
    up_to_date      Tells whether the release that a run would make is published already, or was rolled back.
    engine_stages   Runs `compact`, `fuse` or `rerank` on an engine, and tries again after a shortage of memory.
    submit          Is the script that `spark-submit` starts for one of those three stages.
    alert           Records what went wrong with a run, and has `webhook` deliver a message about it.
"""
