import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.board import schedule
from legion_core.board.settings import Dispatch, Swarm
from legion_core.protocol.board import Task
from legion_core.protocol.graph import DOT, layout


def task(key, minutes=1, *deps, **more):
    return Task(key=key, status="pending", estimated_minutes=minutes, deps=deps, **{"title": key} | more)


def test_a_diamond_is_drawn():
    drawn = layout({"d": ["b", "c"], "b": ["a"], "c": ["a"], "a": []})
    assert drawn.lines == ["●  ", "│  ", "├─●", "● │", "│ │", "●─╯"]
    assert list(drawn.spots) == ["a", "b", "c", "d"]


def deps_as_drawn(drawn, key):
    """Follows each joint on its row up to the dot where that rail begins."""
    at = {(spot.row, spot.column): key for key, spot in drawn.spots.items()}
    spot, found = drawn.spots[key], set()
    for column, cell in enumerate(drawn.lines[spot.row]):
        if cell in "├┤┼╰╯┴" or (cell == DOT and spot.row and drawn.lines[spot.row - 1][column] in "│├┤┼"):
            found.add(next(at[row, column] for row in range(spot.row - 1, -1, -1) if (row, column) in at))
    return found


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sets(st.integers(0, 20), max_size=4), max_size=20), st.integers(1, 30))
def test_the_drawing_shows_every_dep_and_no_other(wishes, widest):
    deps = {str(key): [str(dep) for dep in wanted if dep < key] for key, wanted in enumerate(wishes)}
    drawn = layout(deps, widest)
    assert drawn.width <= widest
    for key, spot in drawn.spots.items():
        assert drawn.lines[spot.row][spot.column] == DOT
        assert deps_as_drawn(drawn, key) | set(spot.undrawn) == set(deps[key])


def test_the_critical_path_and_the_wall_time():
    tasks = {t.key: t for t in (task("a", 2), task("b", 3), task("c", 4, "a"), task("d", 1, "b", "c"))}
    assert schedule.critical_path(tasks) == ["a", "c", "d"]
    assert schedule.wall_minutes(tasks, Swarm(ramp_first_run=False)) == 7
    assert schedule.wall_minutes(tasks, Swarm(max_workers=1)) == 10


def test_the_ramp_and_the_throttle():
    assert [schedule.cap(Swarm(3), finished) for finished in range(4)] == [1, 2, 3, 3]
    assert [schedule.cap(Swarm(most, False), 0, throttled=True) for most in (1, 5, 8)] == [1, 2, 4]


@pytest.mark.parametrize(
    ("given", "cluster", "short", "where", "why"),
    [
        (task("a", 60), False, True, "local", "no cluster"),
        (task("a", 4, files_touched=tuple("abcd")), True, False, "local", "short"),
        (task("a", title="Run the Benchmarks"), True, False, "cluster", "bench"),
        (task("a", 5), True, False, "cluster", "cloud_minutes_threshold"),
        (task("a", files_touched=tuple("abcde")), True, False, "cluster", "local_file_threshold"),
        (task("a"), True, True, "cluster", "memory"),
    ],
)
def test_routing(given, cluster, short, where, why):
    routed = schedule.route(given, Dispatch(always_cloud_patterns=("bench(mark)?",)), cluster, short)
    assert routed[0] == where
    assert why in routed[1]
