"""Which files of a tree use a given one: import it, call what it defines, or name it."""

import asyncio
import os
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from legion_core.evidence.kinds import Kind, kind_of
from legion_core.evidence.splicing import with_tests_of
from legion_core.evidence.syntax import language_of
from legion_core.git.blobs import small_blobs
from legion_core.git.repository import Repository

MOST_WORDS = 100  # past which it is quicker to read every file than to have git search for them
LARGEST = 1_000_000  # bytes. A larger file is not read.
PUBLISHED = re.compile(r"(^|/)(src|lib|pkg|include)/")
_BY_NAME = ("go", "c", "cpp")  # in which a file is used with no import that names it
_FOLDERS_OWN = ("__init__", "index", "mod")
_DEFINED = re.compile(r"^(?:(?:type|var|const|#define) +(\w+)|(?!func \()\w[^\n(]*?\b(\w+)\()", re.M)
_COMMENT = re.compile(r"\n[ \t]*(?:#(?!\w|\[)|//|/?\*).*")  # a newline is found much sooner than `^`
_PYTHON_IMPORT = re.compile(r"\n[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|.*)")
_ENDING = re.compile(r"\.[cm]?[jt]sx?$")
_SPACED = re.sub(rb"\W", b" ", bytes(range(256)))  # splits a text into words several times faster than a pattern
_QUOTED = re.compile(r"""["'`]([\w@~#./:-]+)["'`]""")
Texts = dict[str, bytes]  # by path


class User(NamedTuple):
    """A file that uses another. One that does so only in its own tests, or test settings, has the kind `test`."""

    path: str
    kind: Kind
    text: bytes


def module_of(path: str) -> PurePosixPath:
    """As it is imported: with no ending, and as its folder if it is the folder's own."""
    file = PurePosixPath(path).with_suffix("")
    return file.parent if file.name in _FOLDERS_OWN and file.parent.name else file


def defined_in(text: bytes) -> set[str]:
    """Roughly: the functions, types and constants at the top level."""
    return {"".join(names) for names in _DEFINED.findall(text.decode(errors="replace"))} - {"main", "init"}


async def users_of(
    repository: Repository, tree: str, files: Mapping[str, bytes], allows: Callable[[User], bool]
) -> dict[str, list[User]]:
    """For each of `files`, which are given with their contents. One with a user that is not allowed is left out."""
    words = {path: _words(path, text) for path, text in files.items()}
    naming = await files_naming(repository, tree, {word for found in words.values() for word in found})
    return await asyncio.to_thread(_users, words, naming, allows)


async def files_naming(repository: Repository, tree: str, words: Collection[str]) -> dict[str, Texts]:
    """For each word, the files that may have it. Prose does not count."""
    patterns = ["-wF", *(f"-e{word}" for word in words)] if len(words) <= MOST_WORDS else ["-e", "^"]
    found = await repository.git.ask("grep", "-Ilz", "--no-color", *patterns, tree) if words else None
    names = [name for name in (found or "").split("\0")[:-1] if kind_of(name.partition(":")[2]) != "prose"]
    texts = {name.partition(":")[2]: text for name, text in (await small_blobs(repository, names, LARGEST)).items()}
    return await asyncio.to_thread(_by_word, words, texts)


def _by_word(words: Collection[str], texts: Texts) -> dict[str, Texts]:
    """Each text is read once. A word with punctuation in it is known by its longest part."""
    parts = {word: max(os.fsencode(word).translate(_SPACED).split(), key=len, default=b"") for word in words}
    found: dict[bytes, Texts] = {part: {} for part in parts.values()}
    for path, text in texts.items():
        for part in found.keys() & {b"", *text.translate(_SPACED).split()}:
            found[part][path] = text
    return {word: found[part] for word, part in parts.items()}


def _words(path: str, text: bytes) -> list[str]:
    """What a file that uses it would say. Data is often found by listing a folder that it is in."""
    file = PurePosixPath(path)
    if "\n" in path:
        return []
    if kind_of(path) == "data":
        return [file.name, *(file.parent.parts[-1:] if PUBLISHED.search(path) else file.parent.parts)]
    return sorted(defined_in(text)) if language_of(path) in _BY_NAME else [module_of(path).name]


def _users(
    words: dict[str, list[str]], naming: dict[str, Texts], allows: Callable[[User], bool]
) -> dict[str, list[User]]:
    read = cache(_Text)
    users: dict[str, list[User]] = {path: [] for path in words}
    for path, its_words in words.items():
        texts = {user: text for word in its_words for user, text in naming[word].items()}
        for user in sorted(texts, key=lambda user: kind_of(user) != "source"):  # which may spare reading the tests
            text = read(user, texts[user])
            is_its_header = language_of(path) in _BY_NAME and module_of(user) == module_of(path)
            if user == path or is_its_header or not text.uses(path, its_words):
                continue
            kind = kind_of(user)
            if kind in ("source", "manifest") and not text.without_tests.uses(path, its_words):
                kind = "test"
            users[path].append(User(user, kind, texts[user]))
            if not allows(users[path][-1]):
                del users[path]
                break
    return users


class _Text:
    """A file that may use others."""

    def __init__(self, path: str, source: bytes) -> None:
        self._path = path
        self._source = source
        self._text = source.decode(errors="replace")

    def uses(self, path: str, words: list[str]) -> bool:
        language = language_of(path)
        is_python = language == "python" and language_of(self._path) == "python"
        if is_python or (language in ("javascript", "typescript", "tsx") and kind_of(self._path) != "manifest"):
            ends = self._python_modules if is_python else self._quoted_modules
            return not ends.isdisjoint(_ends_of(path)) and any(word in self._text for word in words)
        if language == "go" and posixpath.dirname(self._path) != posixpath.dirname(path):
            words = [f".{word}" for word in words if word[0].isupper()]
        code = self._code
        if kind_of(path) == "data":  # a folder's name may be any word, so it must be in a path
            folders = "|".join(map(re.escape, words[1:])) or "(?!)"
            return words[0] in code or re.search(rf"[\"'`/]({folders})[\"'`/]|\b({folders})/", code) is not None
        return any(word in code and re.search(rf"(?<!\w(?=\w)){re.escape(word)}(?!\w)", code) for word in words)

    @cached_property
    def without_tests(self) -> "_Text":
        source = with_tests_of(self._path, self._source, b"{}" if self._path.endswith(".json") else b"")
        return self if source == self._source else _Text(self._path, source)

    @cached_property
    def _code(self) -> str:
        return _COMMENT.sub("", f"\n{self._text}")

    @cached_property
    def _python_modules(self) -> set[str]:
        return {_imported(self._path, name) for name in set(_python_imports(self._code))}

    @cached_property
    def _quoted_modules(self) -> set[str]:
        return {_imported(self._path, name) for name in set(_QUOTED.findall(self._code))}


def _python_imports(text: str) -> list[str]:
    """As paths. A quoted name may be imported as it runs, or be a script to start."""
    dotted = [name.removesuffix(".py").partition(":")[0] for name in set(_QUOTED.findall(text))]
    for package, names in _PYTHON_IMPORT.findall(text):
        prefix = f"{package}." if package.strip(".") else package
        dotted += [package, *(prefix + name for name in re.findall(r"[\w.]+", names))]
    paths = []
    for name in dotted:
        dots = len(name) - len(name.lstrip("."))
        start = "./" + "../" * (dots - 1) if dots else ""
        paths.append(start + name[dots:].replace(".", "/"))
    return paths


def _imported(user: str, name: str) -> str:
    """A module's whole path, from `/`, or else its end. A name that is not relative may begin in any folder, and so
    may one that goes through an alias or a build."""
    name = _ENDING.sub("", name).removesuffix("/index")
    if name.startswith("."):
        name = posixpath.normpath(posixpath.join("/", posixpath.dirname(user), name))
        if not re.match("/(dist|build|out)/", name):
            return name
        name = posixpath.basename(name)
    return name.lstrip("@~#/")


@lru_cache(maxsize=4096)
def _ends_of(path: str) -> list[str]:
    """What `_imported` gives for the names that lead to it."""
    parts = module_of(path).parts
    return ["/" + "/".join(parts), *("/".join(parts[start:]) for start in range(len(parts)))]
