"""The HTML pages that the Airflow plugin serves for each table.

The pages show what `Project`'s methods return, so they agree with the command line. Nothing here knows about Airflow or
HTTP: `nightfuse_airflow.web` has the routes and checks the login. The layout, the style sheet and the template of a
release's page come from the package `report`.

- `front` is a table's front page, with its list of `concerns` and its `charts`.
- `model` is a model's page, and `release` is a release's page.
- `query` is the page that explains a query's ranking, and `query_search` gathers what it shows.
- `pinned_project` has the `Project` that a page reads from, which sees one version of the table.
- `site` builds the links between the pages, and renders the files in `templates`.
"""
