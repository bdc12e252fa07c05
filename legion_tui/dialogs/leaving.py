"""What is asked on the way out of a session."""

from collections.abc import Callable

from legion_core.protocol.describe import plural
from legion_tui.dialogs.choices import Choices
from legion_tui.dialogs.interrupting import InterruptingChoices
from legion_tui.render.menu import Item

Action = Callable[[], object]


class Quitting(Choices):
    """Whether to quit while agents are at work. Only a session that is kept can be left running."""

    def __init__(self, agents: int, kept: bool, pause: Action, detach: Action) -> None:
        if kept:
            text = f"{plural(agents, 'agent')} {'is' if agents == 1 else 'are'} at work. Nothing is lost either way."
            paused = Item("Pause and quit", "legion -c goes on from here")
            items = [paused, Item("Detach", "the work goes on without you")]
        else:
            text = f"That stops {plural(agents, 'agent')}. This session is not kept, so it can't be resumed."
            items = [Item("Quit")]
        keys = "ydn" if kept else "yn"
        actions: dict[str, Action] = {"y": pause, "d": detach, "n": lambda: None}
        super().__init__("Quit?", text, [*items, Item("Stay")], lambda index: actions[keys[index]](), keys)


class Frozen(InterruptingChoices):
    """It goes by itself when the engine answers again, or has ended."""

    def __init__(self, restart: Action) -> None:
        items = [Item("Wait"), Item("Restart it", "every agent goes on from where it was")]
        text = "A restart loses nothing but the replies being written, and cuts off running commands."
        super().__init__("The engine does not answer", text, items, lambda index: index and restart(), "wr")

    def view_changed(self) -> None:
        if self.is_active and not self.app.connection.is_frozen:
            self.action_close()
        else:
            super().view_changed()


class Ended(InterruptingChoices):
    """The engine has gone, so there is nothing to go back to."""

    def __init__(self, heading: str, text: str, kept: bool, resume: Action, leave: Action) -> None:
        later = "legion -c resumes later" if kept else ""
        items = [Item("Resume", "every agent goes on from where it was"), Item("Quit", later)]
        super().__init__(heading, text, items, lambda index: leave() if index else resume(), "yn")

    def action_cancel(self) -> None:
        pass
