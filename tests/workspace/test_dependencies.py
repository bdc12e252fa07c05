"""What a survey finds in a checkout, and what is copied and kept."""

import os
import shutil
from contextlib import closing

import pytest

from legion_core.git.program import Git
from legion_core.workspace.dependencies.copying import copy_files
from legion_core.workspace.dependencies.python_envs import Environment, path_hash
from legion_core.workspace.dependencies.survey import (
    Dependencies,
    changed,
    describe,
    fingerprints,
    keepsakes,
)
from legion_core.workspace.dependencies.tool_caches import warm_caches
from legion_core.workspace.dependencies.untracked import withheld
from legion_core.workspace.env_files import EnvFiles
from tests.git.scratch import put
from tests.workspace.checkouts import Checkout


@pytest.fixture
def user(tmp_path):
    return Checkout(tmp_path.resolve())


def empty(names):
    return dict.fromkeys(names.split(), "")


async def test_dependency_folders_are_found_at_any_depth_however_they_are_ignored(user):
    user.commit({".gitignore": "/web/node_modules\n/php/vendor/*\n.yarn/cache\n/envs\n*.log\n", "go/vendor/a.go": ""})
    user.put(empty("web/node_modules/a/i.js new/app/node_modules/b/i.js php/vendor/c/c.php .yarn/cache/d.zip"))
    user.put(empty("go/vendor/build.log envs/one/conda-meta/history"))
    user.venv("plain")
    user.venv("shy")
    user.put({"shy/.gitignore": "*\n", ".pytest_cache/.gitignore": "*\n", ".pytest_cache/README.md": ""})
    found = await user.survey()
    assert set(found.folders) == {
        *("web/node_modules", "new/app/node_modules", "php/vendor", ".yarn/cache"),
        *("envs/one", "plain", "shy"),
    }
    assert found.left_out == ("go/vendor/build.log",)


async def test_what_an_install_made_is_told_from_build_output_and_secrets(user):
    manifest = '\ufeff[tool.hatch.build.hooks.vcs]\r\nversion-file = "src/about.py"\r\n'
    user.commit({"pyproject.toml": manifest, "src/.gitignore": "about.py\n*.egg-info\n"})
    user.put(empty("src/about.py src/a.cpython-311-x86_64-linux-gnu.so src/till.egg-info/PKG-INFO src/libx.so"))
    user.put(empty("a.o dist/a.js .env .env.example .husky/_/h") | {".husky/_/.gitignore": "*\n"})
    found = await user.survey()
    assert set(found.files) == {
        *("src/about.py", "src/a.cpython-311-x86_64-linux-gnu.so", "src/till.egg-info"),
        *(".husky/_/h", ".husky/_/.gitignore"),
    }
    assert set(found.left_out) == {"src/libx.so", "a.o", "dist", ".env", ".env.example"}


async def test_worktreeinclude_names_ignored_files_and_big_folders(user):
    user.commit({".worktreeinclude": "\ufeff.env\r\n*.cfg\r\n!no.cfg\r\ndata/big/\r\n", ".gitignore": ".env*\ndata\n"})
    user.put(empty(".env .env.prod data/a.cfg data/no.cfg unignored.cfg"))
    found = await user.survey()
    assert found.files == (".env", "data/a.cfg")
    assert await withheld(Git(user.top, user.env), [".env", ".env.prod", ".gitignore"]) == [".env.prod"]
    user.put({f"data/big/{number}": "" for number in range(300)})
    found = await user.survey()
    assert found.folders == ("data/big",)
    assert found.files == (".env", "data/a.cfg")


async def test_a_survey_runs_git_once(user):
    user.venv()
    user.put({".venv/.gitignore": "*\n", "node_modules/a/i.js": ""})
    user.env["GIT_TRACE"] = str(user.folder / "trace")
    await user.survey()
    assert (user.folder / "trace").read_text().count("built-in: git") == 1


async def test_damaged_files_do_not_stop_a_survey(user):
    site = user.venv()
    user.put({"pyproject.toml": "[[[", "node_modules/.modules.yaml": "\0", "a.local": ""})
    put(site, {"a-1.dist-info/direct_url.json": "[1", "b-1.dist-info/direct_url.json": '{"url": 1, "dir_info": 2}'})
    (site / "a.pth").write_bytes(b"/\xff\0\n")
    os.mkfifo(site / "b.pth")
    assert (await user.survey()).folders == (".venv", "node_modules")


async def test_outside_environments_are_found(user):
    poetry = user.folder / f"home/.cache/pypoetry/virtualenvs/till-{path_hash(user.top)}-py3.11"
    for prefix in (poetry, poetry.with_name("other-12345678-py3.11"), user.folder / "linked", user.folder / "active"):
        user.venv(prefix)
    put(user.folder, {"home/.local/lib/python3.11/site-packages/till.pth": f"{user.top}/src\n"})
    user.commit({"pyproject.toml": ""})
    (user.top / ".venv").symlink_to("../linked")
    user.activate(user.folder / "active")
    found = await user.survey()
    ours = {path for path in found.outside if path.startswith(str(user.folder))}
    assert ours == {str(user.folder / name) for name in (poetry, "linked", "active", "home/.local")}
    assert found.files == (".venv",)


async def test_a_broken_venv_is_a_warning_and_a_fault_once_activated(user):
    user.venv()
    assert (await user.survey()).warnings == ()
    (user.top / ".venv/bin/python").unlink()
    (user.top / ".venv/bin/python").symlink_to("/gone/python")
    found = await user.survey()
    assert "/gone/python, is gone. Delete it" in found.warnings[0]
    assert found.fault == ""
    user.activate()
    assert (await user.survey()).fault == found.warnings[0]


async def test_a_moved_venv_is_broken(user):
    user.venv(user.folder / "old")
    (user.folder / "old").rename(user.top / ".venv")
    assert f"it was made at {user.folder}/old" in (await user.survey()).warnings[0]


def test_the_description_is_one_short_line():
    assert describe(Dependencies()) == ""
    line = describe(Dependencies(folders=(".venv",), left_out=("a\n\x1b[2J", *["b" * 500] * 900)))
    assert line.startswith("Already set up for you: .venv. Ignored files left out: a??[2J, ")
    assert len(line) < 250
    on_path = Environment("/opt/tool", "venv", ".", dedicated=False)
    assert describe(Dependencies(outside=("/opt/tool",), environments=(on_path,))) == ""


async def test_fingerprints_notice_installs_but_not_runs(user):
    site = user.venv()
    put(site, empty("a/__init__.py a-1.dist-info/RECORD"))
    user.put(empty("node_modules/a/i.js"))
    found = await user.survey()
    before = fingerprints(found, user.top)
    put(site, empty("a/__pycache__/a.pyc __pycache__/b.pyc"))
    user.put(empty("node_modules/.vite/deps node_modules/.cache/a"))
    assert changed(before, fingerprints(found, user.top)) == ""
    put(site, empty("b-1.dist-info/RECORD"))
    assert changed(before, fingerprints(found, user.top)).startswith(".venv was changed")
    shutil.rmtree(user.top / "node_modules")
    assert changed(before, fingerprints(found, user.top)).startswith("node_modules was deleted")


async def test_copying_overwrites_nothing_and_follows_no_link(user):
    user.put({"a.local": "mine", "b.local": "mine", "out/c.local": "mine", "d.local": "mine"})
    worktree = user.worktree()
    put(worktree, {"a.local": "theirs"})
    (worktree / "out").symlink_to(user.wheels)
    (worktree / "d.local").symlink_to(user.wheels / "d")
    files = ("a.local", "b.local", "out/c.local", "d.local", "gone.local")
    await copy_files(Dependencies(files=files), user.top, worktree)
    assert (worktree / "a.local").read_text() == "theirs"
    assert (worktree / "b.local").read_text() == "mine"
    assert os.listdir(user.wheels) == []


async def test_keepsakes_are_what_nothing_would_make_again(user):
    user.commit({".worktreeinclude": "*.local\n"})
    user.put(
        empty("same.local edited.local node_modules/a/i.js") | {"_version.py": "", ".git/info/exclude": "_version.py"}
    )
    worktree = (await user.workspace()).path
    put(worktree, {"_version.py": "made again", "edited.local": "new", ".mypy_cache/.gitignore": "*"})
    put(worktree, empty("notes.local/a .env dist/a.js a.o src/__pycache__/a.pyc .mypy_cache/a docs/node_modules/a"))
    kept = await keepsakes(Git(worktree, user.env), await user.survey(), user.top)
    assert kept == [".env", "edited.local", "notes.local"]


def test_only_cargos_target_stays_warm(tmp_path):
    put(tmp_path, empty("a/Cargo.toml b/pom.xml b/target/x") | {"a/target/CACHEDIR.TAG": "created by cargo"})
    assert warm_caches(tmp_path) == ["a/target"]


async def test_a_shared_cargo_target_is_replaced(user):
    assert "CARGO_TARGET_DIR" not in (await user.survey()).env
    put(user.folder, {"home/.cargo/config.toml": '[build]\ntarget-dir = "shared"\n'})
    assert (await user.survey()).env["CARGO_TARGET_DIR"] == f"{user.folder}/home/.cache/cargo-workspace-target-dir"


@pytest.mark.parametrize("watches", [0, 3, 1000])
async def test_env_files_are_found_at_any_depth_whenever_they_come(tmp_path, monkeypatch, watches):
    top = tmp_path / "project"
    put(top, empty("a/b/c/d/.env node_modules/left/.env.local dist/.env .git/.env a/.env.example a/environment.py"))
    env_files = EnvFiles(top, {})
    env_files._most_watches = min(watches, env_files._most_watches)

    async def found():
        env_files._next_poll = 0
        return " ".join(path.removeprefix(f"{top}/") for path in await env_files.current())

    with closing(env_files):
        assert await found() == "a/b/c/d/.env dist/.env node_modules/left/.env.local"
        shutil.rmtree(top / "node_modules")
        put(top, empty("a/b/c/.envrc new/deep/er/prod.env"))
        assert await found() == "a/b/c/.envrc a/b/c/d/.env dist/.env new/deep/er/prod.env"
        put(tmp_path, empty("other/b/c/d/.flaskenv"))
        (top / "a").rename(tmp_path / "old")
        (tmp_path / "other").rename(top / "a")
        put(top, empty("new/deep/er/.env"))
        assert await found() == "a/b/c/d/.flaskenv dist/.env new/deep/er/.env new/deep/er/prod.env"
