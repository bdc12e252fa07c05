import pytest

from tests.squads.crew import Crew


@pytest.fixture
def closed(project):
    """A crew whose engine the test opens itself."""
    return Crew(project)


@pytest.fixture
async def crew(closed):
    async with closed.open():
        yield closed
