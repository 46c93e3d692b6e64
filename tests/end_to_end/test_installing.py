"""Installing nightfuse must leave the packages of an existing Airflow at their versions."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]


def test_the_constraints_accept_older_versions_of_everything_but_spark():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    constraints = [Requirement(line) for line in lines if not line.startswith("#")]
    forcing = {constraint.name for constraint in constraints if not constraint.specifier.contains("0")}
    assert forcing == {"pyspark", "pyspark-client"}


@pytest.mark.parametrize("file", ["Dockerfile", "docs/guides/existing-airflow.md"])
def test_an_existing_airflow_is_constrained_to_its_own_versions(file):
    text = (ROOT / file).read_text()
    frozen = re.search(r"pip list --format=freeze(.*) > (\S+)[\s\\&]+pip install .*--constraint \2 ", text)
    assert frozen
    assert set(re.findall(r"--exclude (\S+)", frozen[1])) <= {"nightfuse"}


def test_the_oldest_constraints_are_the_lower_bounds_of_the_dependencies():
    lines = (ROOT / "constraints-oldest.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in read_requirements():
        for bound in requirement.specifier:
            if bound.operator == ">=":
                assert Version(pins[canonicalize_name(requirement.name)]) == Version(bound.version), requirement


def read_requirements():
    """Return what users install, except for the extra [models], which `make test-oldest` leaves out."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"]
    for extra, extra_lines in project["optional-dependencies"].items():
        if extra not in ("models", "docs", "dev", "slow"):
            lines += extra_lines
    return map(Requirement, lines)
