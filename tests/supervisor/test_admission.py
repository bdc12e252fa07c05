from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from legion_core.supervisor.admission import Admission, Limits, Ticket


def test_the_queue_is_in_order_but_skips_a_full_parent():
    admission = Admission(Limits(active=3, children=1))
    for key, parent in enumerate([0, 0, 7, 8, 9], 1):
        admission.enqueue(key, Ticket(parent))
    assert admission.admit() == [1, 3, 4]
    admission.leave(1)
    assert admission.admit() == [2]


def test_a_node_that_waited_goes_ahead_of_new_launches():
    admission, ticket = Admission(Limits(active=1, children=8)), Ticket(0)
    for key in (1, 2, 3):
        admission.enqueue(key, ticket)
    assert admission.admit() == [1]
    admission.release(1)
    assert admission.admit() == [2]
    admission.rejoin(1, ticket)
    admission.leave(2)
    assert admission.admit() == [1]


class Tree(RuleBasedStateMachine):
    """Nodes launch, wait, wake, end and are stopped in any order, under any limits."""

    @initialize(limits=st.builds(Limits, *[st.integers(1, 3)] * 2, *[st.none() | st.integers(1, 2)] * 2))
    def begin(self, limits):
        self.limits, self.admission = limits, Admission(limits)
        self.tickets, self.state = {}, {}

    def those(self, *states):
        return [key for key, state in self.state.items() if state in states]

    def children(self, parent):
        return [key for key, ticket in self.tickets.items() if ticket.parent == parent and self.state[key] != "ended"]

    def admit(self):
        for key in self.admission.admit():
            assert self.state[key] in ("queued", "returning")
            self.state[key] = "running"

    def end(self, key):
        for child in self.children(key):
            self.end(child)
        self.state[key] = "ended"
        self.admission.leave(key)

    @rule(data=st.data(), exempt=st.booleans(), inprocess=st.booleans())
    def launch(self, data, exempt, inprocess):
        key = len(self.tickets) + 1
        self.tickets[key] = Ticket(data.draw(st.sampled_from([0, *self.those("running")])), exempt, inprocess)
        self.state[key] = "queued"
        self.admission.enqueue(key, self.tickets[key])
        self.admit()

    @precondition(lambda self: self.those("running", "returning"))
    @rule(data=st.data())
    def wait(self, data):
        key = data.draw(st.sampled_from(self.those("running", "returning")))
        self.state[key] = "waiting"
        self.admission.release(key)
        self.admit()

    @precondition(lambda self: self.those("waiting"))
    @rule(data=st.data())
    def wake(self, data):
        key = data.draw(st.sampled_from(self.those("waiting")))
        self.state[key] = "returning"
        self.admission.rejoin(key, self.tickets[key])
        self.admit()

    @precondition(lambda self: self.state)
    @rule(data=st.data())
    def stop(self, data):
        self.end(data.draw(st.sampled_from(list(self.state))))
        self.admit()

    @invariant()
    def no_limit_is_passed_and_no_slot_leaks(self):
        running, limits = self.those("running"), self.limits
        assert self.admission.active == set(running)
        assert len(running) <= limits.active
        assert sum(self.tickets[key].inprocess for key in running) <= (limits.inprocess_active or limits.active)
        for parent in (0, *self.tickets):
            counted = [self.tickets[k] for k in self.children(parent) if self.state[k] != "queued"]
            counted = [ticket for ticket in counted if not ticket.exempt]
            assert len(counted) <= limits.children
            assert sum(ticket.inprocess for ticket in counted) <= (limits.inprocess_children or limits.children)

    def teardown(self):
        """If each node now just waits for its children and ends, all of them do end."""
        for _ in range(4 * len(self.state)):
            for key in self.those("running", "waiting"):
                if self.children(key):
                    self.state[key] = "waiting"
                    self.admission.release(key)
                elif self.state[key] == "waiting":
                    self.state[key] = "returning"
                    self.admission.rejoin(key, self.tickets[key])
                else:
                    self.end(key)
                self.admit()
        assert set(self.state.values()) <= {"ended"}


TestTree = Tree.TestCase
TestTree.settings = settings(max_examples=80, stateful_step_count=40, derandomize=True, deadline=None, database=None)
