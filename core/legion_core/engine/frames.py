"""The socket's lines. A client sends Asks; the engine sends Replies, and lists of events."""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Any, get_args

import msgspec
from msgspec import Raw, Struct

from legion_core.protocol.commands import Command
from legion_core.protocol.errors import BadSetup, EditsOverlap, Refusal, UnpushedCommits

LONGEST_ASK = 64 * 2**20
LONGEST_TOLD = 2**31
OPENED = 0  # the id of the Reply with which a new engine greets the client that started it


class Ask(Struct):
    id: int
    command: Raw


class Reply(Struct, omit_defaults=True):
    id: int
    value: Raw = Raw(b"null")
    refusal: tuple[str, str] | None = None
    detail: str = ""  # of that refusal
    unpushed: dict[str, str] | None = None  # with a refusal to publish
    overlaps: list[str] | None = None  # of an EditsOverlap

    def unwrap(self, shape: Any) -> Any:
        if self.refusal:
            code, message = self.refusal
            if self.unpushed is not None:
                raise UnpushedCommits(message, self.unpushed)
            if self.overlaps:
                raise EditsOverlap(message, self.overlaps, is_unsure=code == "WRITER_UNKNOWN")
            raise BadSetup(message) if code == "BAD_SETUP" else Refusal(code, message, self.detail)
        return msgspec.json.decode(self.value, type=shape)


def encoded(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def refusing(id: int, refusal: Refusal) -> bytes:
    reply = Reply(id, refusal=(refusal.code, _encodable(refusal.words)), detail=_encodable(refusal.detail))
    if isinstance(refusal, UnpushedCommits):
        reply.unpushed = {commit: _encodable(subject) for commit, subject in refusal.subjects.items()}
    if isinstance(refusal, EditsOverlap):
        reply.overlaps = refusal.files
    return encoded(reply)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def answer_type(command: Command[Any]) -> Any:
    """The R of `Command[R]`."""
    return get_args(type(command).__orig_bases__[0])[0]  # type: ignore[attr-defined]


@cache
def command_decoder(*shapes: type[Command[Any]]) -> Callable[[Raw], Command[Any]]:
    return msgspec.json.Decoder(reduce(or_, shapes)).decode
