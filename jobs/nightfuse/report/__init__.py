"""HTML pages: a release's report, and those that the Airflow plugin serves. Every value is escaped."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("nightfuse.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = lambda value, spec: "-" if value is None else format(value, spec)
    return environment


def render(page: str, **values: Any) -> str:
    return _templates().get_template(f"{page}.html").render(**values)
