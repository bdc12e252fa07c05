"""Which merge requests to try together next, and who is to blame when they fail. A pure state machine."""

from itertools import takewhile

from msgspec import Struct

ROUNDS = 10  # of starting again because the target moved


class Turn(Struct, frozen=True):
    """A batch to put on the target, check and land."""

    keys: tuple[int, ...]
    retry: bool  # a failure gets a second try. Not so for half of a batch that has failed twice already.


class Schedule:
    """The MRs that wait for one target. Take a `next_turn`, try it, and report how that went.

    All go together at first. After a failure the first half goes, and so on, until one fails alone: no other is blamed.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, int] = {}  # in order, each with how often the target has moved under it
        self._alone: set[int] = set()
        self._suspects: list[int] = []  # the first in line, if they are known to fail together
        self._joined = 0  # since the line was last empty, like `_culprits`
        self._culprits = 0

    def join(self, key: int) -> None:
        if not self._waiting:
            self._joined = 0
            self._culprits = 0
        self._waiting[key] = 0
        self._joined += 1

    def next_turn(self) -> Turn | None:
        if self._suspects:
            half = self._suspects[: max(1, len(self._suspects) // 2)]
            return Turn(tuple(half), retry=len(half) == 1)
        if not self._waiting:
            return None
        together = tuple(takewhile(lambda key: key not in self._alone, self._waiting))
        # No more than hold one culprit on average, so that many bad MRs cost no more than a few runs each.
        most = max(1, self._joined // max(1, self._culprits))
        return Turn(together[:most] or (next(iter(self._waiting)),), retry=True)

    def landed(self, key: int) -> None:
        if key in self._suspects:
            self._suspects.remove(key)
        self.leave(key)

    def failed(self, keys: tuple[int, ...]) -> int | None:
        """Returns the culprit, once it is known. That one must then `leave`."""
        if len(keys) > 1:
            self._suspects = [key for key in keys if key in self._waiting]
            return None
        self._culprits += 1
        return keys[0]

    def conflicted(self, key: int) -> None:
        """It goes last and alone, so that no other waits for its mediator."""
        self._clear(key)
        self._waiting[key] = self._waiting.pop(key)
        self._alone.add(key)

    def moved(self, keys: tuple[int, ...]) -> list[int]:
        """The target moved before these could land. Returns those that have had their last try, and must `leave`."""
        for key in keys:
            self._waiting[key] += 1
        return [key for key in keys if self._waiting[key] >= ROUNDS]

    def leave(self, key: int) -> None:
        """It is refused, or no longer wanted."""
        self._clear(key)
        self._alone.discard(key)
        del self._waiting[key]

    def _clear(self, key: int) -> None:
        """The other suspects may well pass without this one."""
        if key in self._suspects:
            self._suspects = []
