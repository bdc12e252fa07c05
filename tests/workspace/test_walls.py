"""Which failures are put down to a wall. One that is excuses a failing check."""

import socket

import pytest

from legion_core.workspace.rules import WRITE
from legion_core.workspace.walls import Walls, at_the_gate


@pytest.fixture
def walls(tmp_path):
    return Walls(
        method="landlock",
        rules={f"{tmp_path}/shop": WRITE},
        root=f"{tmp_path}/shop",
        read_only=False,
        home="/home/me",
        hidden=["/home/me/.aws", "/home/me/.npmrc"],
        env_files=["api/.env"],
        dropped=["API_TOKEN", "DISPLAY"],
        own_network=True,
        own_loopback=True,
    )


@pytest.mark.parametrize(
    ("output", "cure"),
    [
        ("Error: ENOENT: no such file or directory, open '{tmp}/shop/api/.env'", ".worktreeinclude"),
        ("sh: 1: .: cannot open ./.env: No such file", ".worktreeinclude"),
        ("E       KeyError: 'API_TOKEN'", "passEnv"),
        ("Error: API_TOKEN is not set", "passEnv"),
        ("cat: /home/me/.aws/config: Permission denied", "sandboxReadable"),
        ("npm error 404 Not Found - GET https://registry.test/@own%2ftill - Not found", ".npmrc"),
        ("PermissionError: [Errno 13] Permission denied: '{tmp}/my data/out'", "sandboxWritable"),
        ("touch: cannot touch '{tmp}/out': Permission denied", "sandboxWritable"),
        ("Cannot connect to the Docker daemon at unix:///var/run/docker.sock.", "sockets"),
    ],
)
def test_a_complaint_of_a_wall_names_the_cure(walls, tmp_path, output, cure):
    assert cure in str(walls.met("make test", output.format(tmp=tmp_path)))


@pytest.mark.parametrize(
    "output",
    [
        "loaded 0 settings from .env\nImportError: module not found",
        "cp: cannot stat '.env.example': No such file or directory",
        "FileNotFoundError: [Errno 2] No such file or directory: '/tmp/pytest-0/case/.env'",
        "    token = os.environ.get('API_TOKEN', 'x')\nE   KeyError: 'total'",
        "  ✓ throws when API_TOKEN is not set\n  ✗ adds up",
        "E   assert 'ok' == 'API_TOKEN is required'",
        "profiles are read from ~/.aws/config\nFAILED",
        "AssertionError: 403 Permission denied",
        "/bin/sh: 1: ./run.sh: Permission denied",
        "PermissionError: [Errno 13] Permission denied: '{tmp}/shop/locked'",
        "-   volumes: /var/run/docker.sock",
        "Could not resolve './till' from src/index.js",
    ],
)
def test_a_mention_is_no_wall(walls, tmp_path, output):
    assert walls.met("make test", output.format(tmp=tmp_path)) is None


def test_a_number_is_not_a_port(walls):
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        assert walls.met("make test", f"test.py:{port}: Connection refused") is None
        assert f"localhost:{port}" in walls.met("make test", f"connect ECONNREFUSED 127.0.0.1:{port}").cure


class Refusing:
    def take_refused(self):
        return ["telemetry.test"]


def test_a_refused_host_is_the_cause_only_if_the_output_shows_it():
    wall, is_the_cause = at_the_gate(Refusing(), "assert 1 == 2", failed=True)
    assert str(wall) == "The network gate refused telemetry.test. The user can add that to `sandboxNetwork`."
    assert wall.for_user().startswith("The network gate refused telemetry.test. You can add that to")
    assert not is_the_cause
    assert at_the_gate(Refusing(), "cannot get https://telemetry.test/x", failed=True)[1]


def test_in_the_checkout_a_missing_login_says_how_to_ask(walls):
    said = "git@forge.test: Permission denied (publickey)."
    assert walls.met("git push", said) is None
    walls.in_checkout = True
    assert str(walls.met("git push", said)).startswith("The user's logins and keys are hidden. To ask")
