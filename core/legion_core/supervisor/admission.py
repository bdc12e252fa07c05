"""Who may run now. Pure bookkeeping: the supervisor acts on what it decides.

A slot is held only while a node works, and a working node never waits for another, so no mix of limits can deadlock.
"""

from collections import Counter, OrderedDict
from itertools import count

from msgspec import Struct

from legion_core.config.settings import SubagentSettings


class Limits(Struct, frozen=True):
    active: int
    children: int
    inprocess_active: int | None = None
    inprocess_children: int | None = None

    @classmethod
    def of(cls, settings: SubagentSettings) -> "Limits":
        # A limit of 0 refuses launches, but nodes from before it was set must still be able to finish.
        active = max(settings.legion.max_active_nodes, 1)
        children = max(settings.legion.max_children_per_node, 1)
        inprocess = settings.inprocess
        return cls(active, children, inprocess.max_active or None, inprocess.max_children_per_node or None)


class Ticket(Struct, frozen=True, gc=False):
    parent: int
    exempt: bool = False  # from its parent's limit
    inprocess: bool = False
    children: int | None = None  # its parent's own limit, if it has one


class Admission:
    """The slots in which nodes run, and the queue of those that wait for one."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.active: set[int] = set()
        self._tickets: dict[int, Ticket] = {}
        self._started: set[int] = set()
        self._children: Counter[tuple[int, bool]] = Counter()  # started, by parent and by whether in-process
        self._inprocess_active = 0
        # Equal tickets are blocked together, so only the head of each lane is ever looked at.
        self._lanes: dict[Ticket, OrderedDict[int, int]] = {}
        self._returning: dict[bool, OrderedDict[int, int]] = {False: OrderedDict(), True: OrderedDict()}
        self._arrivals = count()

    def enqueue(self, key: int, ticket: Ticket) -> None:
        self._tickets[key] = ticket
        self._lanes.setdefault(ticket, OrderedDict())[key] = next(self._arrivals)

    def rejoin(self, key: int, ticket: Ticket) -> None:
        """A node that has started wants a slot again. It goes ahead of new launches."""
        if key not in self.active:
            self._start(key, self._tickets.setdefault(key, ticket))
            self._returning[self._tickets[key].inprocess].setdefault(key, next(self._arrivals))

    def release(self, key: int) -> None:
        """It waits: it gives up its slot, or its claim to one, and stays its parent's started child."""
        if ticket := self._tickets.get(key):
            self._returning[ticket.inprocess].pop(key, None)
            if key in self.active:
                self.active.remove(key)
                self._inprocess_active -= ticket.inprocess

    def leave(self, key: int) -> None:
        self.release(key)
        if (ticket := self._tickets.pop(key, None)) is None:
            return
        if key in self._started:
            self._started.remove(key)
            self._children[ticket.parent, ticket.inprocess] -= not ticket.exempt
        else:
            self._leave_lane(key, ticket)

    def admit(self) -> list[int]:
        """Give out every slot that can be given, and say to whom."""
        admitted = []
        while len(self.active) < self.limits.active and (key := self._next()) is not None:
            ticket = self._tickets[key]
            if key in self._started:
                del self._returning[ticket.inprocess][key]
            else:
                self._leave_lane(key, ticket)
                self._start(key, ticket)
            self.active.add(key)
            self._inprocess_active += ticket.inprocess
            admitted.append(key)
        return admitted

    def _next(self) -> int | None:
        lanes = [lane for inprocess, lane in self._returning.items() if lane and self._has_slot(inprocess)]
        lanes = lanes or [lane for ticket, lane in self._lanes.items() if self._may_start(ticket)]
        heads = [next(iter(lane.items())) for lane in lanes]
        return min(heads, key=lambda head: head[1])[0] if heads else None

    def _has_slot(self, inprocess: bool) -> bool:
        limit = self.limits.inprocess_active
        return not inprocess or limit is None or self._inprocess_active < limit

    def _may_start(self, ticket: Ticket) -> bool:
        if not self._has_slot(ticket.inprocess):
            return False
        inside = self._children[ticket.parent, True]
        outside = self._children[ticket.parent, False]
        limit = self.limits.inprocess_children
        has_room = inside + outside < (ticket.children or self.limits.children)
        return ticket.exempt or (has_room and (not ticket.inprocess or limit is None or inside < limit))

    def _start(self, key: int, ticket: Ticket) -> None:
        if key not in self._started:
            self._started.add(key)
            self._children[ticket.parent, ticket.inprocess] += not ticket.exempt

    def _leave_lane(self, key: int, ticket: Ticket) -> None:
        del self._lanes[ticket][key]
        if not self._lanes[ticket]:
            del self._lanes[ticket]
