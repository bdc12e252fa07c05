"""Comments on a merge request's lines, and their author's answers."""

from msgspec import Struct

from legion_core.protocol.records import Record

LONGEST_COMMENT = 20_000  # characters


class Place(Struct, frozen=True, omit_defaults=True):
    """Lines of a file, counted from 1. With none, the whole file."""

    path: str
    first: int = 0
    last: int = 0
    is_removed: bool = False  # they are numbered as they were before the change

    def __str__(self) -> str:
        if not self.first:
            return self.path
        lines = f"{self.first}-{self.last}" if self.last > self.first else str(self.first)
        return f"{self.path}:{lines}{' (removed)' if self.is_removed else ''}"


class Cut(Struct, frozen=True):
    """Changed lines of a file, by their numbers. With none, the whole file."""

    path: str
    added: tuple[int, ...] = ()
    removed: tuple[int, ...] = ()


class Comment(Record, tag="comment", kw_only=True):
    """It is a draft until the work is sent back with it."""

    key: int
    mr: int
    text: str
    place: Place | None = None  # None: it is about the whole change
    commit: str = ""  # in which `place` is counted. Both follow the diff as it changes.
    quote: str = ""  # the lines, as they were when it was written
    is_outdated: bool = False  # those lines have changed since
    by: str = ""  # a name on a forge; empty for the user
    is_sent: bool = False
    sent_as: int = 0  # in its merge request, where deleted drafts and other requests' comments leave no gaps
    was_asked_twice: bool = False
    answer: str = ""
    pull: str = ""  # the address of the pull request on which a person wrote it
    is_posted: bool = False  # its answer, there
    typing: str = ""  # what the user has typed since, and not saved. Until they first save, there is no `text`
    token: str = ""  # by which their app knows it before it has heard the key

    @property
    def number(self) -> int:
        """By which it is answered."""
        return self.sent_as or self.key


def saved(comments: list[Comment]) -> list[Comment]:
    return [comment for comment in comments if comment.text]


def unposted(comments: list[Comment]) -> list[Comment]:
    """Those from a forge whose answers are only here."""
    return [comment for comment in comments if comment.pull and comment.answer and not comment.is_posted]


def drafts(comments: list[Comment]) -> list[Comment]:
    return [comment for comment in saved(comments) if not comment.is_sent]


def comment_text(comment: Comment) -> str:
    """For the shell and for a model. Quoted lines are marked, so that none can pass for a comment."""
    who = f", by {comment.by}" if comment.by else ""
    name = f"Comment {comment.number}" if comment.is_sent or comment.sent_as else "Unsent comment"
    lines = [f"{name}, on {comment.place or 'the whole change'}{who}:"]
    lines += [f"  | {line}" for line in comment.quote.splitlines()]
    lines += [f"  > {line}" if comment.by else f"  {line}" for line in comment.text.splitlines()]
    if comment.answer:
        lines.append(f"  Answer: {comment.answer}")
    return "\n".join(lines)
