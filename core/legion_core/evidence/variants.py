"""The trees on which a change is tried, worked out from the files that it changes. No git, and nothing is run."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from os.path import basename
from typing import Literal

from msgspec import Struct

from legion_core.evidence import breaking, splicing, syntax
from legion_core.evidence.kinds import Kind, is_test_code, kind_of

# change: all of it. new-tests: the base with the change's tests. old-tests: the change with the base's tests.
Variant = Literal["change", "base", "new-tests", "old-tests", "broken"]
Files = dict[str, bytes | None]  # None: there is no such file
MOST_DOUBTED = 4  # that are put back one at a time


class Edited(Struct, frozen=True):
    """A file before and after."""

    path: str
    old: bytes | None
    new: bytes | None


class Doubt(Struct, frozen=True):
    """Changed code or data that may serve the tests. It does, if they fail when it is put back."""

    names: tuple[str, ...]  # of files, or of definitions as in `shop.py::assert_valid`
    only: tuple[str, ...] = ()  # the names of the test files that use it, if those are known
    is_helper: bool = False  # by its looks. Then it cannot be what mends a failing test, either.


class Facts(Struct, frozen=True, kw_only=True):
    """What the rule needs to know of a change, besides how its checks do."""

    has_tests: bool = False  # whether the base has files of them
    source: bool = False  # whether source has changed
    code: bool = False  # and in more than its comments and what it did not use
    new_tests: bool = False  # whether `new-tests` differs from the base
    old_tests: bool = False  # whether any of the base's tests may have been edited, and not only added to
    manifests: bool = False  # whether one has changed
    breakable: bool = False
    raises: bool = False  # whether `broken` says so when it runs. Garbled data cannot.
    functions: tuple[str, ...] = ()  # the changed ones of the source, as in `shop.py::price`
    within_functions: bool = False  # whether nothing but those has changed, and none is gone
    names_only: bool = False  # whether the changed tests name some of those, and call none
    only: tuple[str, ...] = ()  # the names of the changed test files, if nothing else of the tests has changed
    doubtful: tuple[Doubt, ...] = ()  # as they are to be put back
    added_tests: tuple[str, ...] = ()  # the names of functions, in files that were there
    edited_tests: tuple[str, ...] = ()  # as in `test_shop.py::TestCart::test_price`; outside Python, the last part
    added_files: tuple[str, ...] = ()  # of tests, like the next two
    changed_files: tuple[str, ...] = ()
    removed_files: tuple[str, ...] = ()


class Variants(Struct, frozen=True):
    """Each variant, as the files in which it differs from the change."""

    facts: Facts
    files: dict[Variant, Files]
    rewritten: list[Edited] = []  # the source files whose code has changed


def variants_of(
    changed: list[Edited],
    *,
    has_tests: bool,
    support: Collection[str],
    doubtful: Sequence[Doubt] = (),
    tidied: Collection[str] = (),
) -> Variants:
    """`support` are files that belong to the tests, although their paths do not say so, and `doubtful` may be.
    `tidied` are those that have only lost code which nothing uses."""

    def kind(file: Edited) -> Kind:
        return "support" if file.path in support and kind_of(file.path) != "test" else kind_of(file.path)

    tests = [file for file in changed if kind(file) in ("test", "support")]
    others = [file for file in changed if kind(file) not in ("test", "support")]
    old_tests: Files = {file.path: file.old for file in tests}
    # Each other file as `new-tests` has it, and as the change does: what differs between the two is not tests.
    code = []
    for file in others:
        without_code = file.old
        if file.old is not None and file.new is not None:
            without_code = splicing.with_tests_of(file.path, file.old, file.new)
        may_hold_tests = file.old is not None or (has_tests and kind(file) == "manifest")
        if may_hold_tests and file.new is not None:
            with_old_tests = splicing.with_tests_of(file.path, file.new, file.old or b"")
            if with_old_tests != file.new:
                old_tests[file.path] = with_old_tests
                tests.append(Edited(file.path, with_old_tests, file.new))
        if without_code != file.new:
            code.append(Edited(file.path, without_code, file.new))

    sources = [file for file in code if kind(file) == "source"]
    rewritten = [file for file in sources if file.path not in tidied and not _only_comments(file)]
    functions = tuple(dict.fromkeys(label for file in rewritten for label in _functions(file).values()))
    broken, raises = (with_raising(rewritten, functions), True) if functions else _broken(code, rewritten, tests)
    whole_files = all(kind(file) == "test" for file in tests)
    written = [_test_functions(file) for file in tests]
    facts = Facts(
        has_tests=has_tests,
        source=bool(sources),
        code=bool(rewritten),
        new_tests=bool(tests),
        old_tests=not all(map(_only_adds_tests, tests)),
        manifests=any(kind(file) == "manifest" for file in changed),
        breakable=bool(broken),
        raises=raises,
        functions=functions,
        within_functions=bool(functions) and all(_is_within_functions(file) for file in code if kind(file) != "prose"),
        names_only=_only_name(tests, functions),
        only=tuple(file.path.rpartition("/")[2] for file in tests) if whole_files else (),
        doubtful=_experiments([doubt for doubt in doubtful if doubt.names[0] not in support], code),
        added_tests=tuple(name for added, _ in written for name in added),
        edited_tests=tuple(name for _, edited in written for name in edited),
        added_files=tuple(file.path for file in tests if file.old is None),
        changed_files=tuple(file.path for file in tests if file.old is not None and file.new is not None),
        removed_files=tuple(file.path for file in tests if file.new is None),
    )
    new_tests: Files = {file.path: file.old for file in code}
    return Variants(facts, {"new-tests": new_tests, "old-tests": old_tests, "broken": broken}, rewritten)


def _experiments(doubtful: list[Doubt], code: list[Edited]) -> tuple[Doubt, ...]:
    """Each alone, since another may be the broken one. Then all together, since each may hide the break by itself."""
    groups = doubtful[:MOST_DOUBTED]
    # The helpers among them go together too, for the same two reasons.
    for together in ([doubt for doubt in doubtful if doubt.is_helper], doubtful):
        names = tuple(name for doubt in together for name in doubt.names)
        files = tuple(dict.fromkeys(file for doubt in together for file in doubt.only))
        only = files if all(doubt.only for doubt in together) else ()
        groups.append(Doubt(names, only, all(doubt.is_helper for doubt in together)))
    groups = [group for group in dict.fromkeys(groups) if group.names]
    return tuple(group for group in groups if any(file.path not in group.names for file in code))


def _is_within_functions(file: Edited) -> bool:
    language = syntax.language_of(file.path)
    if not language or file.old is None or file.new is None:
        return False
    return syntax.outline(syntax.parse(language, file.old)) <= syntax.outline(syntax.parse(language, file.new))


def with_raising(files: list[Edited], functions: Collection[str]) -> Files:
    """`functions` are some of `Facts.functions`."""
    broken: Files = {}
    for file in files:
        marks = {name: breaking.mark_of(label) for name, label in _functions(file).items() if label in functions}
        if marks:
            broken |= _each([file], partial(breaking.raising_marked, marks=marks))
    return broken


def _functions(file: Edited) -> dict[str, str]:
    """The changed ones, by their names in the file, as `Facts.functions` has them."""
    language = syntax.language_of(file.path)
    if not language or not file.new:
        return {}
    names = breaking.function_names(language, file.old or b"", file.new)
    return {name: f"{file.path}::{name or '(unnamed)'}" for name in names}


def _only_comments(file: Edited) -> bool:
    language = syntax.language_of(file.path)
    if not language or file.old is None or file.new is None:
        return False
    return breaking.same_code(language, file.old, file.new)


def _only_adds_tests(file: Edited) -> bool:
    if file.old is None:
        # A conftest or a mock is loaded unasked, and a Python helper may shadow a module of the source.
        may_replace = "__mocks__/" in file.path or (file.path.endswith(".py") and kind_of(file.path) != "test")
        return is_test_code(file.path) and not may_replace
    language = syntax.language_of(file.path)
    return bool(language and file.new is not None and splicing.only_adds_tests(language, file.old, file.new))


def _only_name(tests: list[Edited], functions: tuple[str, ...]) -> bool:
    names = {re.split(r"::|\.", function)[-1] for function in functions}
    added: list[bytes] = []
    for file in tests:
        added += set((file.new or b"").splitlines()) - set((file.old or b"").splitlines())
    uses = re.findall(r"(\w+)(\(?)", b"\n".join(added).decode(errors="replace"))
    brackets = [bracket for word, bracket in uses if word in names]
    return bool(brackets) and not any(brackets)


def _test_functions(file: Edited) -> tuple[list[str], list[str]]:
    """Those added, and those edited."""
    language = syntax.language_of(file.path)
    if not (language and file.old and file.new):
        return [], []
    old = syntax.parse(language, file.old)
    known = {syntax.full_name(node) for node in syntax.walk(old) if syntax.is_function(node)}
    added = []
    edited = []
    for function in filter(syntax.name_of, syntax.changed_functions(old, syntax.parse(language, file.new))):
        full_name = syntax.full_name(function)
        if full_name not in known:
            added.append(syntax.name_of(function))
        elif language == "python":
            edited.append("::".join([basename(file.path), *full_name.split(".")]))
        else:
            edited.append(syntax.name_of(function))
    return added, edited


def _broken(code: list[Edited], rewritten: list[Edited], tests: list[Edited]) -> tuple[Files, bool]:
    """For a change to no function. Only its weightiest part is broken, or a reworded comment could vouch for an
    untested constant. Also says whether it raises."""
    sources = [file for file in code if kind_of(file.path) == "source"]
    if rewritten:
        if broken := _each(rewritten, breaking.other_constants):
            return broken, False
        return _each(rewritten, breaking.raising_in_users), True
    if broken := _garbled(code, "data"):
        return broken, False
    if any(kind_of(file.path) == "manifest" for file in code):
        return {}, False  # garbled, it would only stop the runner from starting
    if broken := _each(sources, lambda language, old, new: breaking.unloadable(language, new)):
        return broken, True
    if broken := _each(tests, breaking.raising):
        return broken, True
    return _garbled(code, "prose"), False


def _each(files: list[Edited], breaker: Callable[[str, bytes, bytes], bytes]) -> Files:
    broken: Files = {}
    for file in files:
        language = syntax.language_of(file.path)
        if language and file.new and (text := breaker(language, file.old or b"", file.new)) != file.new:
            broken[file.path] = text
    return broken


def _garbled(files: list[Edited], kind: Kind) -> Files:
    broken: Files = {}
    for file in files:
        if kind_of(file.path) != kind or not file.new:
            continue
        if (text := breaking.garbled(file.old or b"", file.new)) != file.new:
            broken[file.path] = text
    return broken
