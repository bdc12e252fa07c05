"""The full view, the tree and the budget, by keyboard and mouse."""

import gc
import random
import weakref

import pytest
from msgspec.structs import replace
from textual import events

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from legion_core.protocol.errors import Refusal
from legion_tui.state.tmux import split_for
from legion_tui.tree import chart
from legion_tui.tree.chart_tally import Tally
from legion_tui.tree.screen import shape_of
from snapshots.conftest import pinned  # noqa: F401
from snapshots.recorder import START, Recording
from snapshots.recordings import busy, empty, seeded
from snapshots.stage import drawn, perform, place_of, sees, shown, staged, until
from tests.tui.keys import click, press


def test_the_layout_follows_the_size():
    sizes = [(140, 20), (139, 45), (80, 24), (79, 24), (99, 60), (100, 60)]
    assert [shape_of(*size) for size in sizes] == ["wide", "stacked", "stacked", "portrait", "portrait", "stacked"]


async def test_the_cursor_starts_on_the_first_live_child_and_moves():
    async with staged(busy(), "f2") as pilot:
        names = [pilot.app.screen.agent().name]
        for key in ("j", "down", "right", "left", "pagedown", "k", "home", "up"):
            await press(pilot, key)
            names.append(pilot.app.screen.agent().name)
        assert names == ["export", "api", "formats", "csv", "formats", "tests", "json", "root", "reviewer-0"]


async def test_select_open_stop_and_leave():
    async with staged(busy(), "f2", "tab", "tab", "tab", "j", "enter") as pilot:
        app, page = pilot.app, pilot.app.screen
        await sees(pilot, "⠒⠒ api", "tokens", "share")
        await press(pilot, "o")
        await sees(pilot, "The query loads every order")
        await press(pilot, "escape", "x", "n", "x")
        assert "Stop api?" in shown(app)
        assert not app.fake.sent_of(cmd.Stop)
        await press(pilot, "y", "escape")
        assert app.fake.sent_of(cmd.Stop) == [cmd.Stop(6)]
        assert app.screen is page
        await until(pilot, lambda: "share" not in shown(app))
        await press(pilot, "escape")
        assert app.screen is app.home


async def test_a_click_selects_a_star():
    async with staged(busy(), "f2") as pilot:
        galaxy = pilot.app.screen.galaxy
        key = next(key for key, node in pilot.app.view.nodes.items() if node.name == "csv")
        x, y = galaxy.picture.at[key]
        await pilot.click(galaxy, (x + 2, y + 1))
        assert galaxy.selected == key


async def test_the_history_follows_the_end_until_scrolled():
    async with staged(busy(), "f2", "shift+tab", "up") as pilot:
        app = pilot.app
        app.fake.push(ev.Logged(app.now(), 0, "task", "BRAND-NEW"))
        await sees(pilot, "2 newer")
        await press(pilot, "end")
        app.fake.push(ev.Logged(app.now(), 0, "task", "NEWER-STILL"))
        await sees(pilot, "BRAND-NEW", "NEWER-STILL")
        app.post_message(events.MouseScrollUp(None, *place_of(app, "BRAND-NEW"), 0, 0, 0, False, False, False))
        await sees(pilot, "3 newer")


async def test_a_selection_brings_its_history_into_view_and_a_click_there_selects():
    async with staged(busy(), "f2", "k", "enter") as pilot:
        page = pilot.app.screen
        await sees(pilot, "newer", "Orders hang off Account")
        await perform(pilot, "escape")
        assert "newer" not in shown(pilot.app)
        await click(pilot, "writers.dump")
        assert page.agent().name == "formats"
        await sees(pilot, "formats  0 tok/s")


async def test_a_long_run_is_added_up_once_and_keys_work_meanwhile(monkeypatch):
    recording, keys_seen, count = busy(), [], Tally.count
    recording.timeline += [(0, ev.Spent(1, START, START + 99, 1000))] * 30_000

    def spy(tally, nodes):
        keys_seen.append(page().zoomed)
        if len(keys_seen) == 2:
            assert "Adding up" in str(page().chart.rows)
            app.post_message(events.Key("z", "z"))
        return count(tally, nodes)

    monkeypatch.setattr(Tally, "count", spy)
    monkeypatch.setattr("legion_tui.app.LONG_RUN", 10**6)  # so that all is left for the chart to add up
    async with staged(recording) as pilot:
        app, page = pilot.app, lambda: pilot.app.screen
        await perform(pilot, "f2")
        assert keys_seen[14]
        await perform(pilot, "escape")
        keys_seen[:] = [None] * 2
        await perform(pilot, "f2")
        assert "total 30M" in shown(app)
        assert len(keys_seen) < 10


async def test_a_page_that_was_resized_under_another_is_right_on_return():
    async with staged(busy(), "/legion --tree", "o") as pilot:
        await pilot.resize_terminal(40, 24)
        await perform(pilot, "escape")
        (row,) = (row for row in shown(pilot.app).split("\n") if "reviewer-0" in row)
        assert row.split() == ["│", "╰──", "reviewer-0", "✓", "done", "│"]


async def test_the_tree_folds_at_a_click_on_its_mark_and_times_a_waiting_lead():
    async with staged(busy(), "/legion --tree", size=(130, 30)) as pilot:
        assert " 8m " in next(row for row in shown(pilot.app).split("\n") if "▾ export" in row)
        await click(pilot, "▾ formats")
        await sees(pilot, "formats +2")


async def test_a_closed_page_leaves_no_rows_behind():
    async with staged(busy(), "f2") as pilot:
        caches = [weakref.ref(widget._styles_cache) for widget in (pilot.app.screen, pilot.app.screen.galaxy)]
        await perform(pilot, "escape")
        await until(pilot, lambda: gc.collect() >= 0 and not any(cache() for cache in caches))


def test_a_pane_opens_where_there_is_room():
    sizes = ((200, 50), (121, 60), (100, 50), (80, 24), (110, 20))
    assert [split_for(*size) for size in sizes] == ["-h", "-h", "-v", "-v", "-h"]


async def test_the_chart_is_drawn_only_when_it_shows_and_has_changed(monkeypatch):
    drawn, draw = [], chart.draw_figure
    monkeypatch.setattr(chart, "draw_figure", lambda *parts: drawn.append(parts) or draw(*parts))
    async with staged(busy(), "f2", "j", size=(60, 16)) as pilot:
        assert "peak" in shown(pilot.app)
        assert not drawn
        await perform(pilot, "tab", "j", "j")
        pilot.app.changed()
        assert len(drawn) == 1
        pilot.app.fake.push(ev.Spent(2, pilot.app.now() - 90, pilot.app.now() - 60, 90_000))
        await until(pilot, lambda: len(drawn) == 2)


async def test_the_first_child_to_arrive_gets_the_cursor_and_the_stars_come_to_rest():
    async with staged(empty(), "f2") as pilot:
        app, galaxy = pilot.app, pilot.app.screen.galaxy
        app.animation_level = "full"
        for node in list(seeded(4).nodes.values())[1:]:
            app.fake.push(node)
            await sees(pilot, node.name)
        assert galaxy.cursor == 1
        await until(pilot, lambda: galaxy.picture and not galaxy.gliding)
        assert len(set(galaxy.picture.at.values())) == 4


async def test_the_tree_folds_and_searches():
    async with staged(busy(), "/legion --tree", "enter") as pilot:
        app = pilot.app
        assert "export +3" in shown(app)
        assert "csv" not in shown(app)
        await press(pilot, "slash", *"RFC", "enter")
        assert app.screen.agent().name == "csv"
        assert "formats" in shown(app)
        assert "limits  " not in shown(app).split("Agents")[1]
        await press(pilot, "slash", "z")
        assert "No agent matches" in shown(app)
        await press(pilot, "escape", "pagedown")
        assert app.screen.agent().name == "reviewer-0"
        await pilot.click(app.screen.pane, (10, 5))
        await sees(pilot, "The query loads every order")


async def test_the_budget_sums_subtrees_and_sets_the_cap():
    recording = busy()
    squad = sum(node.cost for node in recording.nodes.values() if node.id.startswith("root.export"))
    async with staged(recording, "/budget", "c", "enter") as pilot:
        app = pilot.app
        assert f"${squad:.2f} " in next(row for row in shown(app).split("\n") if "▾ export" in row)
        app.fake.answers[cmd.Prompt] = Refusal("FORBIDDEN", "Only the user sets the cap.")
        await press(pilot, "c", "7", "5", "enter")
        await sees(pilot, "Only the user sets the cap.")
        assert app.fake.sent_of(cmd.Prompt) == [cmd.Prompt("/budget 75")]
        app.fake.push(replace(app.view.session, max_cost=1))
        await sees(pilot, "The cap is reached")


async def test_an_unknown_price_is_not_shown_as_free():
    async with staged(empty(), "/budget") as pilot:
        pilot.app.fake.push(replace(pilot.app.view.nodes[0], tokens=5000, unpriced=5000))
        await sees(pilot, "5.0k tokens have no known price")
        assert "$0.00" not in shown(pilot.app)


NASTY = "[/b][@click=app.quit]\x1b]2;X\x07\x1b[2J价格🧱e\u0301\u202e\r\n\t"


def nasty():
    r, text = Recording(NASTY), NASTY + "W" * 2_000_000
    lead = r.launch(1, 0, NASTY, NASTY, text)
    child = r.launch(2, lead, "价格" * 40, "worker", text)
    r.work(lead, 1, 90)
    r.doing(3, lead, text)
    r.log(4, child, "mail", text, lead)
    r.end(5, child, text, "failed")
    line = text.replace("\n", "")
    patch = f"diff --git a/{line[:900]} b/{line[:900]}\n@@ -5 +5 @@ {line}\n-{line}\n+{line[:60]}\n+{line[:300]}\n"
    r.open_mr(6, lead, f"root.{NASTY}", text, patch, text, text, text, detail=text, target=NASTY, url=NASTY)
    return r.finish(99)


@pytest.mark.parametrize("command", ["/legion", "/legion --tree", "/budget", "/mr", f"/diff {NASTY}"], ids=range(5))
async def test_any_text_key_and_size(command, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1") if len(command) % 2 == 0 else None
    choose = random.Random(command).choice
    keys = ["tab", "tab", "enter", "j", "end", "home", "left", "right", "pagedown", "z", "n", "space"]
    async with staged(nasty(), command) as pilot:
        assert "[/b][@click" in shown(pilot.app)
        for size in ((60, 16), (1, 1), (20, 5), (9, 40), (200, 3), (150, 45)):
            await pilot.resize_terminal(*size)
            for key in (choose(keys) for _ in range(6)):
                await pilot.app._check_bindings(key)  # the pilot waits too long after each key for this many
            await drawn(pilot)
            assert not set(shown(pilot.app)) & set("\x1b\x07\r\t\u202e")
            assert {strip.cell_length for strip in pilot.app.screen._compositor.render_strips()} == {size[0]}


async def test_a_role_that_has_just_begun_has_its_true_share():
    r = Recording()
    scout = r.launch(5990, 0, "eyes", "scout", "Look")
    r.emit(5990, ev.Spent(0, START, START + 5990, 3000))
    r.emit(6000, ev.Spent(scout, START + 5995, START + 6000, 1000))
    async with staged(r.finish(6000), "f2") as pilot:
        assert "root 75%  ■ scout 25%" in shown(pilot.app)


@pytest.mark.parametrize(("status", "rate"), [("waiting", 50), ("paused", 0)])
async def test_every_screen_gives_the_same_rate_and_none_keeps_an_old_one(status, rate):
    r = Recording()
    r.change(100, r.launch(1, 0, "eyes", "scout", "Look"), status=status)
    r.emit(100, ev.Spent(1, START + 50, START + 100, 3000))
    async with staged(r.finish(100)) as pilot:
        for step, words in (("end", f" {rate} tok/s"), ("f2", f"rate {rate} "), ("/legion --tree", f" {rate} tok/s")):
            await perform(pilot, step)
            assert words in shown(pilot.app)


async def test_the_strips_clocks_after_a_night_and_before_a_task_begins():
    r = Recording()
    r.change(45_000, r.launch(0, 0, "eyes", "scout", "Look"), status="queued", started=None, active=START + 45_000)
    async with staged(r.finish(45_000)) as pilot:
        assert " 0s / 12h30m · " in shown(pilot.app)


async def test_the_history_says_why_the_tree_paused():
    r = Recording()
    r.log(1, 0, "pause", "cost")
    async with staged(r.finish(2), "f2") as pilot:
        assert "paused at the cost cap" in shown(pilot.app)
