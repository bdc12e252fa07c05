"""The user's commit hooks run an agent's files, so they run in verification's workspace."""

import pytest

from legion_core.protocol.errors import Refusal
from tests.support.model import call, verdict


def hook(project, name, script, folder=".git/hooks"):
    project.write(f"{folder}/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


async def test_the_users_hooks_edit_the_message_and_the_agents_do_not_run(crew, project):
    hook(project, "commit-msg", 'echo "Notes: $(cat notes.txt)" >> "$1"', "hooks")
    project.git("add", "hooks")
    project.git("commit", "-qm", "Add a hook")
    project.git("config", "core.hooksPath", "hooks")
    author = await crew.puppet("worker", "w")
    await author.do(call("bash", command="echo two > notes.txt; echo 'exit 1' >> hooks/commit-msg"))
    author.say(verdict(True, "Count to two"))
    await crew.result("w")
    await crew.merge("w")
    assert project.git("log", "-1", "--format=%an: %s") == "Test: Count to two"
    assert project.git("log", "-1", "--format=%b").endswith("Notes: two")
    assert crew.is_tidy()


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo notes.txt is ugly; exit 1", "refused by a hook"),
        ("echo 1 >notes.txt", "changed what was verified"),
        ("echo 1 >notes.txt; git add .", "changed what was verified"),
    ],
)
async def test_a_hook_that_fails_or_changes_the_tree_fails_the_mr_until_it_is_merged_again(crew, project, script, why):
    await crew.work("w", "notes.txt=two")
    hook(project, "pre-commit", script)
    with pytest.raises(Refusal, match=rf"(?s)COMMIT_FAILED.*{why}.*notes\.txt"):
        await crew.merge("w")
    assert crew.mr("w").status == "failed"
    assert project.read("notes.txt") == "one\n"
    hook(project, "pre-commit", "true")
    await crew.merge("w")
    assert project.read("notes.txt") == "two\n"
    assert crew.is_tidy()


async def test_a_hook_that_hangs_is_ended_with_all_that_it_started(closed, project):
    project.configure(verifyCommandTimeoutMs=300)
    hook(project, "pre-commit", "setsid sleep 600 & sleep 600")
    async with closed.open() as crew:
        await crew.work("w", "a=1")
        with pytest.raises(Refusal, match=r"COMMIT_FAILED.*A hook did not end within 0\.3 s"):
            await crew.merge("w")
        assert "sleep" not in project.programs()
    assert not (project.repo / "a").exists()


async def test_husky_runs_a_program_from_node_modules_on_the_staged_files(crew, project):
    project.commit({".gitignore": "node_modules/\n", ".husky/commit-msg": 'lint-staged >> "$1"\n'})
    project.write(".husky/_/.gitignore", "*\n")
    project.write(".husky/_/h", 'PATH="node_modules/.bin:$PATH" sh -e "$(dirname "$(dirname "$0")")/${0##*/}" "$@"\n')
    hook(project, "commit-msg", '. "$(dirname "$0")/h"', ".husky/_")
    hook(project, "lint-staged", 'echo "Linted: $(git diff --cached --name-only)"', "node_modules/.bin")
    project.git("config", "core.hooksPath", ".husky/_")
    await crew.work("w", "a=1")
    await crew.merge("w")
    assert project.git("log", "-1", "--format=%b").endswith("Linted: a")
    assert crew.is_tidy()


async def test_a_hook_changes_nothing_outside_its_workspace_and_has_no_ssh_agent(crew, project):
    if (await crew.supervisor.shells.confinement()).method == "none":
        pytest.skip("this machine has no sandbox")
    project.commit({".gitignore": "*.local\n"})
    project.write("node_modules/left/index.js", "")
    project.write(".git/info/exclude", "node_modules\n")
    targets = [project.home / "out", project.folder / "out", project.repo / "a.local", project.repo / "node_modules/a"]
    script = f"""
        touch {" ".join(map(str, targets))} "$LEGION_PROJECT/a.local"
        git config hooked.ran true
        git tag hooked
        echo "Agent: ${{SSH_AUTH_SOCK:-none}}" >> "$1"
    """
    hook(project, "commit-msg", script)
    await crew.work("w", "a=1")
    await crew.merge("w", ssh_auth_sock="the-users")
    assert project.git("log", "-1", "--format=%b").endswith("Agent: none")
    assert not [path for path in targets if path.exists()]
    assert "hooked" not in project.read(".git/config")
    assert not project.git("tag")
