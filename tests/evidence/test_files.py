"""What is made of files and of a runner's output, with no engine."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from legion_core.evidence import breaking, reports
from legion_core.evidence.baseline import is_edited
from legion_core.evidence.checking import _needed
from legion_core.evidence.discovery import find_checks
from legion_core.evidence.oracles import find_oracles, with_old_definition
from legion_core.evidence.results import Batch, Check
from legion_core.evidence.running import strict
from legion_core.evidence.splicing import only_adds_tests, with_tests_of
from legion_core.evidence.strays import find_strays
from legion_core.evidence.tidying import cleared_functions
from legion_core.evidence.variants import Edited, variants_of
from legion_core.git.repository import Repository
from legion_core.workspace.dependencies.python_envs import Environment
from legion_core.workspace.dependencies.survey import Dependencies

TALKER = f"{sys.executable} -c 'import sys; [print(n) for n in range(99999)]; sys.exit(%d)'"


@pytest.mark.parametrize(
    "command,passes",
    [
        ("false | tail -1", False),
        ("true | false | cat", False),
        ("yes | head -1", True),
        ("yes | head -1 && false", False),
        (f"{TALKER % 0} | grep -q 1", True),
        (f"{TALKER % 1} 2>&1 | head -1", False),
        ("cd / && echo a 2>&1 | grep -q a && test $PWD = /", True),
        ("test \"$(echo 'a|b' | tr -d '|')\" = ab", True),
        ("case a in a|b) true;; esac", True),
        ("! echo a | grep -q b", True),
        ("cat <<END | grep -q a\na\nEND", True),
    ],
)
def test_pipelines(command, passes):
    done = subprocess.run(["bash", "-c", strict(command)], capture_output=True, text=True, timeout=30)
    assert (done.returncode == 0) == passes, done.stderr


PROGRAMS = {
    "python": ("a.py", 'def f():\n    """Doc."""\n    if 1:\n        return 1\nf()\n', f"{sys.executable} a.py"),
    "javascript": ("a.js", "const f = () => 1;\nf();\n", "node a.js"),
    "c": ("a.c", "int f(void) { return 1; }\nint main(void) { f(); }\n", "cc -Wall -Werror a.c && ./a.out"),
    "rust": ("a.rs", "const fn f() -> u8 { 1 }\nfn main() { f(); }\n", "rustc -D warnings a.rs && ./a"),
    "go": ("a.go", "package main\nfunc f() int { return 1 }\nfunc main() { f() }\n", "go run a.go"),
    "java": (
        "A.java",
        "class A { A() { super(); int a = 1; } public static void main(String[] s) { new A(); } }",
        "java A.java",
    ),
    "ruby": ("a.rb", "def f\n  1\nend\nf\n", "ruby a.rb"),
    "bash": ("a.sh", "f() { echo 1; }\nf\n", "bash a.sh"),
}


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_broken_function_compiles_and_says_so_only_when_it_runs(language, tmp_path):
    name, source, command = PROGRAMS[language]
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    broken = breaking.raising(language, source.replace("1", "2").encode(), source.encode())
    assert broken.count(b"Legion broke") == 1
    assert breaking.MESSAGE.encode() not in broken
    (tmp_path / name).write_bytes(broken)
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert breaking.MESSAGE in done.stdout + done.stderr


def broken_files(*files):
    edited = [Edited(path, old.encode(), new.encode()) for path, old, new in files]
    return variants_of(edited, has_tests=True, support=()).files["broken"]


def test_only_the_weightiest_part_of_a_change_is_broken():
    function = ("a.py", "def f():\n    return 1\n", "def f():\n    return 2\n")
    constant = ("b.py", "A = 1\nB = 1\n", "A = 1\nB = 2\n")
    data = ("c.txt", "same\nold\n", "same\nnew 1\n")
    comment = ("d.py", "def f():\n    pass\n", 'def f():\n    """Why."""\n    pass  # so\n')
    assert list(broken_files(function, constant, data, comment)) == ["a.py"]
    assert broken_files(constant, data, comment) == {"b.py": b"A = 1\nB = 7\n"}
    assert broken_files(data, comment) == {"c.txt": b"same\nzzz 7\n"}
    assert b"\nraise " in broken_files(comment)["d.py"]


def test_a_changed_macro_is_broken_where_it_is_used():
    old = "#define ADD(n) n += 4\nint f(int n) { ADD(n); }\nint g(int n) { return n; }\n"
    broken = broken_files(("a.c", old, old.replace("n += 4", "n = n + 4")))["a.c"]
    assert [b"Legion broke" in line for line in broken.splitlines()] == [False, True, False]


def test_a_change_of_indentation_is_a_change_of_code():
    assert not breaking.same_code("python", b"if a:\n    b\n    c\n", b"if a:\n    b\nc\n")


@pytest.mark.parametrize(
    "path,template",
    [
        ("lib.rs", "fn f() {{ {code} }}\n#[cfg(test)]\nmod tests {{\n    #[test]\n    fn t() {{ {tests} }}\n}}\n"),
        ("lib.rs", "/// ```\n/// {tests}\n/// ```\npub fn f() {{ {code} }}\n"),
        ("lib.rs", "//! ```\n//! {tests}\n//! ```\n#![no_std]\n/// Doc.\nfn f() {{ {code} }}\n"),
        ("a.ts", "export const a = {code}\nif (import.meta.vitest) {{ {tests} }}\n"),
        ("a.py", 'def f():\n    """>>> {tests}"""\n    return {code}\n'),
        ("pyproject.toml", '[project]\nname = "{code}"\n\n[tool.pytest.ini_options]\naddopts = "{tests}"\n'),
        ("Makefile", "all:\n\tcc {code}\n\ntest: all\n\t./run {tests}\n"),
        ("Makefile", "SRC = {code}\nRUN = ./run {tests}\n\ntest:\n\t$(RUN) $(SRC)\n"),
        ("Makefile", "all:\n\tcc {code}\n\ntest: unit\n\nunit:\n\t./run {tests}\n"),
        ("build.gradle", "version = '{code}'\ntest {{\n    exclude '{tests}'\n}}\n"),
        ("package.json", '{{\n  "name": "{code}",\n  "scripts": {{\n    "test": "{tests}"\n  }}\n}}\n'),
    ],
)
def test_tests_inside_other_files_are_told_from_the_code(path, template):
    def version(code, tests):
        return template.format(code=code, tests=tests).encode()

    assert with_tests_of(path, version("new", "new"), version("old", "old")) == version("new", "old")


@pytest.mark.parametrize(
    "addition,harmless",
    [("def test_b():\n    pass\n", True), ("def test_a():\n    pass\n", False), ("pytestmark = skip\n", False)],
)
def test_what_may_be_added_to_a_test_file_without_touching_its_tests(addition, harmless):
    old = b"def test_a():\n    assert f()\n"
    assert only_adds_tests("python", old, old + b"\n\n" + addition.encode()) == harmless


@pytest.mark.parametrize(
    "addition,harmless",
    [
        ("it('b', () => {});", True),
        ("describe(`more`, () => { beforeEach(f); it('a', f) })", True),
        ("it('a', () => {})", False),
        ("beforeEach(() => {})", False),
    ],
)
def test_what_may_be_added_to_a_suite_in_javascript(addition, harmless):
    suite = "describe('shop', () => {\n  it('a', () => f())\n%s\n})\n"
    assert only_adds_tests("javascript", (suite % "").encode(), (suite % addition).encode()) == harmless


@pytest.mark.parametrize(
    "output,tests,unnamed",
    [
        ("test a ... ok\ntest lib.rs - f (line 3) ... FAILED\n", {"a": "passed", "lib.rs - f": "failed"}, 0),
        (
            "--- SKIP: TestA (0s)\nok  \tx/a\t0.1s\nFAIL\tx/b [build failed]\n",
            {"a::TestA": "skipped", "x/b": "unloaded"},
            0,
        ),
        ("ok 1 - same\nnot ok 2 - same # time=1ms\n", {"same": "passed", "same [2]": "failed"}, 0),
        ("FAIL: test_a (m.T.test_a) (i=1)\n", {"m.T::test_a": "failed", "m.T::test_a[(i=1)]": "failed"}, 0),
        ("== 3 passed in 0.1s ==\n== 1 failed, 2 passed in 0.1s ==\n", {}, 5),
        ("FAIL: test_a (m.T.test_a)\nRan 3 tests in 0s\n", {"m.T::test_a": "failed"}, 2),
        (
            "core test:  FAIL  a.test.ts > adds\ncore test:   Tests  1 failed | 4 passed (5)\n",
            {"a.test.ts > adds": "failed"},
            4,
        ),
        ("  ● sum › adds\n\nTests:       1 failed, 2 passed, 3 total\n", {"sum › adds": "failed"}, 2),
        ("  2 passing (4ms)\n  1 failing\n\n  1) sum\n       adds:\n", {"sum adds": "failed"}, 2),
    ],
    ids=["cargo", "go", "tap", "subtest", "pytest", "unittest", "vitest", "jest", "mocha"],
)
def test_a_runners_output(output, tests, unnamed):
    found = reports.from_output(output, {})
    assert reports.numbered(found) == tests
    assert reports.unnamed_passes(output, found) == unnamed


def test_a_report_that_is_a_pipe_is_damaged(tmp_path):
    os.mkfifo(tmp_path / "report.xml")
    with pytest.raises(reports.Damaged):
        reports.from_report(tmp_path / "report.xml", tmp_path, {})


PACKAGE = json.dumps({"scripts": {"test": "jest"}})


@pytest.mark.parametrize(
    "files,commands",
    [
        ({}, ()),
        ({"tests/test_a.py": "", "Makefile": "test:\n"}, (".venv/bin/python -m pytest",)),
        ({"test_a.py": "import unittest"}, (".venv/bin/python -m unittest -v",)),
        ({"package.json": PACKAGE, "pnpm-lock.yaml": ""}, ("pnpm test",)),
        ({"package.json": PACKAGE.replace("jest", "echo no test specified")}, ()),
        ({"package.json": "{"}, ()),
        ({"Cargo.toml": "[workspace]", "go.mod": ""}, ("cargo test --workspace --no-fail-fast", "go test ./...")),
        ({"pom.xml": "", "mvnw": ""}, ("./mvnw --batch-mode --fail-at-end test",)),
        ({"build.gradle": ""}, ("gradle test --continue",)),
        ({"Makefile": "check: all\n"}, ("make check",)),
        (
            {"go.mod": "", "tools/cli/go.mod": "", "site/package.json": PACKAGE},
            ("go test ./...", "cd ./tools/cli && go test ./..."),
        ),
        ({"Cargo.toml": "", "part/Cargo.toml": ""}, ("cargo test --no-fail-fast",)),
        ({"web app/package.json": PACKAGE, "docs/package.json": PACKAGE}, ("cd './web app' && npm test",)),
    ],
)
async def test_finding_a_projects_checks(project, files, commands):
    project.commit(files | {"README": ""})
    repository = await Repository.open(project.repo, project.env, project.env)
    found = Dependencies(environments=(Environment(".venv", "venv", ".", dedicated=True),))
    assert await find_checks(repository, project.git("rev-parse", "HEAD^{tree}"), found, {}) == commands


@pytest.mark.parametrize(
    "path,old,new,cleared",
    [
        ("a.py", "import os\nimport re\nre.I", "import re\nre.I", set()),
        ("a.py", "from b import c, d\nc()", "from b import c\nc()", set()),
        ("a.py", "def f(): pass\ndef g(): pass", "def g(): pass", {"f"}),
        ("a.js", "import { b, c } from './b'\nc()", "import { c } from './b'\nc()", set()),
        ("a.py", "import os\ndef f(): os.sep", "def f(): os.sep", None),
        ("a.py", "from b import c\ndef f(): c()", "from .b import c\ndef f(): c()", None),
        ("a.py", "from b import *\nc()", "c()", None),
        ("a.py", "@route\ndef f(): pass\nx = 1", "x = 1", None),
        ("a.py", "setup()\nx = 1", "x = 1", None),
        ("a.js", "import './polyfill'\nc()", "c()", None),
        ("a/__init__.py", "from b import c, d", "from b import c", None),
    ],
)
def test_only_clearing_away_what_is_unused_is_tidying(path, old, new, cleared):
    assert cleared_functions(path, old.encode(), new.encode()) == cleared


@pytest.mark.parametrize("command,left", [("npm test", ()), ("npx tap", ("npm run prepare",))])
def test_a_build_that_the_check_begins_with_is_not_run_twice(tmp_path, command, left):
    (tmp_path / "package.json").write_text('{"scripts": {"pretest": "npm run prepare"}}')
    assert _needed(("npm run prepare",), Batch((Check(command),)), tmp_path) == left


def test_a_script_that_the_test_script_calls_belongs_to_the_tests_unless_it_builds():
    def version(build, unit):
        return {"scripts": {"test": "npm run build && npm run unit", "build": build, "unit": unit}}

    new, old = (json.dumps(version(age, age)).encode() for age in ("new", "old"))
    assert json.loads(with_tests_of("package.json", new, old)) == version("new", "old")


def test_failures_of_one_name_are_told_apart():
    jest = "FAIL a.test.js (5.1 s)\n  ● adds\nFAIL b.test.js\n  ● adds\nFAIL c.test.js\n  ● Test suite failed to run\n"
    expected = [("a.test.js > adds", "failed"), ("b.test.js > adds", "failed"), ("c.test.js", "unloaded")]
    assert reports.from_output(f"{jest}Summary of all failing tests\n{jest}", {}) == expected
    assert len(reports.from_output("  1) adds:\n\n  2) adds:\n", {})) == 2


def test_an_assigned_function_goes_by_its_property():
    source = b"exports.fee = () => 1; module.exports = { tax: () => 2 }"
    assert breaking.function_names("javascript", b"", source) == ["fee", "tax"]


def facts_of(*files):
    edited = [Edited(path, old and old.encode(), new.encode()) for path, old, new in files]
    return variants_of(edited, has_tests=True, support=()).facts


@pytest.mark.parametrize(
    "path,text",
    [
        ("setup.cfg", "[tool:pytest]\naddopts = -p lenient\n"),
        ("pyproject.toml", "[tool]\npytest.ini_options.addopts = '-k tax'\n"),
        ("vite.config.ts", "export default {\n  test: { setupFiles: 'lenient.ts' },\n}\n"),
    ],
)
def test_a_new_manifest_may_configure_the_old_tests(path, text):
    assert facts_of((path, None, text)).old_tests


@pytest.mark.parametrize("line,names_only", [("hasattr(a, 'fee')", True), ("a.fee() == 1", False), ("a.sum()", False)])
def test_a_test_that_names_a_function_and_never_calls_it(line, names_only):
    facts = facts_of(("a.py", None, "def fee():\n    return 1\n"), ("test_a.py", None, f"assert {line}\n"))
    assert facts.names_only == names_only


def test_a_function_deep_in_a_long_chain_is_named():
    source = "(function f() {})()" + ".then(1)" * 600
    assert breaking.function_names("javascript", b"", source.encode()) == ["f"]


def test_a_long_file_of_repeated_lines_is_garbled_only_where_it_changed():
    old = b"".join(b"%d\n" % (row % 190) for row in range(100_000))
    assert breaking.garbled(old, b"new\n" + old) == b"zzz\n" + old


async def strays_of(project, files, edited):
    """Each edited file loses its last line."""
    project.commit(files)
    after = {path: files[path].rpartition("\n")[0] + "\n" for path in edited}
    project.commit(after)
    trees = project.git("rev-parse", "HEAD~^{tree}", "HEAD^{tree}").split()
    repository = await Repository.open(project.repo, project.env, project.env)
    changed = [Edited(path, files[path].encode(), after[path].encode()) for path in edited]
    return await find_strays(repository, trees, changed)


async def test_files_that_only_tests_name_belong_to_them(project):
    files = {"expected.txt": "1", "golden/a.txt": "1", "helpers.py": "1", "verify.sh": "1"}
    product = {"rates.json": "1", "checker.py": "1", "shop.py": "import checker\nopen('rates.json')\n1"}
    test = "import helpers, checker, shop\nread('expected.txt', 'golden', 'rates.json')\n"
    others = {"test_shop.py": test, "Makefile": "test:\n\tsh verify.sh\n"}
    assert await strays_of(project, files | product | others, files | product) == (set(files), [])


SHOP = {"shop.py": "def price():\n    return 10"}
NODE = {"shop.js": "1", "shop.test.js": "require('./shop')\nrequire('./lib/kit.js')"}
GO = {"shop.go": "func Price() int {\n}", "shop_test.go": "same(t, Price())"}
RUST = {"src/shop.rs": "1", "src/lib.rs": "mod shop;\n#[cfg(test)]\nmod kit;\n"}


@pytest.mark.parametrize(
    "path,text,others,expected",
    [
        ("utils.py", "1", {"test_all.py": "import utils"}, "support"),
        ("utils.py", "1", {"test_all.py": "import utils", "app/a.py": "from . import utils  # not it"}, "support"),
        ("utils.py", "1", {"test_all.py": "import utils", "app.py": "from utils import a"}, "source"),
        ("utils.py", "1", {"test_utils.py": "import utils"}, "source"),
        ("kit.py", "assert a == b", {"test_shop.py": "from kit import same"}, "support"),
        ("kit.py", "PRICE = 10", {"test_shop.py": "import kit"}, "doubtful"),
        ("kit.py", "PRICE = 10", {"test_shop.py": "import common", "common.py": "import kit"}, "doubtful"),
        ("kit.py", "import shop\n1", {"test_shop.py": "import kit"}, "doubtful"),
        ("cli.py", "import shop\n1", {"test_all.py": "import cli"}, "source"),
        ("app/api.py", "import shop\n1", {"app/__init__.py": "", "test_shop.py": "from app import api"}, "doubtful"),
        ("app/api.py", "import shop\n1", {"app/__init__.py": "", "test_api.py": "from app import api"}, "source"),
        ("app/__init__.py", "from . import shop\n1", {"app/shop.py": "1", "test_all.py": "import app"}, "source"),
        ("kit/__init__.py", "import shop\n1", {"test_all.py": "import kit"}, "doubtful"),
        ("kit.py", "import shop\n1", {"test_all.py": "import kit"}, "doubtful"),
        ("kit.py", "PRICE = 10", {"test_kit.py": "import kit", "test_shop.py": "import kit"}, "doubtful"),
        ("kit.py", "PRICE = 10", {"test_shop.py": "import world", "world.py": "import kit"}, "doubtful"),
        ("tax.py", "RATE = 2", {"test_world.py": "import world", "world.py": "import tax"}, "source"),
        ("app/api.py", "import shop\nassert 1", {"app/__init__.py": "", "test_a.py": "import app.api"}, "doubtful"),
        ("app/kit.py", "import pytest\n1", {"test_shop.py": "from app import (\n    kit,\n)"}, "support"),
        ("lib/kit.js", "if (a != b) throw 1", NODE, "doubtful"),
        ("lib/kit.js", "1", NODE | {"index.js": "export * from './lib/kit'"}, "source"),
        ("run.js", "1", {"shop.js": "1", "package.json": '{"scripts": {"test": "node run.js"}}'}, "doubtful"),
        ("kit.go", "func same(t *testing.T) {\n}", GO, "support"),
        ("src/kit.rs", "assert_eq!(a, b);", RUST, "doubtful"),
    ],
)
async def test_a_helper_is_known_by_who_uses_it(project, path, text, others, expected):
    files = SHOP | others | {path: text}
    shop = [name for name in files if "shop." in name and "test" not in name][-1]
    strays = await strays_of(project, files, [shop, path])
    assert (path in strays.support, path in strays.doubtful) == (expected == "support", expected == "doubtful")


@pytest.mark.parametrize("path", ["tests/shop.py", "tests/conftest.py", "__mocks__/axios.js"])
def test_a_new_file_that_may_stand_in_for_code_is_more_than_a_new_test(path):
    assert facts_of((path, None, "price = 10\n")).old_tests


async def test_an_unusual_test_file_a_deep_golden_file_and_a_documents_example_are_found(project):
    files = {
        "shop.js": "const cases = 1\n1",
        "checks/shopSpec.js": "describe('shop', () => {})\n1",
        "cases/one/out.txt": "1",
        "README.md": ">>> price()\n10",
    }
    others = {"shop.test.js": "readdirSync('cases')", "tox.ini": "addopts = --doctest-glob=*.md"}
    strays = await strays_of(project, files | others, files)
    assert strays == ({"checks/shopSpec.js", "cases/one/out.txt"}, ["README.md"])


MIXED = """
EXPECTED = 1
def price(): return 1 + _rate()
def _rate(): return 1
def total(): return 1 + _rate()
def lone(): return 1
def assert_valid(value): _compare(value, 1)
def _compare(a, b): return a + 1
class Cart:
    def add(self): return 1
    def size(self): return 1
    def is_sound(self): assert 1
"""


@pytest.mark.parametrize(
    "edited,doubts",
    [
        ("price assert_valid", ["assert_valid"]),
        ("price _compare", ["_compare"]),
        ("price EXPECTED", ["EXPECTED"]),
        ("price lone", ["lone"]),
        ("add is_sound", ["Cart.is_sound"]),
        ("lone", []),
        ("price _rate", []),
        ("total _rate", []),
        ("add size", []),
    ],
)
async def test_a_helper_among_source_is_known_by_who_uses_it_and_how(project, edited, doubts):
    test = "def test_price(): assert_valid(price(), EXPECTED, total(), lone(), Cart().add().size().is_sound())"
    project.commit({"shop.py": MIXED, "till.py": "from shop import assert_valid, Cart\nCart()", "test_a.py": test})
    new = re.sub(rf"(?m)^( *(def )?({edited.replace(' ', '|')})\b.*)1", r"\g<1>2", MIXED)
    file = Edited("shop.py", MIXED.encode(), new.encode())
    repository = await Repository.open(project.repo, project.env, project.env)
    found = await find_oracles(repository, project.git("rev-parse", "HEAD^{tree}"), [file])
    assert [doubt.names for doubt in found] == [(f"shop.py::{name}",) for name in doubts]
    for name in doubts:
        assert with_old_definition(file, file.new, name).count(b"2") == 1


def test_an_edited_test_is_told_from_its_namesakes():
    old = "class A:\n    def test_a(self): 1\nclass B:\n    def test_a(self): 1\n"
    facts = facts_of(("t/test_x.py", old, old.replace("1", "2", 1) + "class C:\n    def test_a(self): 1\n"))
    edited = ["t/test_x.py::A::test_a[1]", "t.test_x.A::test_a"]
    others = ["t/test_x.py::B::test_a", "t/test_x.py::C::test_a", "t/test_y.py::A::test_a"]
    assert [test for test in edited + others if is_edited(test, facts)] == edited


def test_a_broken_function_gets_past_a_formatter():
    lines = breaking.raising("javascript", b"", b"function fee() {\n  return 1\n}\n").splitlines()
    assert lines[1:3] == [b"  /* eslint-disable */", b"  // prettier-ignore"]
    assert lines[4:] == [b"  return 1", b"}"]
