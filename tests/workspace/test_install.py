"""The install before a verification, run with the real tools."""

import json
import os
import sys

import pytest

from legion_core.workspace.dependencies.install import fresh_install, install_commands
from tests.workspace.checkouts import Checkout, Workspace, needs, pyproject, till


@pytest.fixture
def user(tmp_path):
    return Checkout(tmp_path.resolve())


def package(name, **fields):
    return json.dumps({"name": name, "version": "1.0.0", **fields})


def age(path):
    os.utime(path, (1e9, 1e9))


@needs("uv")
async def test_a_removed_dependency_goes_and_the_users_tools_stay(user):
    extra = '[project.optional-dependencies]\ntest = ["tester"]\ndocs = ["writer"]'
    user.wheel("old", "under", "shared")
    user.wheel("tool", "shared")
    for name in ("under", "shared", "new", "tester", "writer"):
        user.wheel(name)
    user.python_project("old", more=extra)
    user.sh("uv venv && uv pip install --python .venv -e '.[test]' tool")
    workspace = await user.workspace({"pyproject.toml": pyproject("new", more=extra)})
    workspace.install()
    assert workspace.imports("old under writer shared new tester tool") == ["shared", "new", "tester", "tool"]


@needs("uv")
async def test_uv_syncs_from_the_lock_file_and_fails_if_it_disagrees(user):
    for name in ("old", "new", "tool"):
        user.wheel(name)
    user.python_project("new")
    user.sh("uv lock")
    new_lock = user.read("uv.lock")
    user.python_project("old")
    user.sh("uv sync && uv pip install --python .venv tool && git add uv.lock && git commit -m Lock")
    forgetful = await user.workspace({"pyproject.toml": pyproject("new")})
    assert "--locked" in forgetful.attempt(" && ".join(forgetful.commands)).stderr
    workspace = await user.workspace({"pyproject.toml": pyproject("new"), "uv.lock": new_lock})
    workspace.install()
    assert workspace.imports("old new tool") == ["new", "tool"]


@needs("uv")
async def test_an_ignored_lock_file_binds_nobody_and_a_declined_group_stays_out(user):
    user.wheel("new")
    user.wheel("linter")
    group = '[dependency-groups]\ndev = ["linter"]'
    user.python_project(more=group)
    user.commit({".gitignore": ".venv\nuv.lock\n__pycache__\n"})
    user.sh("uv sync --no-default-groups")
    workspace = await user.workspace({"pyproject.toml": pyproject("new", more=group)})
    workspace.install()
    assert workspace.imports("new linter") == ["new"]


@pytest.mark.parametrize(("manifest", "installed"), [("environment.yml", "env/conda-meta/x"), ("Podfile", "Pods/x")])
async def test_a_changed_manifest_with_no_known_install_fails(user, manifest, installed):
    user.commit({".gitignore": "env\nPods\n", manifest: "old"})
    user.put({installed: ""})
    workspace = await user.workspace({manifest: "new"})
    done = workspace.attempt(*workspace.commands)
    assert done.returncode == 1
    assert f"{manifest} has changed" in done.stderr


@needs("pip")
async def test_pip_installs_the_requirements_that_the_user_did(user):
    user.env["PATH"] = f"{sys.prefix}/bin:{user.env['PATH']}"  # an older Python's pip may not run on this one
    for name in ("old", "new", "writer"):
        user.wheel(name)
    user.commit({"requirements.txt": "\ufeffold==1\r\n", "requirements-docs.txt": "writer\n"})
    user.venv()
    user.sh("pip --python .venv/bin/python install -r requirements.txt")
    workspace = await user.workspace({"requirements.txt": "new\n"})
    workspace.install()
    assert workspace.imports("old new writer") == ["new"]


@needs("uv", "cc")
async def test_an_extension_is_rebuilt_and_one_without_a_source_goes(user):
    user.python_project()
    user.commit({"src/a.c": "int total() { return 10; }", "src/it's gone.c": ""})
    user.sh("uv venv && uv pip install --python .venv -e .")
    assert (await user.workspace({"src/till.py": till(12)})).commands == ()
    workspace = await user.workspace({"src/a.c": "int total() { return 12; }", "src/it's gone.c": None})
    workspace.install()
    assert workspace.sh(""".venv/bin/python -c 'import ctypes; print(ctypes.CDLL("src/a.abi3.so").total())'""") == "12"
    assert [path.name for path in workspace.path.glob("src/*.so")] == ["a.abi3.so"]
    for module in user.top.glob("src/*.so"):
        age(module)
    assert (await user.workspace()).commands


@needs("uv")
async def test_a_package_that_was_copied_in_is_installed_again(user):
    user.python_project()
    user.sh("uv venv && uv pip install --python .venv .")
    assert (await user.workspace()).commands == ()
    workspace = await user.workspace({"src/till.py": till(12)})
    workspace.install()
    assert workspace.sh(".venv/bin/till") == "12"


@needs("uv")
async def test_an_install_of_another_checkout_is_replaced(user):
    user.python_project()
    user.venv(user.folder / "env")
    user.activate(user.folder / "env")
    user.sh(f"uv pip install --python ../env -e '{user.worktree()}'")
    workspace = await user.workspace({"src/till.py": till(12)})
    workspace.install()
    assert workspace.sh("till") == "12"
    assert user.sh("till") == "10"


@needs("uv")
async def test_a_fresh_machine_gets_the_same_folders(user):
    assert fresh_install(await user.survey(), user.top) == ()
    user.wheel("old")
    user.commit({"api/requirements.txt": "old\n"})
    user.sh("cd api && uv venv && uv pip install --python .venv -r requirements.txt")
    machine = Workspace(user.worktree(), user.env, fresh_install(await user.survey(), user.top))
    machine.install()
    machine.sh("api/.venv/bin/python -c 'import old'")


@pytest.mark.parametrize("tool", [pytest.param(name, marks=needs(name)) for name in ("npm", "pnpm")])
async def test_node_packages_follow_the_manifest_and_their_sources(user, tool):
    manifest = package("web", dependencies={"a": "file:a"})
    user.commit({"web app/package.json": manifest, "web app/.npmrc": "install-links=true\n"})
    user.commit({"web app/a/package.json": package("a"), "web app/a/index.js": "console.log(10)"})
    user.commit({"web app/b/package.json": package("b")})
    user.sh(f"cd 'web app' && {tool} install && git add . && git commit -m Lock")
    assert (await user.workspace({"price.txt": "12"})).commands == ()
    workspace = await user.workspace({"web app/a/index.js": "console.log(12)"})
    workspace.install()
    assert workspace.sh("""cd 'web app' && node -e 'require("a")'""") == "12"
    forgetful = await user.workspace({"web app/package.json": package("web", dependencies={"b": "file:b"})})
    assert forgetful.attempt(" && ".join(forgetful.commands)).returncode


async def test_install_scripts_build_what_a_clean_checkout_lacks_in_order(user):
    build = {"prepare": "tsc"}
    user.commit({"package.json": package("top", workspaces=["*"], scripts={"prepare": "husky || true"})})
    user.commit({"a/package.json": package("a", scripts=build, dependencies={"b": "*"})})
    user.commit({"b/package.json": package("b", scripts=build), "c/package.json": package("c", scripts=build)})
    user.put({"node_modules/x": "", "a/dist/x": "", "b/dist/x": ""})
    assert (await user.workspace()).commands == ("(cd ./b && npm run prepare)", "(cd ./a && npm run prepare)")


@pytest.mark.parametrize(
    ("lock", "text", "record", "command"),
    [
        ("yarn.lock", "__metadata:\n", ".yarn/install-state.gz", "yarn install --immutable"),
        ("yarn.lock", "", "node_modules/.yarn-integrity", "--frozen-lockfile"),
        ("composer.lock", "", "vendor/composer/installed.json", "composer install"),
        ("Gemfile.lock", "", "vendor/bundle", "bundle install"),
        ("go.sum", "", "vendor/modules.txt", "go mod vendor"),
    ],
)
async def test_a_lock_file_that_is_newer_than_the_install_implies_its_tool(user, lock, text, record, command):
    user.commit(dict.fromkeys(["package.json", "composer.json", "Gemfile", "go.mod"], ""))
    user.commit({".gitignore": "node_modules\nvendor\n.yarn\n", lock: text})
    user.put({record: ""})
    found = await user.survey()
    assert await install_commands(found, user.top, user.top, []) == ()
    age(user.top / record)
    [only] = await install_commands(found, user.top, user.top, [])
    assert command in only
