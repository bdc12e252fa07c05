"""A small project with tests, and a way to have changes to it graded."""

from legion_core.protocol.commands import CheckWork

CODE = "RATE = 2\n\n\ndef price():\n    return 10\n\n\ndef tax():\n    return RATE\n"
TEST = "import shop\n\n\ndef test_price():\n    assert shop.price() == 10\n"
FILES = {
    "shop.py": CODE,
    "test_shop.py": TEST,
    "test_other.py": "def test_other():\n    pass\n",
    "pyproject.toml": "[tool.pytest.ini_options]\n",
    ".gitignore": "__pycache__\n.pytest_cache\n",
}
REFACTOR = {"shop.py": CODE.replace("10", "5 * 2")}
BREAK = {"shop.py": CODE.replace("10", "-1")}


async def check(project, files, **options):
    for path, text in files.items():
        project.write(path, text)
    async with project.engine(resume=False) as engine:
        return await engine.handle(CheckWork(**options))
