"""Follow a release from its id to its removal.

A release is one version of a night's rankings. The `store` package reads and writes its files, and this package holds
the rules that apply to it over time.

- `identity` computes a release's id, by which a run knows whether it has anything to do.
- `texts` chooses and stores the questions and passages of a new release, and `text_reader` reads them.
- `catalog` lists releases and finds a particular one. `incidents` lists the runs that ended badly.
- `rollback` undoes a release, and `exclusions` keeps later runs from publishing it again.
- `rebuild` fuses an existing release again.
- `vacuum` deletes old files. It calls `night_vacuum` for each night, which asks `retention` what has to stay.
"""
