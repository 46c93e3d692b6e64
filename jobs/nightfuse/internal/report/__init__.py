"""A release's report: one HTML page on what went into the release, what changed, and how the audit went.

A release is one version of a night's rankings. Every run that reaches the audit (the checks before publishing) stores a
report beside the release's JSON manifest, as a stand-alone file that loads nothing from elsewhere. The package `pages`
shows the same report in Airflow's UI, with links and with the release's present state, and builds its other pages on
the same layout.

- `release` gathers the report's values, and writes the file.
- `model_overlap` measures how similar the models' lists are, and which models decide the top 10.
- `rendering` sets up Jinja for the files in `templates`.
"""
