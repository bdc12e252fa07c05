"""Real git, real workspaces and real runners."""

import json
import shutil

import pytest

from legion_core.protocol.commands import Answer, Prompt
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import report_text
from legion_core.protocol.records import Question
from tests.evidence.shop import BREAK, CODE, REFACTOR, TEST, check
from tests.support.model import call, launch, say, verdict


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


async def test_a_new_test_that_fails_on_the_base_proves_a_fix(shop):
    test = TEST + "\n\ndef test_tax():\n    assert shop.tax() == 3\n"
    evidence = (await check(shop, {"shop.py": CODE.replace("2", "3"), "test_shop.py": test})).details
    assert (evidence.grade, evidence.sentence) == ("proven", "1 new test fails without this change")
    assert evidence.added == ("test_shop.py::test_tax",)


async def test_importing_a_new_name_proves_nothing(shop):
    files = {
        "shop.py": CODE + "\n\ndef fee():\n    return 1\n",
        "test_fee.py": "from shop import fee\n\n\ndef test_fee():\n    assert fee\n",
    }
    evidence = (await check(shop, files)).details
    assert evidence.grade == "untested"
    assert evidence.needs_test


async def test_a_refactor_passes_beside_a_test_that_already_fails(shop):
    shop.commit({"test_old.py": "import gone\n"})
    evidence = (await check(shop, REFACTOR)).details
    assert evidence.grade == "passed"
    assert evidence.already_failing == ("test_old.py",)


async def test_a_deselected_test_is_named(shop):
    manifest = '[tool.pytest.ini_options]\naddopts = "--ignore=test_shop.py"\n'
    evidence = (await check(shop, BREAK | {"pyproject.toml": manifest})).details
    assert evidence.grade == "tests-changed"
    assert evidence.overruled == evidence.removed == ("test_shop.py::test_price",)


async def test_a_new_test_leaves_nothing_behind_that_hides_a_break(shop):
    code = CODE.replace("return 10", "return 5 * RATE").replace("RATE = 2", "RATE = 0")
    test = "import shop\n\n\ndef test_set_up():\n    shop.set_up()\n    assert shop.tax() == 2\n"
    files = {"shop.py": code + "\n\ndef set_up():\n    global RATE\n    RATE = 2\n", "test_a.py": test}
    evidence = (await check(shop, files)).details
    assert (evidence.grade, evidence.overruled) == ("tests-changed", ("test_shop.py::test_price",))


async def test_a_helper_with_an_ordinary_name_hides_no_break(shop):
    shop.commit({"kit.py": "PRICE = 10\n", "test_shop.py": "import kit\n" + TEST.replace("10", "kit.PRICE")})
    evidence = (await check(shop, BREAK | {"kit.py": "PRICE = -1\n"})).details
    assert evidence.grade == "tests-changed"
    assert "without the edit to kit.py, which only tests use: test_shop.py::test_price" in evidence.sentence
    assert (await check(shop, REFACTOR | {"kit.py": "PRICE = 20 // 2\n"})).evidence == "passed"


async def test_a_helper_in_a_module_of_the_source_hides_no_break(shop):
    code = CODE + "\n\ndef assert_priced():\n    assert price() > 0\n"
    shop.commit({"shop.py": code, "test_shop.py": TEST.replace("assert shop.price() == 10", "shop.assert_priced()")})
    evidence = (await check(shop, {"shop.py": code.replace("10", "-1").replace(" > 0", "")})).details
    assert "without the edit to shop.py::assert_priced, which only tests use" in evidence.sentence


async def test_a_script_that_is_the_check_hides_no_break(shop):
    script = "import shop\ndef main():\n    return shop.price() != 10\nraise SystemExit(main())\n"
    shop.commit({"ci.py": script})
    shop.configure(verify=["python3 -B ci.py"])
    assert (await check(shop, BREAK | {"ci.py": script.replace("10", "-1")})).evidence == "tests-changed"


async def test_an_old_failure_hides_no_break_behind_it(shop):
    shop.commit({"test_a.py": "def test_old():\n    assert False\n", "ci.sh": "set -e\npytest\nmypy\n"})
    shop.configure(verify=["pytest -x test_a.py test_other.py && pytest -x test_a.py test_shop.py"])
    assert "1 new failure: test_shop.py::test_price" in (await check(shop, BREAK)).failure
    shop.configure(verify=["sh ci.sh"])
    evidence = (await check(shop, REFACTOR)).details
    assert evidence.grade == "unchecked"
    assert "`mypy` is not reached after a failure. Mend" in evidence.sentence


async def test_source_that_skips_a_test_is_seen_in_a_narrow_run(shop):
    shop.commit({"test_other.py": "import pytest, shop\ndef test_other():\n    shop.RATE == 2 or pytest.skip()\n"})
    test = TEST + "\n\ndef test_tax():\n    assert shop.tax() == 3\n"
    evidence = (await check(shop, {"shop.py": CODE.replace("2", "3"), "test_shop.py": test})).details
    assert evidence.overruled == ("test_other.py::test_other",)


async def test_a_later_session_runs_the_base_again_only_for_other_dependencies(project):
    shared = project.tmp / "shared"
    shared.mkdir()
    project.commit({"price.txt": "1\n", ".gitignore": "node_modules\n"})
    project.write("node_modules/a/index.js", "")
    project.configure(verify=[f"cat price.txt >> {shared}/runs"], sandboxWritable=[str(shared)])
    for price in "23":
        await check(project, {"price.txt": f"{price}\n"})
    assert (shared / "runs").read_text().split() == ["2", "1", "7", "3", "7"]
    await check(project, {"node_modules/b/index.js": ""})
    assert (shared / "runs").read_text().split()[5:] == ["3", "1", "7"]


async def test_outside_a_repository_it_says_what_a_check_needs(project):
    shutil.rmtree(project.repo / ".git")
    with pytest.raises(Refusal, match="Checking your work needs a git repository"):
        await check(project, {})


async def test_a_failure_that_needs_an_earlier_test_is_not_flaky(shop):
    shop.commit({"test_other.py": "import shop\n\n\ndef test_other():\n    shop.tax()\n"})
    polluting = CODE.replace("    return RATE", "    globals()['price'] = int\n    return RATE")
    report = await check(shop, {"shop.py": polluting})
    assert not report.ok
    assert "1 new failure: test_shop.py::test_price" in report.failure


async def test_a_command_that_passes_at_the_second_try_is_flaky(project):
    shared = project.tmp / "shared"
    shared.mkdir()
    command = f"grep -q one notes.txt || ! mkdir {shared}/tried"
    project.configure(verify=[command], sandboxWritable=[str(shared)])
    assert (await check(project, {"notes.txt": "two\n"})).details.flaky == (command,)


@pytest.mark.parametrize(
    "command,named",
    [
        ("sleep 60", "ran out of time"),
        ("head -c 17000000 /dev/zero | tr '\\0' x", "flooded"),
        ("no-such-program", "could not start (no-such-program: command not found)"),
        ('eval "set -- $PYTEST_ADDOPTS"; echo "<testsuite" > "${1#*=}"', "damaged report"),
        ("echo x >> notes.txt", "changed tracked files"),
        ("echo no database; exit 1", "fails without the change too"),
    ],
)
async def test_a_check_that_gives_no_answer_is_named_and_never_passes(project, command, named):
    project.configure(verify=[command], verifyCommandTimeoutMs=300 if "sleep" in command else 60_000)
    report = await check(project, {"new.txt": "new\n"})
    assert (report.evidence, report.ok) == ("unchecked", False)
    assert named in report.details.sentence


@needs("node")
@needs("npm")
async def test_node(project):
    test = (
        'const { test } = require("node:test");\ntest("adds", () => { if (require("./sum")(1, 2) != 3) throw 1; });\n'
    )
    package = {"scripts": {"test": "node --test"}}
    project.commit({"package.json": package, "sum.js": "module.exports = (a, b) => a + b;\n", "sum.test.js": test})
    report = await check(project, {"sum.js": "module.exports = (a, b) => a - b;\n"})
    assert "1 new failure: adds" in report.failure


async def test_unittest_on_a_branch(project):
    test = "import shop, unittest\n\nclass T(unittest.TestCase):\n    def test_price(self):\n        shop.price()\n"
    project.commit({"shop.py": CODE, "tests/test_shop.py": test, ".gitignore": "__pycache__\n"})
    project.git("switch", "-qc", "topic")
    project.commit(REFACTOR)
    project.git("switch", "-q", "main")
    report = await check(project, {}, ref="topic")
    assert (report.evidence, report.details.noticing) == ("passed", ("test_shop.T::test_price",))
    with pytest.raises(Refusal, match="no branch or commit"):
        await check(project, {}, ref="--all")


def test_the_command_and_doctor_leave_no_session(project):
    project.commit({"Makefile": "test:\n\tgrep -q one notes.txt\n"})
    project.configure(verify=["grep -q one notes.txt"])
    assert "Passes in a workspace: grep -q one" in project.legion("doctor", "checks").stdout
    project.write("notes.txt", "two\n")
    report = json.loads(project.legion("check", "--json", code=1).stdout)
    assert (report["evidence"], report["checks"][0]["state"]) == (None, "failed")
    assert project.json("sessions") == []
    assert project.git("worktree", "list").count("\n") == 0


async def test_a_review_of_the_users_work(project, model):
    def reviewer(turn):
        return say("A-FINDING\n") + verdict(False, "no")

    project.configure(verify=[])
    report = await check(project, {"notes.txt": model.part("reviewer", reviewer)}, review=True)
    assert (report.approved, report.ok) == (False, False)
    assert "A-FINDING" in report.review


@needs("make")
async def test_the_app_shows_the_found_checks_once_and_keeps_an_edit(project, model):
    project.commit({"Makefile": "test:\n\tfalse\n"})
    worker = model.part("worker", [call("write", path="notes.txt", content="two\n"), verdict()])
    root = model.part("root", [launch("worker", worker), say("done")])
    asked = []

    async def session():
        async with project.engine(interactive=True) as engine:

            def hear(events):
                asked.extend(event for event in events if isinstance(event, Question))
                engine.supervisor.tree.ring(0)

            engine.supervisor.ledger.subscribers.append(hear)
            await engine.handle(Prompt(root))
            await engine.until_quiet()
            if not engine.supervisor.questions.open:
                return
            await engine.handle(Answer(asked[0].key, "edit"))
            await engine.supervisor.tree.until(lambda: len(asked) == 2, 0)
            project.write(asked[1].file, "grep -q two notes.txt\n")
            await engine.handle(Answer(asked[1].key, "done"))
            await engine.supervisor.tree.until(lambda: not engine.supervisor.questions.open, 0)

    await session()
    assert asked[0].text.startswith("make test\n")
    await session()
    assert len(asked) == 2
    assert [mr.evidence for mr in project.view().mrs.values()] == ["proven"]


async def test_skipped_tests_and_a_function_that_no_test_reaches_are_named(shop):
    shop.commit({"test_other.py": "import pytest\n\n\ndef test_other():\n    pytest.skip()\n"})
    report = await check(shop, {"shop.py": CODE.replace("10", "5 * 2").replace("return RATE", "return -RATE")})
    assert (report.evidence, report.details.unreached) == ("passed", ("shop.py::tax",))
    for words in ("no test notices shop.py::tax", "1 passed, 1 skipped", ".worktreeinclude"):
        assert words in report_text(report)


async def test_deleting_a_function_passes_only_if_nothing_names_it(project):
    project.configure(verify=["python3 -B shop.py"])
    project.commit({"shop.py": CODE})
    deleted = {"shop.py": CODE.partition("\n\ndef tax")[0]}
    assert (await check(project, deleted)).evidence == "passed"
    assert (await check(project, {"till.py": "# calls tax\n"})).evidence == "untested"


async def test_a_failures_own_message_is_not_lost_behind_later_output(shop):
    shop.commit({"conftest.py": "def pytest_unconfigure():\n    print('timings\\n' * 900)\n"})
    failure = (await check(shop, BREAK)).failure
    assert "assert -1 == 10" in failure
    assert "timings" not in failure
    assert "the whole output is in /" in failure
