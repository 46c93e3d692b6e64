"""Installing nightfuse must leave the packages of an existing Airflow at their versions."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def test_the_constraints_accept_older_versions_of_everything_but_spark():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    constraints = [Requirement(line) for line in lines if not line.startswith("#")]
    forcing = {constraint.name for constraint in constraints if not constraint.specifier.contains("0")}
    assert forcing == {"pyspark", "pyspark-client"}


@pytest.mark.parametrize("file", ["Dockerfile", "docs/guides/existing-airflow.md", "docs/reference/deployment.md"])
def test_an_existing_airflow_is_constrained_to_its_own_versions(file):
    text = (ROOT / file).read_text()
    frozen = re.search(r"pip list --format=freeze (.*) > (\S+)[\s\\&]+pip install .*--constraint \2 ", text)
    assert frozen
    assert set(re.findall(r"--exclude (\S+)", frozen[1])) <= {"nightfuse", "pyarrow"}


def test_the_spark_provider_that_was_released_with_airflow_is_accepted():
    """Version 6.3.4 needs a newer common-compat provider than Airflow 3.3.2 came with."""
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["airflow"]
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, extra)}
    assert specifiers["apache-airflow-providers-apache-spark"].contains("6.3.2")
