"""The user's own commands work in a workspace, on the agent's code."""

import asyncio
import os
import shutil
import sys
import tempfile

import pytest

from tests.workspace.shop import editable_install, needs, node_modules, sh


async def test_every_path_into_the_project_leads_to_the_agents_code(either, project):
    editable_install(project)
    os.environ["PYTHONPATH"] = str(project.repo / "src")
    async with either.open():
        worker = await either.puppet("worker", "w", verify=('test "$(total)" = 12',))
        await worker.write(str(project.repo / "src/till.py"), "TOTAL = 12\n")
        assert await sh(worker, "total; python -c 'import till; print(till.TOTAL)'") == "12\n12\n"
        await either.finish(worker, "w")
        assert either.node("w").ok
    assert project.read("src/till.py") == "TOTAL = 10\n"


async def test_a_break_fails_although_the_users_copy_would_pass(either, project):
    editable_install(project)
    async with either.open():
        await either.work("w", "src/till.py=broken(", 'test "$(total)" = 10')
        assert either.mr("w") is None


async def test_without_mounts_a_path_that_was_missed_fails_and_says_why(unmounted, project):
    async with unmounted.open():
        heard = await sh(await unmounted.puppet("worker", "w"), f"cat {project.repo}/notes.txt")
    assert "Permission denied" in heard
    assert "the user's own checkout" in heard


async def test_dependencies_are_private_and_verification_has_the_users(either, project):
    users = node_modules(project)
    async with either.open():
        worker = await either.puppet("worker", "w", verify=("grep user node_modules/left/index.js && ! ls dist",))
        assert "Already set up for you: node_modules" in either.supervisor.tree.assignments[either.node("w").key].system
        assert "the user's" in await sh(worker, "cat node_modules/left/index.js")
        await sh(worker, "echo spoilt > node_modules/left/index.js; mkdir dist; touch dist/old.js new.txt")
        reader = await either.puppet("scout", "s", parent="w")
        assert await sh(reader, "cat node_modules/left/index.js") == "spoilt\n"
        await either.supervisor.stop([either.node("s")], "done")
        await either.finish(worker, "w")
        assert either.node("w").ok
    assert users.read_text() == "the user's\n"


async def test_a_dependency_folder_can_be_renamed_or_deleted_by_any_program(mounted, project):
    users = node_modules(project)
    project.commit({f"{package}/package.json": "{}" for package in "abc"})
    for package in "abc":
        project.write(f"{package}/node_modules/left/index.js", "")
    async with mounted.open():
        worker = await mounted.puppet("worker", "w")
        assert "not empty" in await sh(worker, "rmdir node_modules")
        moving = "touch node_modules/own && mv node_modules/ old && mkdir node_modules && ls old && git status -s"
        assert await sh(worker, moving) == "left\nown\n"
        assert await sh(worker, "cat old/left/index.js") == "the user's\n"
        rmtree = f"{sys.executable} -c 'import shutil; shutil.rmtree(\"node_modules\")'"
        assert await sh(worker, f"(cd a && {rmtree}) && rm -r $PWD/b/node_modules && ls a b") == (
            "a:\npackage.json\n\nb:\npackage.json\n"
        )
        assert await sh(worker, "mv c d && rm -r d") == "(no output)"
    assert users.exists()


async def test_what_an_agent_installed_outlasts_the_engine(either, project):
    node_modules(project)
    async with either.open():
        worker = await either.puppet("worker", "w")
        await sh(worker, "echo mine > node_modules/added.js; echo two > notes.txt; git stash -q")
    async with either.open(again=True):
        assert await sh(worker, "cat node_modules/added.js; git stash pop -q; cat notes.txt") == "mine\ntwo\n"


async def test_build_output_of_the_users_is_left_out(either, project):
    node_modules(project)
    project.write("dist/app.js", "stale\n")
    async with either.open():
        await either.work("w", "notes.txt=two", "cat dist/app.js")
        assert either.mr("w") is None


async def test_the_users_checkout_can_be_read_by_the_bootstrap(either, project):
    node_modules(project)
    project.write("dist/seed", "seed\n")
    project.configure(worktreeBootstrap='cp -r "$LEGION_PROJECT/dist" . && ! touch "$LEGION_PROJECT/dist/x"')
    async with either.open():
        await either.work("w", "notes.txt=two", "grep seed dist/seed && grep two notes.txt")
        assert either.node("w").ok


async def test_git_works_and_changes_nothing_of_the_users(either, project):
    project.git("tag", "v1")
    project.git("remote", "add", "origin", "https://me:dummy-password-1234@example.invalid/x.git")
    before = project.git("for-each-ref", "refs/tags", "refs/stash"), project.read(".git/config")
    async with either.open():
        worker = await either.puppet("worker", "w")
        work = "git mv notes.txt a.txt && git commit -qm Move && git tag v2 && git config x.y z && git describe --tags"
        assert await sh(worker, f"{work} HEAD^ && git remote get-url origin") == "v1\nhttps://example.invalid/x.git\n"
        await either.finish(worker, "w")
        pointer = either.pipeline.jobs.folder / either.job("w").name / ".git"
        await either.supervisor.closed([either.node("w")])
        assert str(project.repo / ".git") in pointer.read_text()
        await either.merge("w")
    assert (project.git("for-each-ref", "refs/tags", "refs/stash"), project.read(".git/config")) == before
    assert project.git("ls-files") == "a.txt"


async def test_a_broken_virtualenv_is_named_and_verifies_nothing(mounted, project):
    venv = editable_install(project)
    for python in venv.glob("bin/python*"):
        python.unlink()
        python.symlink_to("/nowhere/python3")
    async with mounted.open():
        notes = await mounted.launch("worker", "<<write notes.txt=two>>", "w", verify=("grep two notes.txt",))
        result = await mounted.result("w")
        assert mounted.mr("w") is None
    assert ".venv" in notes[0]
    assert notes[0] in result


async def test_checks_that_lack_their_virtualenv_say_so_and_run_again_once_it_is_mended(mounted, project):
    venv = editable_install(project)
    os.environ.update(PATH=os.environ["PATH"].partition(":")[2], VIRTUAL_ENV="")
    test = "import unittest, till\nclass T(unittest.TestCase):\n    def test(self): assert till.TOTAL\n"
    project.commit({"test_till.py": test})
    activate = venv / "bin/activate"
    activate.write_text("VIRTUAL_ENV=/where/it/was/made\n")
    async with mounted.open():
        await mounted.work("w", "notes.txt=two")
        assert "it was made at /where/it/was/made" in mounted.mr("w").evidence_sentence
    activate.write_text("")
    assert "was checked again.\nuntested" in project.legion("mr", "update", "w").stdout


async def test_dependencies_that_the_user_deletes_give_no_pass_and_lose_no_work(mounted, project):
    node_modules(project)
    async with mounted.open():
        worker = await mounted.puppet("worker", "w", verify=("grep two notes.txt",))
        await worker.write("notes.txt", "two\n")
        shutil.rmtree(project.repo / "node_modules")
        assert "node_modules was deleted" in await sh(worker, "cat node_modules/left/index.js")
        assert "node_modules has been deleted from the user's checkout" in await mounted.finish(worker, "w")
        assert mounted.mr("w") is None
        assert (mounted.pipeline.jobs.folder / mounted.job("w").name / "notes.txt").read_text() == "two\n"


async def test_checks_do_not_count_if_the_user_installs_meanwhile(mounted, project):
    node_modules(project)
    shared = project.folder / "shared"
    shared.mkdir()
    for name in ("began", "go"):
        os.mkfifo(shared / name)
    project.configure(sandboxWritable=[str(shared)])
    async with mounted.open():
        working = asyncio.create_task(mounted.work("w", "notes.txt=two", f"echo > {shared}/began; cat {shared}/go"))
        await asyncio.to_thread((shared / "began").read_text)
        project.write("node_modules/right/index.js", "")
        await asyncio.to_thread((shared / "go").write_text, "")
        assert "node_modules was changed" in await working
        assert mounted.mr("w") is None


@needs("npm")
async def test_a_changed_manifest_is_installed_and_a_failed_install_is_named(mounted, project):
    node_modules(project)
    project.commit({"package.json": {"name": "shop"}, "lib/package.json": {"name": "lib", "version": "1.0.0"}})
    async with mounted.open():
        for name, place in (("good", "lib"), ("bad", "missing.tgz")):
            worker = await mounted.puppet("worker", name, verify=("test -e node_modules/lib/package.json",))
            await worker.write("package.json", f'{{"name": "shop", "dependencies": {{"lib": "file:{place}"}}}}')
            result = await mounted.finish(worker, name)
        assert mounted.node("good").ok
        assert mounted.mr("bad") is None
        assert result.count("The install failed, at `npm install") == 1
    assert not (project.repo / "node_modules/lib").exists()


async def test_a_folder_that_cannot_be_overlaid_is_copied(mounted, project, tmp_path):
    """The kernel refuses an overlay on a folder that has a mount below it."""
    if os.geteuid():
        pytest.skip("needs root, to mount")
    node_modules(project)
    inner = [project.repo / "node_modules/disk", project.home / "disk"]
    project.write(project.home / ".cache/kept", "downloaded\n")
    try:
        for folder in inner:
            folder.mkdir()
            assert not os.system(f"mount -t tmpfs tmpfs '{folder}'")
        async with mounted.open():
            worker = await mounted.puppet("worker", "w")
            heard = await sh(
                worker, "cat node_modules/left/index.js ~/.cache/kept && rm -r node_modules/left ~/.cache/kept"
            )
    finally:
        for folder in inner:
            os.system(f"umount -l '{folder}'")
    assert heard == "the user's\ndownloaded\n"
    assert (project.home / ".cache/kept").exists()
    assert (project.repo / "node_modules/left").exists()


async def test_a_hook_that_names_the_project_runs_the_agents_code(either, project):
    venv = editable_install(project)
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\nexec {venv}/bin/total\n").chmod(0o755)
    async with either.open():
        worker = await either.puppet("worker", "w")
        assert await sh(worker, "echo TOTAL = 11 > src/till.py; git commit -qam x") == "11\n"


async def test_links_in_a_temporary_folder_still_lead_home_and_to_the_project(mounted, project):
    with tempfile.TemporaryDirectory(dir="/tmp") as links:
        os.symlink(project.home, f"{links}/home")
        os.symlink(project.repo, f"{links}/project")
        os.environ.update(HOME=f"{links}/home", PYTHONPATH=f"{links}/project")
        async with mounted.open():
            worker = await mounted.puppet("worker", "w")
            assert await sh(worker, "echo new | tee ~/new > new; cat ~/new $PYTHONPATH/new") == "new\nnew\n"
    assert not (project.home / "new").exists()


async def test_a_virtualenv_that_nothing_ignores_is_there_and_is_nobodys_work(either, project):
    editable_install(project)
    project.commit({".gitignore": "__pycache__\n"})
    (project.repo / ".venv/.gitignore").unlink(missing_ok=True)
    del os.environ["VIRTUAL_ENV"]
    async with either.open():
        worker = await either.puppet("worker", "w", verify=('test "$(total)" = 12',))
        assert ".venv (run its bin/python)" in either.supervisor.tree.assignments[either.node("w").key].system
        assert await sh(worker, "echo TOTAL = 12 > src/till.py; git status -s") == " M src/till.py\n"
        await either.finish(worker, "w")
        assert either.mr("w").files == 1
    assert project.legion("try", "w", "total").stdout == "12\n"  # which only an active virtualenv finds
