import pytest

from tests.support.chain import Chain


@pytest.fixture
def chain(project):
    return Chain(project)
