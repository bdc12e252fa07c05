"""The queue's decisions, simulated."""

import random

import pytest

from legion_core.merging.schedule import ROUNDS, Schedule


class Simulation:
    """An MR is bad if `clashes` holds a set of MRs, it among them, that would all be on the target."""

    def __init__(self, count, clashes):
        self.schedule = Schedule()
        self.clashes = clashes
        self.waiting = set()
        self.target = []
        self.blamed = []
        self.turns = 0
        for key in range(count):
            self.join(key)

    def join(self, key):
        self.waiting.add(key)
        self.schedule.join(key)

    def leave(self, key):
        self.waiting.remove(key)
        self.schedule.leave(key)

    def passes(self, keys):
        together = {*self.target, *keys}
        return not any(clash <= together for clash in self.clashes)

    def take(self, turn, flakes=False):
        self.turns += 1
        assert turn.keys
        assert set(turn.keys) <= self.waiting
        if self.passes(turn.keys) and (turn.retry or not flakes):
            for key in turn.keys:
                self.target.append(key)
                self.waiting.remove(key)
                self.schedule.landed(key)
        elif (culprit := self.schedule.failed(turn.keys)) is not None:
            assert not self.passes([culprit])
            self.blamed.append(culprit)
            self.leave(culprit)

    def finish(self):
        while turn := self.schedule.next_turn():
            self.take(turn)
        assert not self.waiting
        return self


def test_good_ones_take_one_turn():
    assert Simulation(60, []).finish().turns == 1


@pytest.mark.parametrize("bad", [0, 17, 39])
def test_one_bad_one_is_found_by_halving(bad):
    simulation = Simulation(40, [{bad}]).finish()
    assert simulation.blamed == [bad]
    assert simulation.target == [key for key in range(40) if key != bad]
    assert simulation.turns <= 9


@pytest.mark.parametrize("every", [1, 2, 3, 10])
def test_turns_grow_in_line_with_the_number_of_mrs_however_many_are_bad(every):
    assert Simulation(200, [{key} for key in range(0, 200, every)]).finish().turns <= 500


def test_a_target_that_keeps_moving_is_given_up_on():
    schedule = Simulation(2, []).schedule
    assert [schedule.moved((0, 1)) for _ in range(ROUNDS)] == [[]] * (ROUNDS - 1) + [[0, 1]]


def test_whatever_happens_each_leaves_once_and_only_a_culprit_is_blamed():
    for seed in range(300):
        chance = random.Random(seed)
        clashes = [set(chance.sample(range(30), chance.randint(1, 3))) for _ in range(chance.randint(0, 8))]
        simulation = Simulation(10, clashes)
        later = list(range(10, 30))
        gone = []
        while turn := simulation.schedule.next_turn():
            event = chance.choice(["join", "withdraw", "conflict", "move", "kill", "flake", "check", "check"])
            if event == "join" and later:
                simulation.join(later.pop())  # while the turn is being tried
                simulation.take(turn)
            elif event == "withdraw":
                gone.append(chance.choice(sorted(simulation.waiting)))
                simulation.leave(gone[-1])
            elif event == "conflict" and len(turn.keys) > 1:
                simulation.schedule.conflicted(chance.choice(turn.keys))
            elif event == "move":
                for key in simulation.schedule.moved(turn.keys):
                    gone.append(key)
                    simulation.leave(key)
            elif event == "kill":
                simulation.schedule = Schedule()
                for key in sorted(simulation.waiting):
                    simulation.join(key)
            else:
                simulation.take(turn, flakes=event == "flake")
            assert simulation.passes([])
            assert simulation.turns < 200
        assert sorted(simulation.target + simulation.blamed + gone + later) == list(range(30))
