"""Workspaces without mounts: every path into the project leads to the worktree."""

import os
import sys

import pytest

from legion_core.protocol.errors import Refusal
from legion_core.workspace.dependencies.cloning import clone
from legion_core.workspace.dependencies.copying import copy_folder
from legion_core.workspace.dependencies.tool_caches import private_caches
from tests.git.scratch import put
from tests.workspace.checkouts import Checkout, needs, till


@pytest.fixture
def user(tmp_path):
    return Checkout(tmp_path.resolve())


@needs("uv")
@pytest.mark.parametrize("inside", [True, False])
async def test_scripts_and_imports_lead_to_the_worktree(user, inside):
    prefix = ".venv" if inside else user.folder / "env"
    user.python_project()
    user.venv(prefix)
    user.activate(prefix)
    user.sh(f"uv pip install --python {prefix}/bin/python -e .")
    workspace = await user.workspace({"src/till.py": till(12)})
    assert workspace.commands == ()
    assert user.sh("till") == "10"
    user.top.rename(user.folder / "unreadable")
    assert workspace.sh("till") == "12"
    assert workspace.sh('. "$VIRTUAL_ENV/bin/activate"; python -c "import till; till.main()"') == "12"


async def test_links_and_variables_are_repointed(user):
    user.put({"node_modules/.bin/tool": f"#!/bin/sh\necho '{user.top}/lib' '{user.top}-two'\n"})
    (user.top / "node_modules/absolute").symlink_to(user.top / "src")
    (user.top / "node_modules/relative").symlink_to("../src")
    (user.top / "node_modules/beside").symlink_to("../../wheels")
    (user.folder / "alias").symlink_to(user.top)
    user.env |= {
        "PYTHONPATH": f"{user.folder}/alias/src:/x",
        "CFLAGS": f"-I{user.top}",
        "LEGION_PROJECT": str(user.top),
    }
    workspace = await user.workspace()
    modules = workspace.path / "node_modules"
    assert workspace.sh("node_modules/.bin/tool") == f"{workspace.path}/lib {user.top}-two"
    assert (modules / "absolute").resolve() == workspace.path / "src"
    assert os.readlink(modules / "relative") == "../src"
    assert (modules / "beside").resolve() == user.wheels
    assert (modules / ".bin/tool").stat().st_nlink == 1
    assert workspace.env["PYTHONPATH"] == f"{workspace.path}/src:/x"
    assert workspace.env["CFLAGS"] == f"-I{workspace.path}"
    assert workspace.env["LEGION_PROJECT"] == str(user.top)


async def test_an_uninstall_would_not_reach_the_users_files(user):
    site = user.venv()
    put(site, {"till-1.dist-info/RECORD": f"{site}/till.pth,,\n"})
    workspace = await user.workspace()
    assert workspace.sh("cat .venv/lib/*/*/*/RECORD").startswith(f"{workspace.path}/.venv/")


async def test_a_linked_venv_leads_to_its_copy(user):
    put(user.venv(user.folder / "env"), {"shop.pth": f"{user.top}/src\n"})
    (user.top / ".venv").symlink_to("../env")
    workspace = await user.workspace({"src/new.py": ""})
    assert workspace.imports("new") == ["new"]


async def test_a_conda_environment_gets_the_worktree_on_its_path(user):
    finder = f"MAPPING = {{'shop': '{user.top}/src/shop'}}\n"
    put(
        user.folder / "conda", {"conda-meta/history": "", "lib/python3.11/site-packages/__editable___finder.py": finder}
    )
    user.env["CONDA_PREFIX"] = str(user.folder / "conda")
    workspace = await user.workspace()
    assert workspace.env["PYTHONPATH"] == f"{workspace.path}/src"
    assert workspace.env["CONDA_PREFIX"] == str(user.folder / "conda")


@needs("poetry")
async def test_poetry_picks_the_copy(user):
    user.commit({"pyproject.toml": "[tool.poetry]\npackage-mode = false\n"})
    user.env["VIRTUALENV_NO_SEED"] = "1"
    user.sh(f"poetry env use {sys.executable}")
    workspace = await user.workspace()
    assert workspace.sh("poetry env info --path").startswith(f"{user.folder}/scratch1/envs/")


async def test_a_cut_off_copy_is_made_again_and_a_whole_one_is_left(user):
    user.put({"node_modules/a.js": "mine"})
    worktree = user.worktree()
    put(worktree, {".legion-copy-node_modules/copy/half": ""})
    (worktree / "node_modules").mkdir()
    found = await user.survey()
    await clone(found, user.top, worktree, user.folder / "scratch", user.env)
    assert sorted(os.listdir(worktree / "node_modules")) == [".gitignore", "a.js"]
    assert user.git("status", "--porcelain", "--ignored", cwd=worktree) == "!! node_modules/"
    put(worktree, {"node_modules/a.js": "theirs"})
    await clone(found, user.top, worktree, user.folder / "scratch", user.env)
    assert (worktree / "node_modules/a.js").read_text() == "theirs"


async def test_a_failed_copy_names_the_cure(user):
    with pytest.raises(Refusal, match="Check that it is readable"):
        await copy_folder(user.top / "gone", user.wheels / "copy", user.env, ())
    assert os.listdir(user.wheels) == []


def test_private_caches_still_read_what_was_downloaded(tmp_path):
    home = tmp_path / "home"
    downloads = [".cargo/registry/cache/r/a.crate", "go/pkg/mod/cache/download/a", ".gradle/caches/modules-2/a"]
    put(home, dict.fromkeys(downloads, "had"))
    env = private_caches({"HOME": str(home), "GOPROXY": "off", "CARGO_TARGET_DIR": "/shared"}, tmp_path / "scratch")
    cached = tmp_path / env["CARGO_HOME"] / "registry/cache/r"
    assert (cached / "a.crate").read_text() == "had"
    assert not cached.is_symlink()
    assert env["GOPROXY"] == f"file://{home}/go/pkg/mod/cache/download,off"
    assert env["GRADLE_RO_DEP_CACHE"] == f"{home}/.gradle/caches"
    for name in ("GRADLE_USER_HOME", "CARGO_TARGET_DIR", "UV_CACHE_DIR", "npm_config_cache"):
        assert env[name].startswith(f"{tmp_path}/scratch/")
