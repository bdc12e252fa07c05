import subprocess
import sys

import msgspec

from legion_core.config.role import TOOLS
from legion_core.protocol.messages import ToolCall
from legion_core.tools.toolbox import SPECS


def test_the_specs_are_small():
    assert list(SPECS) == list(TOOLS)
    assert len(msgspec.json.encode([spec for spec in SPECS.values() if spec.name != "fetch"])) < 2700


async def test_bad_calls_are_answered(executor, refused):
    assert "teleport" in await refused("teleport")
    assert "`path`" in await refused("read")
    assert "timeout" in await refused("bash", command="true", timeout="soon")
    result = await executor.run(ToolCall("1", "ls", {}, malformed="Not JSON"), print)
    assert result.is_error
    assert "Not JSON" in result.content[0].text


async def test_bash_says_how_a_command_ended(ok, refused):
    assert await ok("bash", command="true") == "(no output)"
    assert await refused("bash", command="echo no; exit 2") == "no\n\nCommand exited with code 2"
    assert await refused("bash", command="sleep 600", timeout=0.05) == "Command timed out after 0.05 seconds"


async def test_a_flood_gives_both_ends_and_a_file_that_read_can_page(ok):
    text = await ok("bash", command="seq 300000")
    assert text.startswith("1\n2\n")
    assert text.endswith("300000\n")
    assert len(text) <= 50_000
    spill = text.partition("All of it is in ")[2].partition("]")[0]
    assert (await ok("read", path=spill, offset=150_000, limit=1)).startswith("150000\n")


def test_nothing_heavy_is_imported():
    code = "import sys, legion_core.backends.forker, legion_core.backends.rpc; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"aiohttp", "psutil", "multiprocessing"} & set(loaded)
