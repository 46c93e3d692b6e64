import pytest

from tests.support.erasing import build_busy_project
from tests.support.project import Project


@pytest.fixture
def busy(tmp_path, engines):
    return build_busy_project(Project(tmp_path, engines, "local"))
