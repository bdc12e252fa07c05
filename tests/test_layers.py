"""Imports go one way, and what start-up does not need is not loaded."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

TOP = Path(__file__).parent.parent
LAYERS = [
    {"demo", "servers"},
    {"engine"},
    {"board", "personas", "peers", "cluster", "undo", "permissions", "guests"},
    {"squads"},
    {"merging"},
    {"evidence"},
    {"supervisor"},
    {"backends", "ledger"},
    {"agent"},
    {"llm", "tools"},
    {"workspace"},
    {"config", "git"},
    {"system"},
    {"protocol"},
]
HEIGHT = {package: len(LAYERS) - index for index, layer in enumerate(LAYERS) for package in layer}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_a_layer():
    assert {path.parent.name for path in TOP.glob("core/legion_core/*/__init__.py")} == set(HEIGHT)


@pytest.mark.parametrize("package", sorted(HEIGHT))
def test_a_package_imports_only_from_below(package):
    for path in (TOP / "core/legion_core" / package).rglob("*.py"):
        for name in imports_of(path):
            top, _, rest = name.partition(".")
            assert top not in ("legion_tui", "textual", "rich"), f"{path} imports {name}"
            other = rest.partition(".")[0]
            assert top != "legion_core" or other == package or HEIGHT[other] < HEIGHT[package], f"{path} imports {name}"


def test_no_files_import_each_other_in_a_circle():
    """Imports in functions and under TYPE_CHECKING count too."""
    files = [*TOP.glob("core/**/*.py"), *TOP.glob("legion_tui/**/*.py")]
    paths = {".".join(path.relative_to(TOP).with_suffix("").parts).removeprefix("core."): path for path in files}
    graph = {}
    for module, path in paths.items():
        names = set(imports_of(path))
        graph[module] = (names | {name.rpartition(".")[0] for name in names}) & paths.keys()
    assert "legion_core.supervisor.services" in graph["legion_core.supervisor.supervisor"]
    TopologicalSorter(graph).prepare()  # its error lists the circle


# All that a client may import of the core: what is declared and stored, and the ways to get an engine.
DOORS = (
    "protocol",
    "config",
    "system",
    "ledger.sessions",
    "ledger.inbox",
    "ledger.reader",
    "llm.codec",
    "servers",
    "demo",
)
DOORS += tuple(
    f"engine.{name}" for name in ("client", "opening", "local", "runtime", "alone", "guard", "login", "served")
)


@pytest.mark.parametrize("clients", ["legion_tui", "core/legion_core/servers"])
def test_clients_reach_the_engine_only_through_its_doors(clients):
    allowed = tuple(f"legion_core.{door}." for door in DOORS)
    for path in (TOP / clients).rglob("*.py"):
        for name in imports_of(path):
            assert not name.startswith("legion_core") or f"{name}.".startswith(allowed), f"{path} imports {name}"


@pytest.mark.parametrize(
    "modules,unwanted",
    [
        ("legion_tui.cli.main", "asyncio msgspec textual sqlite3"),
        ("legion_tui.cli.show, legion_tui.cli.inbox", "asyncio aiohttp textual"),
        (
            "legion_tui.cli.headless, legion_core.engine.engine",
            "aiohttp textual yaml pygit2 pydantic mcp acp ray cryptography jwt truststore botocore azure google.auth "
            "genai_prices legion_core.llm.discovery legion_core.llm.accounts.chatgpt",
        ),
        ("legion_tui.cli.start, legion_core.engine.opening, legion_tui.app", "aiohttp plotext legion_core.supervisor"),
    ],
)
def test_a_command_loads_only_what_it_needs(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted.split()) & set(loaded)


def test_only_a_file_that_is_new_and_loosely_written_needs_pydantic(tmp_path):
    code = "import sys, pathlib, legion_core.config.load as it; it.load_config(pathlib.Path()); print(*sys.modules)"

    def slow_imports():
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert not done.stderr
        return {"pydantic", "yaml", "rapidjson"} & set(done.stdout.split())

    env = {"HOME": str(tmp_path), "PI_CODING_AGENT_DIR": str(tmp_path)}
    assert not slow_imports()
    (tmp_path / "settings.json").write_text('{"Theme": "light"}')
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"bad": {"args": 1}}}')
    assert slow_imports() == {"pydantic"}
    assert not slow_imports()
