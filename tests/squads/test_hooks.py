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
