import asyncio

import pytest

from legion_core.evidence.results import Result
from legion_core.merging.queue import Order
from legion_core.protocol.errors import Refusal
from tests.squads.crew import mediation


@pytest.fixture
async def crew(closed, project):
    project.configure(sandbox="off")
    async with closed.open():
        yield closed


async def deliver(crew, names, *verify):
    """Each writes the file of its name."""
    for name in names:
        await crew.launch("worker", f"<<write {name}=1>>", name, verify=tuple(one.format(name) for one in verify))
    await asyncio.gather(*map(crew.result, names))


async def merge_all(crew, names):
    orders = [(crew.job(name), Order(consent=crew.mr(name).commit)) for name in names]
    return dict(zip(names, await crew.pipeline.merging.merge_all(orders), strict=True))


def statuses(crew, names):
    return [crew.mr(name).status for name in names]


def watch(crew, instead=lambda number: None):
    """Returns the trees that are checked from now on. `instead` may give the exit code of a run."""
    trees = []
    run_here = crew.pipeline.verification.run_here

    async def runner(job, commit, batch):
        trees.append(commit.tree)
        code = instead(len(trees))
        return await run_here(job, commit, batch) if code is None else tuple(Result(code) for _ in batch.checks)

    crew.pipeline.verification.run_here = runner
    return trees


async def test_a_batch_takes_one_run_and_one_move_and_lands_as_a_commit_each(crew, project):
    await deliver(crew, "abc", "test -f {}")
    await crew.work("again", "a=1")
    project.write(".git/hooks/commit-msg", '#!/bin/sh\necho Hooked >> "$1"').chmod(0o755)
    project.write("notes.txt", "mine\n")
    trees = watch(crew)
    results = await merge_all(crew, ["a", "b", "again", "c"])
    assert trees == [project.git("rev-parse", "HEAD^{tree}")]
    assert project.git("log", "-3", "--format=", "--name-only").split() == ["c", "b", "a"]
    assert project.git("log", "--format=%b").count("Hooked") == 3
    assert len(project.git("reflog", "main").splitlines()) == 2
    assert "had all of it already" in results["again"].text
    assert project.git("status", "-s") == "M notes.txt"
    assert crew.mr("b").verified
    assert "test -f a" not in crew.job("b").log


async def test_each_kind_of_culprit_is_told_apart_and_the_rest_land(closed, project):
    project.configure(sandbox="off", verify=["test ! -f b -o ! -f late"])
    async with closed.open() as crew:
        await crew.work("a", "a=1", "test -f a -a ! -f c")
        await deliver(crew, "bcdef")
        project.commit({"late": ""})
        project.write("d", "mine")
        project.write(".git/hooks/pre-commit", "#!/bin/sh\n! git diff --cached --name-only | grep -x e").chmod(0o755)
        results = await merge_all(crew, "abcdef")
        assert statuses(crew, "abcdef") == ["merged", "failed", "failed", "open", "failed", "merged"]
        assert "The project's check failed" in results["b"].text
        assert "A command left by the merge of root.a failed" in results["c"].text
        assert [results[name].refusal.code for name in "de"] == ["MERGE_REFUSED", "COMMIT_FAILED"]
        assert project.git("ls-files").split() == ["a", "f", "late", "notes.txt"]


async def test_a_stale_command_blames_nobody_but_an_mrs_own_has_no_excuse(crew, project):
    await deliver(crew, "abc", "test -f {0} -a ! -f no-{0}")
    await crew.merge("a")
    project.commit({"no-a": "", "no-c": ""})
    results = await merge_all(crew, "bc")
    assert "fails on the target alone, so it blames nobody" in results["b"].text
    assert "root.c's own command failed" in results["c"].text
    assert statuses(crew, "bc") == ["merged", "failed"]


TAP = """#!/usr/bin/perl
$ok = -e "a" && !-e "b";
print "ok 1 - other\\n", $ok ? "" : "not ", "ok 2 - mended\\n", -e "bail" ? "Bail out!\\n" : "", "1..2\\n";
exit !$ok;
"""


async def test_an_old_failure_covers_for_no_member_of_a_batch(closed, project):
    project.write("tap", TAP).chmod(0o755)
    project.commit({"tap": TAP})
    project.configure(sandbox="off", verify=["./tap"])
    async with closed.open() as crew:
        await deliver(crew, "abc")
        project.commit({"bail": ""})
        assert "may hide a new failure" in (await merge_all(crew, "c"))["c"].text
        assert (crew.mr("c").status, crew.mr("c").evidence) == ("open", "unchecked")
        project.git("revert", "--no-edit", "HEAD")
        assert "1 new failure: mended" in (await merge_all(crew, "ab"))["b"].text
        assert statuses(crew, "ab") == ["merged", "failed"]


@pytest.mark.parametrize("checks", [[], ["test -f notes.txt"]], ids=["own", "project's"])
async def test_a_flake_is_reported_and_fails_nobody(closed, project, checks):
    project.configure(sandbox="off", verify=checks)
    async with closed.open() as crew:
        await deliver(crew, "ab", *([] if checks else ["test -f {}"]))
        watch(crew, lambda number: 1 if number == 1 else None)
        results = await merge_all(crew, "ab")
        assert statuses(crew, "ab") == ["merged", "merged"]
        assert "Flaky" in results["a"].text
        assert crew.job("a").evidence.flaky


async def test_a_merge_that_is_called_off_does_not_land_with_its_batch(crew, project):
    await deliver(crew, "ab", "test -f {}")
    merges = [asyncio.create_task(merge_all(crew, name)) for name in "ab"]
    watch(crew, lambda number: None if number > 1 or merges[0].cancel() else 1)
    await asyncio.wait(merges)
    assert statuses(crew, "ab") == ["open", "merged"]
    assert project.git("ls-files").split() == ["b", "notes.txt"]


async def test_a_conflict_goes_last_and_its_mediator_hears_only_of_its_rivals(crew, project, model):
    await crew.work("x", "notes.txt=x")
    await crew.work("y", "notes.txt=y", "grep y notes.txt || true")
    await crew.work("z", "elsewhere=1", "test -f elsewhere")
    mediation(model, "x\ny\n")
    results = await merge_all(crew, "xyz")
    assert statuses(crew, "xyz") == ["merged", "open", "merged"]
    assert "a mediator has resolved it" in results["y"].text
    briefing = crew.supervisor.tree.assignments[crew.node("mediator-0").key].task
    assert "notes.txt=x" in briefing
    assert "elsewhere" not in briefing
    await crew.merge("y")
    assert (crew.mr("y").evidence, crew.mr("y").verified) == ("untested", False)
    assert crew.job("y").evidence.tree == project.git("rev-parse", "HEAD^{tree}")


async def test_a_target_on_which_the_checks_give_no_answer_lowers_the_grade(closed, project):
    project.configure(sandbox="off", verify=["test ! -f broken"])
    async with closed.open(merge=True) as crew:
        await deliver(crew, "ab", "test -f {}")
        project.commit({"broken": ""})
        with pytest.raises(Refusal, match=r"CONSENT_REQUIRED.*now unchecked"):
            await crew.pipeline.merging.merge(crew.job("a"), Order())
        with pytest.raises(Refusal, match=r"CONSENT_REQUIRED.*now unchecked"):
            await crew.merge("b")
        await crew.merge("b")
        assert statuses(crew, "ab") == ["open", "merged"]
        assert not crew.mr("b").verified


async def test_checks_that_gave_no_answer_are_run_again_at_the_next_merge(closed, project, tmp_path):
    broken = tmp_path / "broken"
    project.configure(sandbox="off", verify=[f"test ! -f {broken}"])
    async with closed.open() as crew:
        await deliver(crew, "a", "test -f {}")
        project.commit({"other": ""})
        broken.touch()
        with pytest.raises(Refusal, match=r"CONSENT_REQUIRED.*now unchecked"):
            await crew.merge("a")
        broken.unlink()
        await crew.merge("a")
        assert (crew.mr("a").status, crew.mr("a").evidence) == ("merged", "proven")


async def test_work_is_graded_again_if_the_target_has_lost_the_tests_that_noticed_it(closed, project):
    async def runner(job, commit, batch):
        files = project.git("ls-tree", "--name-only", commit.tree).split()
        status = "passed" if "a" in files else "failed"
        tests = {"other": "passed"} | ({"test_a": status} if "notes.txt" in files else {})
        return (Result(int("failed" in tests.values()), tests=tests),)

    project.configure(sandbox="off", verify=["suite"])
    async with closed.open() as crew:
        crew.pipeline.verification.run_here = runner
        await deliver(crew, "a")
        assert crew.mr("a").evidence == "proven"
        project.git("rm", "-q", "notes.txt")
        project.commit({"other": ""})
        with pytest.raises(Refusal, match="now untested"):
            await crew.merge("a")
        assert not crew.mr("a").verified


async def test_a_renamed_target_is_followed_and_a_deleted_one_is_not(crew, project):
    await deliver(crew, "ab")
    project.git("branch", "-m", "between")
    project.git("branch", "-m", "trunk")
    project.git("branch", "-c", "trunk", "a-copy")
    assert "into trunk" in await crew.merge("a")
    assert project.read("a") == "1\n"
    project.git("switch", "-q", "a-copy")
    project.git("branch", "-D", "trunk")
    with pytest.raises(Refusal, match="trunk is gone"):
        await crew.merge("b")


async def test_work_with_no_grade_gets_one_before_it_lands(closed, project):
    project.configure(sandbox="off", verify=["echo no database; false"])
    async with closed.open(merge=True) as crew:
        await deliver(crew, "a")
        crew.job("a").evidence = None
        crew.mr("a").evidence = None
        (line,) = await crew.engine.squads.merge_open()
        assert "now unchecked" in line
        assert crew.mr("a").status == "open"


async def test_a_check_that_one_mr_brings_binds_the_rest_of_its_batch(crew, project):
    await crew.work("a", "Makefile=test:;test ! -f b")
    await deliver(crew, "b")
    await merge_all(crew, "ab")
    assert statuses(crew, "ab") == ["merged", "failed"]


async def test_a_resolution_that_fails_its_checks_is_tried_again_and_never_reviewed(crew, project, model):
    await crew.work("w", "notes.txt=y", "grep y notes.txt")
    project.commit({"notes.txt": "x\n"})
    offered = crew.mr("w").commit
    left = mediation(model, "x\n", "z\n")
    with pytest.raises(Refusal, match=r"(?s)VERIFY_FAILED.*grep y"):
        await crew.merge("w")
    assert not left
    assert not any(node.role == "reviewer" for node in crew.supervisor.tree.nodes.values())
    assert (crew.mr("w").commit, crew.mr("w").evidence) == (offered, "proven")
