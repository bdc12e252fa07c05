"""What is read of a pull request, and the program that reads it."""

import json
import re
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from legion_core.git.program import Git
from legion_core.protocol.comments import Place
from legion_core.protocol.errors import Refusal
from legion_core.system.process import run_program

T = TypeVar("T")

CHECKS = "the forge's checks"  # in place of a login
TIMEOUT = 120  # seconds
LOG_TAIL = 5000  # characters
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\r")
_LIMITED = re.compile(r"rate limit|HTTP 429", re.IGNORECASE)


class Remark(Struct, frozen=True):
    """A review comment by someone with write access, or a failing check. All of it is outside text."""

    id: str
    by: str
    text: str
    place: Place | None = None
    commit: str = ""  # in which `place` is counted
    quote: str = ""
    pull: str = ""  # its address


class Pull(Struct, frozen=True):
    state: Literal["open", "merged", "closed"]
    remarks: list[Remark] = []  # those that are new
    withheld: int = 0  # open comments by people without write access, new or not
    title: str = ""


class Api:
    """`gh api` or `glab api`, which hold the user's login and follow the pages."""

    def __init__(self, git: Git, program: str, host: str) -> None:
        self._git = git
        self._program = program
        self._host = host

    async def one(self, shape: type[T], path: str, *more: str) -> T:
        return self._decode(shape, await self.text(path, *more))[0]

    async def pages(self, shape: type[T], path: str, *more: str) -> list[T]:
        return self._decode(shape, await self.text(path, "--paginate", *more))

    async def items(self, shape: type[T], path: str, *more: str) -> list[T]:
        return [item for page in await self.pages(list[shape], path, *more) for item in page]  # type: ignore[valid-type]

    async def text(self, path: str, *more: str) -> str:
        """Refuses with RATE_LIMITED, NOT_FOUND or SYNC_FAILED."""
        argv = [self._program, "api", f"--hostname={self._host}", *more, path]
        try:
            done = await run_program(argv, cwd=self._git.folder, env=self._git.env, timeout=TIMEOUT)
        except TimeoutError:
            raise Refusal("SYNC_FAILED", f"{self._program} did not answer in {TIMEOUT} s.") from None
        except OSError as error:
            raise Refusal("SYNC_FAILED", f"{self._program} could not be run: {error.strerror}.") from None
        if not done.code:
            return done.stdout.decode(errors="replace")
        said = " ".join(done.stderr.decode(errors="replace").split())[:500]
        if _LIMITED.search(said):
            raise Refusal("RATE_LIMITED", f"{self._host} is limiting requests. Try again later.")
        raise Refusal("NOT_FOUND" if "HTTP 404" in said else "SYNC_FAILED", said or f"{self._program} failed.")

    async def log(self, path: str, *more: str, until: str = "") -> str:
        """Its end, or that of the last line with `until`, after which a job only clears up. Empty if it has expired."""
        try:
            text = await self.text(path, *more)
        except Refusal as refusal:
            if refusal.code == "RATE_LIMITED":
                raise
            return ""
        if until and until in text:
            before, _, after = text.rpartition(until)
            text = before + until + after.partition("\n")[0]
        return _ESCAPES.sub("", text[-4 * LOG_TAIL :]).strip()[-LOG_TAIL:]

    def _decode(self, shape: type[T], text: str) -> list[T]:
        """Pages are printed one after the other."""
        found: list[T] = []
        try:
            while (text := text.lstrip()) or not found:
                page, end = json.JSONDecoder().raw_decode(text)
                found.append(msgspec.convert(page, shape))
                text = text[end:]
        except (ValueError, msgspec.ValidationError) as error:
            raise Refusal("SYNC_FAILED", f"The answer of {self._host} cannot be read: {error}.") from None
        return found


def failing_check(id: str, name: str, *details: str | None) -> Remark:
    return Remark(id, CHECKS, "\n".join([f"The check {name} fails.", *filter(None, details)]))
