"""The input at the foot of the home screen, with its completions."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from rich.segment import Segment
from textual import events
from textual.geometry import Offset

from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.mentions import mention_of
from legion_core.protocol.messages import UserMessage, text_of
from legion_core.protocol.records import ROOT
from legion_tui.input.completion import Completion, complete, list_files, mention
from legion_tui.input.draft import Draft
from legion_tui.render.fuzzy import Finder
from legion_tui.render.lines import Line, box, hang, key_hints, space, width_of
from legion_tui.render.menu import menu, window
from legion_tui.render.text import clip, duration, one_line
from legion_tui.state.status import composing, root_is_busy
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.keys import NEWLINES, typed_by
from legion_tui.widgets.page import Page, confirmation

SPIN = 0.125  # seconds a frame
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_LONGEST_SHOWN = 20_000  # characters, past which laying the draft out would delay each key
_COMPLETED = re.compile(r"@\S+\.\w+ \Z")


class PromptBox(Canvas):
    """The framed input: the draft, the menu above it, and on its edges what the root is doing and the keys."""

    FITS = True

    def __init__(self, submit: Callable[[str], object], invitation: Callable[[], str]) -> None:
        super().__init__()
        self.draft = Draft()
        self._submit = submit
        self._invitation = invitation
        self.completion: Completion | None = None
        self.busy_since: float | None = None
        self._chosen: int | None = None  # None until the user moves in the menu
        self._sent: list[tuple[float, str]] = []
        self._earlier: list[str] | None = None  # from other sessions; read when ↑ is first pressed
        self._files = Finder([])
        self._mentioning = False
        self._offered = range(0)  # the completions that show

    def take_key(self, event: events.Key | events.Paste) -> bool:
        """Whether the input used it."""
        if isinstance(event, events.Paste):
            self._paste(event.text)
        elif event.key == "ctrl+v":
            self.app.spawn(self._paste_clipboard)
        elif event.key in ("ctrl+c", "ctrl+x") and self.draft.selection:
            self._copy(cut=event.key == "ctrl+x")
        elif self._steer_menu(event.key) or self._move(event.key):
            self.redraw()
            return True
        elif event.key == "enter":
            self._enter()
        elif event.key in NEWLINES:
            self.draft.insert("\n")
        elif event.character == ":" and _COMPLETED.search(self.draft.text[: self.draft.cursor][-500:]):
            self.draft.replace(self.draft.cursor - 1, self.draft.cursor, ":")  # lines follow a file with no space
        elif not self.draft.press(event.key, typed_by(event)):
            return False
        self._complete()
        return True

    @property
    def _cwd(self) -> str:
        return self.view.session.cwd if self.view.session else self.app.options.cwd

    def _paste(self, text: str) -> None:
        from legion_tui.input.images import pasted_images

        is_message = not self.draft.text.startswith("!") and not self.draft.text[: self.draft.cursor].endswith("@")
        paths = pasted_images(text, self._cwd) if is_message else []
        for path in paths:
            self.draft.separate(mention_of(path))
        if not paths:
            self.draft.receive(text)

    async def _paste_clipboard(self) -> None:
        from legion_tui.input.images import clipboard_images

        try:
            for path in await asyncio.to_thread(clipboard_images):
                self.draft.separate(mention_of(path))
        except Refusal as refusal:
            self.app.say(refusal.message)
        self._complete()

    def _copy(self, cut: bool) -> None:
        draft = self.draft
        text = draft.expanded(draft.text[draft.selection.start : draft.selection.stop])
        self.app.copy_to_clipboard(text)
        self.app.say(f"{'Cut' if cut else 'Copied'} {plural(len(text), 'character')}.")
        if cut:
            draft.press("delete")
        draft.move(draft.cursor)

    def edit(self) -> None:
        """In the user's editor, where a paste shows whole."""
        from legion_tui.widgets.editor import edit_text, editor

        text = edit_text(self.app, self.draft.expanded(self.draft.text))
        if text is None:
            self.app.say(f"`{editor()}` failed or gave up, so the message is as it was.")
        else:
            self.put(text)
            self.completion = None

    def put(self, text: str) -> None:
        """In the place of what is there, which undo brings back."""
        self.draft.press("alt+a")
        if len(text) > _LONGEST_SHOWN:
            self.draft.paste(text)
        else:
            self.draft.insert(text)
        self._complete()

    def clear(self) -> None:
        """The text stays in the history."""
        self.take()
        self._complete()

    def offer(self, text: str) -> None:
        """Puts text in the input, unless the user has begun something else."""
        if not self.draft.text:
            self.put(text)
            self.completion = None
            self.redraw()

    def remember(self, line: str) -> None:
        if line:
            self._sent.append((self.app.now(), line))

    def take(self) -> str:
        """Empties the input. All that was written goes into the history."""
        *aside, line = self.draft.take()
        for text in (*aside, line):
            self.remember(text)
        return line

    def _history(self) -> list[str]:
        """What was typed here, after what this session and the project's others had been told; the latest last."""
        talk = self.view.conversations.get(ROOT)
        told = [(m.timestamp / 1000, text_of(m)) for m in (talk.messages if talk else ()) if isinstance(m, UserMessage)]
        told += [(note.at, note.asked) for note in (talk.notes if talk else ()) if note.asked]
        lines = [*(self._earlier or ()), *(line for _, line in sorted(told + self._sent, key=lambda said: said[0]))]
        return list(dict.fromkeys(reversed(lines)))[::-1]

    async def _look_back(self, again: bool, typed: str) -> None:
        """`again`: the key found nothing, so it is tried once more unless the user has typed on."""
        await self.whole_history()
        if again and self.draft.text == typed:
            self.draft.recall(self._history(), 1)
            self.redraw()

    async def whole_history(self) -> list[str]:
        def read() -> list[str]:
            from legion_tui.state.recall import said_before

            return said_before(cwd)

        cwd = self.app.options.cwd
        self._earlier = self._earlier or await asyncio.to_thread(read)
        return self._history()

    def _move(self, key: str) -> bool:
        if key in ("shift+up", "shift+down"):  # where there is no row to select, it scrolls the transcript
            return self.draft.move_row(-1 if key == "shift+up" else 1, self._text_width, selecting=True)
        if key not in ("up", "down"):
            return False
        step = -1 if key == "up" else 1
        if not self.draft.move_row(step, self._text_width):
            self.draft.recall(self._history(), -step)
            if self._earlier is None and key == "up":
                self._earlier = []
                self.app.spawn(partial(self._look_back, not self.draft.recalling, self.draft.text))
        return True

    def _enter(self) -> None:
        if self.draft.text[: self.draft.cursor].endswith("\\"):
            self.draft.replace(self.draft.cursor - 1, self.draft.cursor, "\n")
        elif line := self.take():
            self._submit(line)

    def _steer_menu(self, key: str) -> bool:
        if not (completion := self.completion):
            return False
        if key in ("up", "down", "shift+tab"):
            self._chosen = ((self._chosen or 0) + (1 if key == "down" else -1)) % len(completion.items)
        elif key == "escape":
            self.completion = None
        elif key == "tab" or (key == "enter" and self._enter_completes(completion)):
            self._accept(completion, self._chosen or 0, run=key == "enter")
        else:
            return False
        return True

    def _accept(self, completion: Completion, index: int, run: bool) -> None:
        """`run`: a command that needs no argument is sent too."""
        item = completion.items[index]
        goes_deeper = item.value.endswith("/") and not run  # a folder, in which Tab goes on to a file
        self.draft.replace(completion.start, self.draft.cursor, item.value if goes_deeper else f"{item.value} ")
        if run and item.value.startswith("/") and not item.needs_argument:
            self._enter()
        self._complete()

    def on_click(self, event: events.Click) -> None:
        if self.completion and 0 <= event.y - 1 < len(self._offered):
            self._accept(self.completion, self._offered[event.y - 1], run=False)

    def _point_at(self, event: events.MouseEvent, selecting: bool) -> None:
        row = event.y - 1 - (len(self._offered) + 1 if self._offered else 0)
        if event.button == 1 and 0 <= row < len(self.draft.showing):
            place = self.draft.place_at(self.draft.showing[row], max(0, event.x - 5), self._text_width)
            self.draft.move(place, selecting)
            self.completion = None
            self.redraw()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._point_at(event, selecting=False)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._point_at(event, selecting=True)

    def on_mouse_scroll_up(self) -> None:
        self._steer_menu("up")
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._steer_menu("down")
        self.redraw()

    def _enter_completes(self, completion: Completion) -> bool:
        """A line that is fully typed is sent. So is an argument: a guess could stop the wrong agent."""
        word = self.draft.text[completion.start : self.draft.cursor]
        whole = any(item.value in (word, f"{word}/") for item in completion.items)
        return self._chosen is not None or (word.startswith(("/", "@")) and not whole)

    def _complete(self) -> None:
        before = self.draft.text[: self.draft.cursor]
        was = self._mentioning
        self._mentioning = mention(before) is not None
        if self._mentioning and not was:
            self.app.spawn(self._list_files)
        at_end = not self.draft.selection and not self.draft.text[self.draft.cursor : self.draft.cursor + 1].strip()
        self.completion = complete(before, self.view, self.app.slashes, self._files) if at_end else None
        self._chosen = None
        self.redraw()

    async def _list_files(self) -> None:
        files = await list_files(self._cwd, self._files)
        if files is not self._files:
            self._files = files
            self._complete()

    @property
    def _text_width(self) -> int:
        return max(2, (self.size.width or self.app.size.width) - 9)  # the frame, the ❯, and a cell for the cursor

    def redraw(self) -> None:
        """An input method opens its window at the terminal's own cursor, so that follows the drawn one."""
        super().redraw()
        for y, row in enumerate(self.rows):
            for index, segment in enumerate(row):
                if segment.style is self.palette.cursor:
                    self.app.cursor_position = self.region.offset + Offset(width_of(row[:index]), y)

    def draw(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        page = self.screen
        assert isinstance(page, Page)
        shell = self.draft.text.startswith("!")
        idle = page.has_keys or self.app.screen is not page
        text = self.draft.rows(palette, self._text_width, max(1, min(10, height // 3)), self._invitation(), idle)
        body = hang([Segment("❯ ", palette.title)], text)
        items = self.completion.items if self.completion else []
        most = max(1, min(8, height // 3))
        self._offered = window(len(items), self._chosen or 0, most)
        if self.completion:
            options = menu(palette, items, self._chosen or 0, self.completion.query, width - 6, most)
            body = [*options, [Segment("─" * (width - 6), palette.border)], *body]
        if page.pending:
            foot = confirmation(palette, page.pending.question, width - 8)
        elif page.said:
            foot = [Segment(one_line(page.said[0]), palette.text)]
        else:
            foot = [] if idle else key_hints(palette, page.hints(), width - 8)
        corner = [Segment("shell", palette.warning)] if shell else self._mode()
        edge = palette.accent if page.pending else palette.border
        return [[space(1), *row] for row in box(palette, width - 2, body, self._status(), corner, foot, edge)]

    def _mode(self) -> Line:
        palette = self.palette
        mode = self.view.session.mode if self.view.session else "auto"
        ink = {"auto": palette.muted, "ask": palette.warning + palette.bold, "plan": palette.info + palette.bold}[mode]
        return [Segment(f"{mode} mode", ink), Segment(" · shift+tab", palette.faint)]

    def _status(self) -> Line:
        """What the root is doing, while it does anything."""
        now = self.app.now()
        if self.app.connection.is_frozen:
            return [Segment("! the engine does not answer · /resume restarts it", self.palette.warning)]
        if not (self.app.connection.up and root_is_busy(self.view)):
            self.busy_since = None
            return []
        self.busy_since = self.busy_since or now
        activity = self.view.activity.get(ROOT)
        what = clip(one_line(activity.text), 40) if activity and activity.text else composing(self.view, ROOT)
        return [
            Segment(_FRAMES[int(now / SPIN) % len(_FRAMES)], self.palette.accent),
            Segment(f" {what}", self.palette.muted),
            Segment(f" · {duration(now - self.busy_since)}", self.palette.faint),
        ]
