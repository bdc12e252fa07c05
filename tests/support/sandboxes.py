"""For tests that need one method of confinement."""

import pytest

from legion_core.workspace.confinement import probe


async def need_bubblewrap():
    found = await probe()
    if found.method != "bubblewrap":
        pytest.skip(found.problem or "needs bubblewrap")
