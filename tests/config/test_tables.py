"""The docs' tables list all that the code reads, with its defaults, and nothing else."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from legion_core.config import card
from legion_core.config.layers import USER_ONLY
from legion_core.config.mcp import McpServer
from legion_core.config.providers import BUILTINS
from legion_core.config.settings import Settings, SubagentSettings
from legion_core.config.spelling import plain_key
from legion_core.config.teams import TeamsFile
from legion_core.tools.toolbox import SPECS

TOP = Path(__file__).parents[2]


def rows(page, heading):
    """The cells of the first table under a heading."""
    below = re.split(rf"(?m)^#+ {re.escape(heading)}\n", (TOP / "docs" / page).read_text())[1]
    lines = re.search(r"(?m)(^\|.*\n)+", below)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def quoted(cell):
    return re.findall(r"`(.+?)`", cell)


def leaves(value, path=""):
    if not isinstance(value, dict) or not value:
        return {path: value}
    return {key: leaf for name, inner in value.items() for key, leaf in leaves(inner, f"{path}.{name}").items()}


@pytest.mark.parametrize(
    ("page", "heading", "defaults", "elsewhere"),
    [
        ("configuration.md", "Settings", Settings(), ".subagents."),
        ("configuration.md", "Under `subagents`", SubagentSettings(), ()),
        ("configuration.md", "Other keys of `teams.json`", TeamsFile(), ".teams"),
        ("extending.md", "MCP servers", McpServer(), ()),
    ],
    ids=["settings", "subagents", "teams", "mcp"],
)
def test_keys_and_defaults(page, heading, defaults, elsewhere):
    """A key that ends in `.*` stands for all that it holds."""
    every = leaves(msgspec.to_builtins(defaults))
    unlisted = {key[1:]: value for key, value in every.items() if not key.startswith(elsewhere)}
    for keys, default, _ in rows(page, heading):
        for key in quoted(keys):
            if key.endswith(".*"):
                assert [unlisted.pop(name) for name in list(unlisted) if name.startswith(key[:-1])], key
            else:
                value = unlisted.pop(key)
                assert default.strip("`") == ("" if value in (None, "", (), {}) else json.dumps(value).strip('"')), key
    assert not unlisted


def test_the_settings_that_a_project_cannot_set_are_marked():
    tables = {"Settings": "", "Under `subagents`": "subagents."}
    marked = [
        top + quoted(row[0])[0]
        for name, top in tables.items()
        for row in rows("configuration.md", name)
        if "†" in row[0]
    ]
    assert {key.removesuffix(".address") for key in marked} == {".".join(path) for path in USER_ONLY}


def test_variables():
    source = "".join(path.read_text() for top in ("core", "legion_tui") for path in (TOP / top).rglob("*.py"))
    read = set(re.findall(r'"(PI_(?:CODING|LEGION|PERSONA|SUBAGENT)\w+|LEGION_HOME)"', source))
    assert read == {name for row in rows("configuration.md", "Environment variables") for name in quoted(row[0])}


def test_providers():
    cells = [cell for row in rows("configuration.md", "Models") for cell in row]
    listed = {name.strip("`"): key.strip("`") for name, key in zip(cells[::2], cells[1::2], strict=True) if name}
    assert listed.keys() == BUILTINS.keys()
    assert all(listed[name] == own.variable for name, own in BUILTINS.items() if own.variable)


def test_card_keys():
    listed = {plain_key(key.partition(":")[0]) for row in rows("roles.md", "Keys") for key in quoted(row[0])}
    assert listed == card._CARD_KEYS


def test_tools_and_their_parameters():
    def signature(spec):
        required = spec.parameters.get("required", ())
        return (
            f"{spec.name}({', '.join(name + '?' * (name not in required) for name in spec.parameters['properties'])})"
        )

    listed = {re.sub(r": \[.*\]", "", quoted(row[0])[0]) for row in rows("tools.md", "The tools")}
    assert listed == set(map(signature, SPECS.values()))
