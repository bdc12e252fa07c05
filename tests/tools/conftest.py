import pytest

from legion_core.backends.inprocess import LocalHands
from tests.system.support import owner, shell, use, work, workspace  # noqa: F401


@pytest.fixture
def hands(workspace):  # noqa: F811
    return LocalHands(workspace)


@pytest.fixture
def ok(hands):
    """Calls a tool that must succeed, and gives its text."""

    async def call(name, **arguments):
        result = await use(hands, name, **arguments)
        assert not result.is_error, result
        return result.content[0].text

    return call


@pytest.fixture
def refused(hands):
    """Calls a tool that must fail, and gives its text."""

    async def call(name, **arguments):
        result = await use(hands, name, **arguments)
        assert result.is_error, result
        return result.content[0].text

    return call
