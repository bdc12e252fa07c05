import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.protocol.events import Spent
from legion_tui.lines import plain, width_of
from legion_tui.palette import Palette
from legion_tui.theme import load_theme
from legion_tui.widgets.chart_plot import GUTTER, Figure, draw_figure
from legion_tui.widgets.chart_series import Buckets, stack, step_for

times = st.floats(-50, 500)


def test_a_reply_is_spread_over_the_time_it_streamed():
    assert Buckets(100, 10, 5).rates([Spent(1, 105, 125, 200)], 5) == [5, 10, 5, 0, 0]


def test_a_reply_that_came_at_once_counts_as_a_second():
    assert max(Buckets(0, 0.25, 40).rates([Spent(1, 5, 5, 80)], 40)) == 80


def test_estimates_count_once_and_the_column_in_progress_is_left_empty():
    buckets = Buckets(0, 10, 3)
    assert buckets.rates([Spent(1, 0, 15, 150)], 1) == [10, 0, 0]
    assert buckets.rates([], 3) == [0, 0, 0]


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(times, times, st.integers(0, 9000)), max_size=20), st.floats(0.25, 60))
def test_no_token_is_lost_whatever_the_clock_did(replies, step):
    rates = Buckets(0, step, 30).rates([Spent(1, *reply) for reply in replies], 30)
    assert sum(rates) * step == pytest.approx(sum(output for *_, output in replies), abs=2)


def test_the_run_fills_most_of_the_chart_and_the_scale_seldom_changes():
    steps = {seconds: step_for(seconds, 60) for seconds in range(15, 86400, 7)}
    assert all(0.79 <= seconds / (step * 60) <= 1 for seconds, step in steps.items())
    assert len(set(steps.values())) < 45


def test_bands_stack_in_eighths_of_a_cell():
    assert stack([12, 10], 32, 4) == [(8, 0, None), (4, 0, 1), (6, 1, None), (0, None, None)]
    assert stack([0, 0.01], 32, 1) == [(1, 1, None)]


@pytest.mark.parametrize("theme", ["dark", "16-colour"])
@pytest.mark.parametrize(("at", "width"), [(0, 30), (29, 30), (250, 300)])
def test_the_marker_is_over_the_peak(theme, at, width):
    rates = [90.0 if column == at else 10.0 for column in range(width)]
    rows = draw_figure(Figure({"worker": rates, "scout": [5.0] * width}, None, 2, 9, Palette(load_theme(theme))))
    (marked,) = (plain(row) for row in rows if "peak 95" in plain(row))
    assert marked.index("▾") == GUTTER + at
    assert [width_of(row) for row in rows] == [GUTTER + width] * 9
