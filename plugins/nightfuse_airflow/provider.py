"""Registers nightfuse as an Airflow provider. The entry point in pyproject.toml leads Airflow here."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    """Describe the package to Airflow, which then lists it in `airflow providers list`."""
    return {
        "package-name": "nightfuse",
        "name": "nightfuse",
        "description": "Fuses the nightly top-k dumps of several retrievers into one table.",
        "extra-links": ["nightfuse_airflow.links.ReportLink"],
    }
