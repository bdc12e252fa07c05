import pytest

from tests.git.scratch import Scratch


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path.resolve())
