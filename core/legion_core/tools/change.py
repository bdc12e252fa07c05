"""What `write` and `edit` share: where they may write, taking turns, and the diff."""

import asyncio
import errno
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar

from legion_core.protocol.errors import Refusal
from legion_core.system.files import within, write_atomic
from legion_core.system.lock import folder_lock
from legion_core.system.masking import MASK, mask
from legion_core.system.spotting import SHORTEST
from legion_core.tools.tool import Context, cut, open_file
from legion_core.workspace.rules import access_to

MAX_FILE = 16 << 20  # one pass over more text would keep the event loop waiting, even from a thread
MAX_DIFF = 16_000
BOM = "\ufeff"
# Up to these sizes a change takes about a millisecond, so it is made on the event loop and needs no thread.
_SMALL_FILE = 64_000
_SMALL_CHANGE = 4_000
_MAX_COMPARISONS = 2_000_000  # difflib takes time in proportion to the lines compared times the lines replaced
_MAX_SPAN = 2 << 20  # characters from the first change to the last
_AROUND = 3
_BLOCK = 4096
_NOT_UTF8 = "[\udc80-\udcff]"  # how such a byte is decoded
_BEYOND_ASCII = "[^\x00-\x7f\udc80-\udcff]"
_LONG_WORD = rf"\S{{{SHORTEST},}}"
_WIDE_BOMS = ("\udcff\udcfe", "\udcfe\udcff", "\0\0\udcfe\udcff")

# What each change read and wrote, for a caller that must tell it from a save of the user's in the same moment.
rewrites: ContextVar[list[tuple[bytes, bytes]] | None] = ContextVar("rewrites", default=None)


async def change(path: str, context: Context, rewrite: Callable[[str], str], *, size: int, create: bool) -> str:
    """Replaces a file's text with `rewrite` of it, and returns the diff. `size` is about how much text is brought."""
    target = _permitted(path, context)
    if create:
        os.makedirs(os.path.dirname(target), exist_ok=True)

    def apply(patience: float) -> str:
        # The folder is locked, not the file, because the file is replaced.
        with folder_lock(os.path.dirname(target), patience):
            exists = not create or os.path.lexists(target)
            old = load_text(target) if exists else ""
            new = rewrite(old)
            keep_keys(old, new, context.shell.secrets)
            _keep_bytes(old, new)
            _keep_encoding(old, new)
            if new != old or not exists:
                data = new.encode(errors="surrogateescape")
                if (noted := rewrites.get()) is not None:
                    noted.append((old.encode(errors="surrogateescape"), data))
                _save(target, data)
        name = os.path.relpath(target, os.path.realpath(context.scope.root))
        return diff(name, mask(old, context.shell.secrets), mask(new, context.shell.secrets))

    if size <= _SMALL_CHANGE and (not os.path.exists(target) or os.path.getsize(target) <= _SMALL_FILE):
        with suppress(BlockingIOError):
            return apply(0)
    return await asyncio.to_thread(apply, 10)


def _save(target: str, data: bytes) -> None:
    """A new file would lack the old one's other names; and on macOS, Python could not give it the attributes."""
    if os.path.exists(target) and (os.stat(target).st_nlink > 1 or sys.platform == "darwin"):
        _write_in_place(target, data)
    else:
        write_atomic(target, data)


def _write_in_place(target: str, data: bytes) -> None:
    """The file grows first, so that a full disk is met before any old byte is overwritten."""
    with open(os.open(target, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        try:
            tail = data[size:]
            while tail:
                tail = tail[os.write(file.fileno(), tail) :]
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        file.write(data[:size])
        file.truncate(len(data))


def diff(name: str, old: str, new: str) -> str:
    """A unified diff of bounded size."""
    import difflib

    # difflib is slow, so it sees only the lines from the first change to the last.
    head, old, new = _changed_part(old.removeprefix(BOM), new.removeprefix(BOM))
    too_large = f"--- a/{name}\n+++ b/{name}\n[The change is too large to show]\n"
    if max(len(old), len(new)) > _MAX_SPAN:
        return too_large
    before = _lines(old)
    after = _lines(new)
    replaced = max(len(set(before) - set(after)), len(set(after) - set(before)))
    if min(len(before), len(after)) * (replaced + 10) > _MAX_COMPARISONS:
        return too_large
    text = ""
    for line in difflib.unified_diff(before, after, f"a/{name}", f"b/{name}", n=_AROUND):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + head), line)
        text += line.rstrip("\r\n") + "\n"
        if len(text) > MAX_DIFF:
            return cut(text, MAX_DIFF) + "\n[The diff is cut here]\n"
    return cut(text, 4 * MAX_DIFF)


def _changed_part(old: str, new: str) -> tuple[int, str, str]:
    """How many lines come before it, and each text from a few lines above the first change to a few below the last."""
    most = min(len(old), len(new))
    start = _agreeing(most, lambda at, to: old[at:to] == new[at:to])
    tail = _agreeing(most - start, lambda at, to: old[-to : -at or None] == new[-to : -at or None])
    end = len(old) - tail
    for _ in range(_AROUND + 1):
        start = max(old.rfind("\n", 0, start), 0)
        end = old.find("\n", end) + 1 or len(old)
    start += start > 0
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def _agreeing(most: int, same: Callable[[int, int], bool]) -> int:
    """For how many characters `same` holds. They are compared in blocks, which is far quicker than one by one."""
    at = 0
    step = _BLOCK
    while step:
        if at + step <= most and same(at, at + step):
            at += step
        else:
            step //= 2
    return at


def _lines(text: str) -> list[str]:
    *ended, last = text.split("\n")
    return [line + "\n" for line in ended] + ([last] if last else [])


def _permitted(path: str, context: Context) -> str:
    target = context.visible(path)
    root = os.path.realpath(context.scope.root)
    inside = within(target, root)
    if not inside and context.access != "outside":
        raise Refusal("OUTSIDE_WORKSPACE", f"{target} is outside your workspace. Write under {root}.")
    if ".git" in (target.removeprefix(root) if inside else target).lower().split("/"):
        raise Refusal("OUTSIDE_WORKSPACE", f"{path} is part of .git, which only git may change.")
    if inside and context.scope.rules and access_to(target, context.scope.rules) == "read":
        raise Refusal("FORBIDDEN", f"{path} is read-only here: only the user may allow a change to it.")
    if path.endswith("/") or target == root:
        raise Refusal("INVALID_PARAMS", f"path must name a file, and {path!r} is a folder.")
    return target


def load_text(path: str) -> str:
    """Bytes that are not UTF-8 survive the round trip."""
    with open_file(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE:
            raise Refusal("TOO_LARGE", f"{path} is over {MAX_FILE >> 20} MB. Change it from the shell.")
        if not os.access(path, os.W_OK):  # replacing it would work, but somebody meant it to stay
            raise PermissionError(errno.EACCES, "The file is read-only", path)
        return file.read().decode(errors="surrogateescape")


def keep_keys(old: str, new: str, secrets: Collection[str]) -> None:
    """A model that read a file with a key in it saw the mask, and would write that in the key's place."""
    if new.count(MASK) <= old.count(MASK):
        return
    # What is masked by its shape is in no list, so it may be any long word that would go.
    lost = Counter(re.findall(_LONG_WORD, old)) - Counter(re.findall(_LONG_WORD, new))
    if lost or _secrets_in(new, secrets) < _secrets_in(old, secrets):
        raise Refusal("INVALID_PARAMS", f"That could replace a real key with {MASK}. Use edit on the text around it.")


def _secrets_in(text: str, secrets: Collection[str]) -> int:
    return mask(text, secrets).count(MASK) - text.count(MASK)


def _keep_encoding(old: str, new: str) -> None:
    """What a model brings is UTF-8, which a file in another encoding can take only as far as it is ASCII."""
    if old.startswith(_WIDE_BOMS) and new.startswith(_WIDE_BOMS) and new != old:
        why = "The file is UTF-16 or UTF-32, which an edit would corrupt."
        raise Refusal("INVALID_PARAMS", f"{why} Convert it with iconv.")
    if re.search(_NOT_UTF8, new) and Counter(re.findall(_BEYOND_ASCII, new)) - Counter(re.findall(_BEYOND_ASCII, old)):
        why = "The file is not UTF-8, and the new text is not ASCII, so it would have two encodings."
        raise Refusal("INVALID_PARAMS", f"{why} Keep to ASCII, or convert the file with iconv.")


def _keep_bytes(old: str, new: str) -> None:
    """Likewise, it saw U+FFFD for each byte that is not UTF-8."""
    if new.count("\ufffd") <= old.count("\ufffd"):
        return
    if len(re.findall(_NOT_UTF8, new)) < len(re.findall(_NOT_UTF8, old)):
        why = "The file has bytes that are not UTF-8, and that would replace them with \ufffd."
        raise Refusal("INVALID_PARAMS", f"{why} Use edit on the text around them.")
