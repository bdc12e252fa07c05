"""Finds the user's secret values, so that they are masked wherever they turn up."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from glob import glob
from pathlib import Path
from stat import S_ISREG

from legion_core.git.program import Git, GitError
from legion_core.system.files import entries
from legion_core.system.masking import MASK, proxy_logins
from legion_core.system.spotting import SHORTEST
from legion_core.workspace.credentials import SECRET_NAME, as_words, logins_in
from legion_core.workspace.dependencies.file_kinds import is_secret
from legion_core.workspace.network.tool_settings import home_path

_SHORTEST_WORD = 12  # below it, a word such as `postgres` is a stand-in, and masking it would garble code
_MAX_BYTES = 256 << 10
_PATHS_AT_ONCE = 500
_MOST_WORDS = 500  # of a command, which may hold a whole file
_ABOUT_A_SECRET = r"_(URL|URI|ENDPOINT|FILE|PATH|DIR|NAME|TYPE|ID|HELPER|PROVIDERS?|STORE|COMMAND|SOURCE|EXPIRY|AT)$"
_PUBLIC = r"PUBLI[CS]|(^|_)(ID|ADDRESS|COMMIT|SHA)$"
_RANDOM = r"(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16,}"
_SETTING = r"""(?<![\w.-])([\w.-]+)["']?[ \t]*[=:][ \t]*(?=("(?:\\.|[^"\\])*"|'[^']*'|.{0,8192}))"""
# A line of a `.env` file, after whatever `grep`, `diff` or `cat -n` put before it.
_SHOWN = r"""(?m)^(\S*[:+-]|[<>]|[ \t]*\d+\t)? ?(?:export )?(\w+)=("(?:\\.|[^"\\])*"|'[^']*'|.*)"""
_CODE = r"[$<`]|[\w.]+[(\[]"
_ENV_NAME = r"\.env\b|\.envrc|\.flaskenv|\.dev\.vars"
_USUAL_NAMES = (".env", ".env.local", ".envrc")


def projects_login_files(top: Path) -> list[str]:
    """The repository's settings, and the `.env` files above the project and in the folders beside it."""
    git_dir = top / (_start_of(str(top / ".git")).removeprefix("gitdir:").strip() or ".git")
    common = git_dir / _start_of(str(git_dir / "commondir")).strip()
    folders = [*top.parents, *(entry.path for entry in entries(top.parent))]
    near = [f"{folder}/{name}" for folder in folders for name in _USUAL_NAMES]
    return [str(common / "config"), *filter(os.path.isfile, near)]


def env_files_named(words: str, cwd: str, home: str) -> set[str]:
    """Those that a command or a path names outside `cwd`, and those in the folders that it leads to."""
    folders = [cwd]
    found: set[str] = set()
    quoted = re.findall(r"""["']([^"'\n]* [^"'\n]*)["']""", words)
    for word in (words, *quoted, *re.split(r"""[\s"'`;|&<>()=,]+""", words)[:_MOST_WORDS]):
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home, word)
        if "\0" in word or not (word.startswith(("/", "..")) or (word and folders[1:])):
            continue
        for path in {os.path.normpath(os.path.join(folder, word)) for folder in (cwd, folders[-1])}:
            if os.path.isdir(path):
                folders.append(path)
            elif re.search(_ENV_NAME, path) or is_secret(path):
                found.update(filter(is_secret, [path, *glob(path, include_hidden=True)]))
            found.update(f"{folder}/{name}" for folder in (path, os.path.dirname(path)) for name in _USUAL_NAMES)
    return set(filter(os.path.isfile, found))


def secrets_shown(output: str) -> set[str]:
    """By their shape alone, for a file that nothing had led to. A script's line must be left as it is."""
    values: set[str] = set()
    for before, name, written in re.findall(_SHOWN, output):
        value = _unquoted(written.strip())
        is_env_file = bool(re.search(_ENV_NAME, before))
        if not (is_env_file or name.isupper()) or re.match(_CODE, value) or MASK in value:
            continue
        values.update(logins_in(value))
        if is_env_file or (re.search(_RANDOM, value) and " " not in value):
            values.update(_secrets_in_setting(name, value, is_env_file=is_env_file))
    return {value for value in values if _can_be_masked(value) and not _stands_for_another(value, os.environ)}


def holds_secrets(path: str) -> bool:
    return any(value.strip() for value in _secrets_in_file(path))


def secrets_in(env: Mapping[str, str], files: Iterable[str]) -> set[str]:
    """The values with a secret's name, and the passwords of URLs, that are long enough to be masked."""
    values = proxy_logins(env)
    for name, value in env.items():
        values.update(logins_in(value))
        if _names_a_secret(name):
            values.add(value)
    for path in files:
        values.update(_secrets_in_file(path))
    values = {value.strip().removeprefix("Bearer ") for value in values}
    return {value for value in values if _can_be_masked(value) and not _stands_for_another(value, env)}


async def not_in_repository(git: Git, values: set[str]) -> set[str]:
    """The values that HEAD does not hold. In doubt, a value counts as not held."""
    # Git searches line by line, and an empty pattern would match every line.
    patterns = "".join(f"{value}\n" for value in values if value and not re.search(r"[\r\n\0]", value))
    left = set(values)
    if not patterns:
        return left
    search = ("grep", "--no-color", "-I", "-F", "-f", "-")
    try:
        # Working files need no unpacking, which makes them several times quicker to search than HEAD.
        found = await git.attempt(*search, "-l", "-z", "--full-name", "--", ":/", input=patterns)
        paths = [f":(top,literal){path}" for path in os.fsdecode(found.stdout).split("\0") if path]
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            some = paths[start : start + _PATHS_AT_ONCE]
            held = await git.attempt(*search, "-h", "HEAD", "--", *some, input=patterns)
            lines = os.fsdecode(held.stdout)
            left = {value for value in left if value not in lines}
    except GitError:
        pass
    return left


def _can_be_masked(value: str) -> bool:
    is_no_word = re.search(r"[A-Za-z]", value) and re.search(r"[0-9!#%&*@^?]", value)
    return len(value) >= (SHORTEST if is_no_word else _SHORTEST_WORD)


def _names_a_secret(name: str) -> bool:
    words = as_words(name)
    return bool(re.search(SECRET_NAME, words)) and not re.search(_ABOUT_A_SECRET, words)


def _secrets_in_file(path: str) -> Iterator[str]:
    """One search serves dotenv, INI, TOML, YAML and JSON, and damaged files, in which a parser would find nothing."""
    text = _start_of(path)
    is_env_file = is_secret(path)
    yield from logins_in(text)
    for setting in re.finditer(_SETTING, text):
        yield from _secrets_in_setting(setting[1], _unquoted(setting[2]), is_env_file=is_env_file and "=" in setting[0])
    yield from re.findall(r"<(?:password|passphrase)>([^<]+)<", text)
    name = os.path.basename(path)
    if "netrc" in name or name == ".authinfo":
        yield from map(_unquoted, re.findall(r'\bpassword\s+("[^"\n]*"|\S+)', text))
    elif "pgpass" in name:
        yield from re.findall(r"(?m)^(?:[^:\n]*:){4}(.+)", text)
    elif name.endswith("token") and len(text.split()) == 1:
        yield text


def _secrets_in_setting(name: str, value: str, *, is_env_file: bool) -> list[str]:
    """In a `.env` file a key may have any name, or be part of a webhook's address."""
    if _names_a_secret(name):
        return [value]
    if not is_env_file or re.search(_PUBLIC, as_words(name)):
        return []
    parts = re.findall(_RANDOM, value)
    return [value] if parts and not re.search(r"[\s:]", value) else parts


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] in "\"'" and value[-1] == value[0]:
        return value[1:-1]
    return re.split(r"\s#", value)[0]


def _start_of(path: str) -> str:
    try:
        if not S_ISREG(os.stat(path).st_mode):  # opening a pipe would never return
            return ""
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_BYTES)
    except (OSError, ValueError):
        return ""


def _stands_for_another(value: str, env: Mapping[str, str]) -> bool:
    """Whether this only says where a secret is: a variable, a file, or the start of a nested setting."""
    if re.fullmatch(r"\$\{[^}]*\}|\$[A-Z_][A-Z0-9_]*|(?:\{\s*\"|\[\s*[\"{]).*", value):
        return True
    return value.startswith(("/", "~/", "./")) and os.path.exists(home_path(env) / value.removeprefix("~/"))
